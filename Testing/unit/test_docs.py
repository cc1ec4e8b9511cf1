"""The manual agrees with the code. ``make docs`` checks the links within ``docs/``."""

import argparse
import re
import shlex

import pytest

import UpperAirwaySegLib
from support.paths import REPOSITORY_ROOT
from UpperAirwaySegLib.cli import PROGRAM_NAME, build_parser
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.version import VERSION

MANUAL_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PATHS_OUTSIDE_SITE = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("Training/*.md")])


def read_text(relative_path):
    return (REPOSITORY_ROOT / relative_path).read_text(encoding="utf-8")


def get_anchors(path):
    headings = re.findall(r"^#+ (.+)$", read_text(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.fixture(scope="module")
def manual_text():
    return "\n".join(map(read_text, MANUAL_PATHS))


def test_every_flag_code_is_documented(manual_text):
    assert [code for code in FlagCode if f"`{code}`" not in manual_text] == []


def test_every_command_line_option_is_documented(manual_text):
    (commands,) = (
        action
        for action in build_parser()._actions
        if isinstance(action, argparse._SubParsersAction)
    )
    documented_options = {"-h", *re.findall(r"(?<![\w-])--?[a-z][\w-]*", manual_text)}
    undocumented_options = [
        action.option_strings
        for parser in commands.choices.values()
        for action in parser._actions
        if action.option_strings and documented_options.isdisjoint(action.option_strings)
    ]
    assert undocumented_options == []


def test_every_example_command_parses(manual_text):
    commands = re.findall(rf"^{PROGRAM_NAME} (.+)$", manual_text, re.MULTILINE)
    assert commands
    parser = build_parser()
    for command in commands:
        parser.parse_args(shlex.split(command, comments=True))


def test_the_api_reference_lists_every_public_name():
    listed_names = re.findall(r"^::: UpperAirwaySegLib\.(\w+)$", read_text("docs/api.md"), re.M)
    assert {*listed_names, "__version__"} == set(UpperAirwaySegLib.__all__)


def test_the_readme_and_the_site_list_every_page():
    page_names = {path.name for path in REPOSITORY_ROOT.glob("docs/*.md")}
    assert set(re.findall(r'"(\w+\.md)"', read_text("zensical.toml"))) == page_names
    assert {*re.findall(r"\(docs/(\w+\.md)", read_text("README.md")), "index.md"} == page_names


@pytest.mark.parametrize("path", PATHS_OUTSIDE_SITE, ids=lambda path: path.name)
def test_links_outside_the_site_resolve(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_text(path)):
        target_path = path.parent / target if target else path
        assert target_path.exists()
        assert not anchor or anchor in get_anchors(target_path)


def test_the_citation_and_the_changelog_name_the_latest_release():
    release = re.search(r"^## (\d\S+)$", read_text("CHANGELOG.md"), re.MULTILINE)[1]
    assert f"\nversion: {release}\n" in read_text("CITATION.cff")
    assert f"UpperAirwaySeg {release} " in read_text("docs/citing.md")
    assert ".dev" in VERSION or release == VERSION
