from dataclasses import replace

import numpy as np
import pytest

from support.reports import (
    DYNAMIC_MODES,
    MARKUP_TEXT,
    ParsedPage,
    find_structure_pixels,
    make_tube_result,
    reverse_key_order,
)
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.measurement.finding import describe_finding
from UpperAirwaySegLib.report.dynamic import write_dynamic_report


def render_report(result, directory, title=None):
    path = directory / "report.html"
    write_dynamic_report(path, result.series, result.masks, result.measurements, title)
    return ParsedPage.from_file(path)


@pytest.mark.parametrize("mode", DYNAMIC_MODES)
def test_the_report_shows_statistics_closures_and_ranges(tmp_path, mode):
    is_closed = [1, 0, 0, 1, 1, 1, 0, 0]
    ranges = {MARKUP_TEXT: "2-4"}
    result = make_tube_result(mode, is_closed, 0.25 * np.arange(8), ranges=ranges, exclude="0")
    page = render_report(result, tmp_path, title="Case 7")
    assert {row.qualified_text for row in result.get_rows()} <= set(page.texts)
    assert {"Case 7", MARKUP_TEXT, f"{MARKUP_TEXT} (2-4)", "Time (s)"} <= set(page.texts)
    assert "|3|3|0.75|0.75|" in "|".join(page.texts)
    assert not page.find_elements("script")

    captions = [text for text in page.texts if "frame\u00a0" in text]
    assert any("narrowest" in text.lower() and "frame\u00a04" in text for text in captions)
    assert not any("frame\u00a00" in text for text in captions)
    assert len(
        find_structure_pixels(page.decode_images()[0 if mode == Mode.AXIAL_CINE else 1], "airway")
    )
    assert describe_finding(result.measurements) in page.texts

    ids = page.get_attribute_values("id")
    assert len(ids) == len(set(ids)) > 0


@pytest.mark.parametrize(
    ("is_closed", "expected"),
    [
        ([0], "The only frame"),
        ([0, 0], "Frame"),
        ([1, 1], "not measured"),
        ([0, 1] * 30, "The 24 longest of 30; measurements.json lists all."),
    ],
)
def test_degenerate_series_without_frame_times_give_a_report(tmp_path, is_closed, expected):
    page = render_report(make_tube_result(Mode.AXIAL_CINE, is_closed), tmp_path)
    assert expected in page.texts


@pytest.mark.parametrize("mode", DYNAMIC_MODES)
def test_erased_labels_give_a_report_without_images(tmp_path, mode):
    page = render_report(make_tube_result(mode, [0, 0], is_erased=True), tmp_path)
    assert {"Sites", "not measured"} <= set(page.texts)
    assert not page.decode_images()


@pytest.mark.parametrize("mode", [Mode.SAGITTAL_CINE, Mode.DYNAMIC_3D])
def test_the_report_does_not_depend_on_the_key_order(tmp_path, mode):
    result = make_tube_result(mode, [1, 0, 0], ranges={"awake": "0", "asleep": "1-2"})
    reordered = replace(result, measurements=reverse_key_order(result.measurements))
    assert render_report(reordered, tmp_path).source == render_report(result, tmp_path).source


def test_a_truncated_curve_is_marked_in_the_statistics_and_is_no_headline(tmp_path):
    result = make_tube_result(Mode.AXIAL_CINE, [0, 0])
    result.measurements["flags"].append(Flag(FlagCode.TRUNCATED, "Cut.", "area_mm2").to_dict())
    texts = render_report(result, tmp_path).texts
    assert not any(text.startswith("mean;") for text in texts)
    assert {"\u2265 100.0", "? 0.000", "truncated"} <= set(texts)
    assert "100.0" not in texts


def test_a_sagittal_frame_shows_the_levels_that_are_fixed_over_time(tmp_path):
    page = render_report(make_tube_result(Mode.SAGITTAL_CINE, [0]), tmp_path)
    lines = page.find_elements("line")
    assert all(line["y1"] == line["y2"] for line in lines)
    offsets = np.array([float(line["y1"]) for line in lines]) - float(lines[0]["y1"])
    assert offsets / offsets[-1] == pytest.approx(np.array([0, 53, 64]) / 64, abs=0.002)
