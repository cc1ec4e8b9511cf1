import tempfile

import jinja2
import pytest

from support.reports import MARKUP_TEXT, ParsedPage
from UpperAirwaySegLib.report.html import render_page, write_page

TEMPLATE = """\
{% extends "base.html.j2" %}
{% import "macros.html.j2" as ui %}
{% block title %}{{ text }}{% endblock %}
{% block body %}{{ ui.table([text], [[text], [0]]) }}{% endblock %}
"""


@pytest.fixture
def template_directory(tmp_path):
    (tmp_path / "page.html.j2").write_text(TEMPLATE)
    return tmp_path


def test_titles_and_table_cells_are_escaped(template_directory):
    page = ParsedPage(render_page("page.html.j2", template_directory, text=MARKUP_TEXT))
    assert page.texts == [MARKUP_TEXT, MARKUP_TEXT, MARKUP_TEXT, "0"]
    assert not page.find_elements("script")


def test_an_undefined_variable_is_an_error(template_directory):
    with pytest.raises(jinja2.UndefinedError):
        render_page("page.html.j2", template_directory)


def test_a_page_starts_with_its_generator_and_forbids_external_content(template_directory):
    path = template_directory / "page.html"
    write_page(path, "page.html.j2", template_directory, text="undecodable \udc80")
    assert b'<meta name="generator" content="UpperAirwaySeg">' in path.read_bytes()[:128]
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    expected = {"http-equiv": "Content-Security-Policy", "content": policy}
    assert expected in ParsedPage.from_file(path).find_elements("meta")


def test_an_unusable_temporary_directory_only_disables_the_cache(template_directory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(template_directory / "missing"))
    assert "Visit 1" in render_page("page.html.j2", template_directory, text="Visit 1")
