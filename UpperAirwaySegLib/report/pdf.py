"""Typesetting a report's HTML page as a PDF, without a browser or a system library.

Typst does the layout. ``page.typ`` receives the page's element tree as data, and has the style of
each tag and class but no content. This module imports typst, which Slicer does not bundle.
"""

import html
import json
import re
from html.parser import HTMLParser
from typing import TypedDict

import typst

from .html import TEMPLATE_DIRECTORY

#: The first that is installed is used. The last is part of Typst.
FONT_FAMILIES = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans", "Libertinus Serif")

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_VOID_TAGS = frozenset({"br", "img", "meta"})
#: The users' text in a page is escaped, so only an element can match this.
_SVG_TAG = re.compile(r"(</?svg\b[^>]*>)")
#: Invalid in XML, and thus in a figure.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class _Element(TypedDict):
    """An HTML element. The ``src`` of an ``img`` is the source of an SVG file."""

    tag: str
    attributes: dict[str, str]
    children: list["_Element | str"]


def convert_to_pdf(page: str) -> bytes:
    """Return ``page``, which extends ``result.html.j2``, as an A4 PDF with no date or file path."""
    page = page.encode(errors="replace").decode()  # a title may contain lone surrogates
    parser = _TreeParser()
    parser.feed(_replace_inline_figures(_CONTROL_CHARACTERS.sub("\ufffd", page)))
    inputs = {"page": json.dumps(parser.root), "fonts": json.dumps(FONT_FAMILIES)}
    template = (TEMPLATE_DIRECTORY / "page.typ").read_bytes()
    return typst.compile(template, sys_inputs=inputs)


def _replace_inline_figures(page: str) -> str:
    """Replace each outermost ``svg`` element with an ``img`` that holds it as a complete file."""
    fonts = ", ".join(f"'{family}'" for family in FONT_FAMILIES)
    style = (TEMPLATE_DIRECTORY / "svg.css").read_text(encoding="utf-8")
    style = f"<style>{style} svg {{ font-family: {fonts} }}</style>"
    parts: list[str] = []
    start_indices: list[int] = []
    for part in _SVG_TAG.split(page):
        parts.append(part)
        if part.startswith("<svg"):
            start_indices.append(len(parts) - 1)
        elif part == "</svg>":
            start_index = start_indices.pop()
            if not start_indices:
                start_tag, *content = parts[start_index:]
                attributes = start_tag.removeprefix("<svg")
                source = f'<svg xmlns="{_SVG_NAMESPACE}"{attributes}{style}{"".join(content)}'
                parts[start_index:] = [f'<img src="{html.escape(source)}"{attributes}']
    return "".join(parts)


class _TreeParser(HTMLParser):
    """Builds the tree under ``root``, with each run of white space collapsed to one space."""

    def __init__(self) -> None:
        super().__init__()
        self.root = _Element(tag="", attributes={}, children=[])
        self._open_elements = [self.root]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        element = _Element(tag=tag, attributes=attributes, children=[])
        self._open_elements[-1]["children"].append(element)
        if tag not in _VOID_TAGS:
            self._open_elements.append(element)

    def handle_endtag(self, tag: str) -> None:
        if tag not in _VOID_TAGS:
            self._open_elements.pop()

    def handle_data(self, data: str) -> None:
        self._open_elements[-1]["children"].append(re.sub(r"\s+", " ", data, flags=re.ASCII))
