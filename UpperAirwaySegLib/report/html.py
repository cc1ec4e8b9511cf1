"""Rendering of self-contained HTML pages from Jinja2 templates.

A page's template extends ``base.html.j2`` and may import ``macros.html.j2``. Every value is escaped
unless it is ``Markup``, as plots are, and an undefined variable is an error.
"""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
JPEG_QUALITY = 88


def render_page(
    template_name: str, template_directory: Path = TEMPLATE_DIRECTORY, /, **context: object
) -> str:
    """Render a template.

    Parameters
    ----------
    template_name
        A file in ``template_directory``, which can refer to those in ``TEMPLATE_DIRECTORY``.
    context
        The template's variables.

    Returns
    -------
    The HTML.
    """
    return _create_environment(template_directory).get_template(template_name).render(context)


def write_page(
    path: Path,
    template_name: str,
    template_directory: Path = TEMPLATE_DIRECTORY,
    /,
    **context: object,
) -> None:
    """Write the output of ``render_page`` for the other arguments to ``path``, as UTF-8."""
    write_html(path, render_page(template_name, template_directory, **context))


def write_html(path: Path, page: str) -> None:
    """Write ``page`` to ``path``, as UTF-8."""
    # A title or file name from the operating system may contain lone surrogates.
    path.write_text(page, encoding="utf-8", errors="replace", newline="\n")


def encode_data_uri(image: Image.Image | bytes) -> str:
    """Return ``image``, or the bytes of a JPEG file, as a JPEG data URI.

    Templates have this function as the filter ``data_uri``.
    """
    if isinstance(image, Image.Image):
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
        image = buffer.getvalue()
    return "data:image/jpeg;base64," + base64.b64encode(image).decode()


@cache
def _create_environment(template_directory: Path) -> "Environment":
    import jinja2  # Slicer does not bundle it

    from .template_cache import TemplateCache

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template_directory, TEMPLATE_DIRECTORY]),
        bytecode_cache=TemplateCache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["data_uri"] = encode_data_uri
    return environment
