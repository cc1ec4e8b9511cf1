"""The HTML fragments that a notebook displays for a result, a comparison or a cohort."""

from collections.abc import Iterable, Sequence

from PIL import Image

from .html import render_page


def render_notebook_view(
    heading: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    notes: Iterable[str] = (),
    image: Image.Image | None = None,
) -> str:
    """Render a scrolling table, for ``_repr_html_``. All text is escaped.

    Parameters
    ----------
    heading, notes
        The text above and below the table.
    columns, rows
        Its headings and its cells. None is an empty cell.
    image
        Displayed beside it.
    """
    return render_page(
        "notebook.html.j2", heading=heading, columns=columns, rows=rows, notes=notes, image=image
    )
