import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from support.phantoms import make_affine, make_block_phantom, make_segmentation
from support.reports import MARKUP_TEXT, ParsedPage, find_structure_pixels, reverse_key_order
from UpperAirwaySegLib import measure
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.core.levels import Plane
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.errors import OutputConflictError
from UpperAirwaySegLib.export.verification import find_verified_structures
from UpperAirwaySegLib.report.section_figures import SECTION_PIXEL_MM, render_section_figures
from UpperAirwaySegLib.report.static import write_static_report


@pytest.fixture(scope="module")
def measured_result():
    scan, labels = make_block_phantom(make_affine((1, 1.2, 2), (10, 0, 0), (30, -20, 5)))
    return measure(scan, make_segmentation(labels, scan.ijk_to_ras))


@pytest.fixture
def result(measured_result):
    return replace(measured_result, measurements=deepcopy(measured_result.measurements))


def render_report(result, directory):
    path = directory / "report.html"
    write_static_report(path, result.scan, result.segmentation, result.measurements, None)
    return ParsedPage.from_file(path)


def test_the_report_has_the_measurements_flags_and_images_and_is_self_contained(result, tmp_path):
    page = render_report(result, tmp_path)
    value_texts = {row.qualified_text for row in result.get_rows() if row.value is not None}
    assert value_texts | {"19.2", "0.250"} <= set(page.texts)
    assert {flag["message"] for flag in result.measurements["flags"]} <= set(page.texts)
    images = page.decode_images()
    assert len(images) == 8
    assert all(len(find_structure_pixels(image, "retroglossal_airway")) for image in images[5:])
    urls = page.get_attribute_values("src", "href")
    assert all(url.startswith(("data:", "#")) for url in urls)
    assert not page.find_elements("script")


def test_the_report_names_no_file_or_date_and_escapes_the_title(result, tmp_path):
    inference = {"models": {}, "device": "cpu", "precision": "", "device_fallback": str(tmp_path)}
    provenance = result.measurements["provenance"] | inference
    result = replace(
        result,
        measurements=result.measurements | {"provenance": provenance},
        label_path=tmp_path / "Jane Doe.nii",
    )
    result.save(tmp_path, title=MARKUP_TEXT)
    page = ParsedPage.from_file(tmp_path / "report.html")
    text = " ".join(page.texts).replace("Radiology, 2023", "")
    assert not re.search(rf"Doe|{tmp_path.name}|\b20\d\d\b", text)
    assert MARKUP_TEXT in page.texts
    assert not page.find_elements("script")


def test_a_users_own_report_is_not_replaced(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "report.html").write_text("user content")
    with pytest.raises(OutputConflictError):
        result.save(tmp_path)
    assert (tmp_path / "report.html").read_text() == "user content"


@pytest.mark.parametrize(("names", "image_count"), [([], 0), (["tongue"], 3), (["nasopharynx"], 6)])
def test_partial_labels_give_a_report_and_a_thumbnail(result, tmp_path, names, image_count):
    masks = {name: result.segmentation.masks[name] for name in names}
    segmentation = Segmentation(result.scan.grid, masks)
    if masks:
        result = measure(result.scan, segmentation)
    result = replace(result, segmentation=segmentation)
    assert len(render_report(result, tmp_path).decode_images()) == image_count
    assert result.thumbnail(50).size == (50, 50)


def test_the_minimum_is_at_the_same_height_in_the_surface_views_and_the_plot(result, tmp_path):
    page = render_report(result, tmp_path)
    (line,) = [path for path in page.find_elements("path") if "stroke-dasharray" in path]
    line_y = float(re.findall(r"[\d.]+", line["d"])[1])
    marker_ys = np.array([float(marker["cy"]) for marker in page.find_elements("circle")])
    assert np.abs(marker_ys - line_y).min() < 0.1


def test_the_report_opens_with_the_finding_and_names_its_limits(result, tmp_path):
    texts = render_report(result, tmp_path).texts
    assert texts[texts.index("Measured on supplied labels") + 1].startswith("The airway is narrow")
    assert "The models were never tested" in texts
    tongue_index = texts.index("Tongue", texts.index("Volumes"))
    assert texts[tongue_index + 1 : tongue_index + 3] == ["19.2", "84.1 \u00b1 18.4"]
    assert "59% of whom" in texts[texts.index("The cohort's values are not normal ranges.") + 1]


def test_each_regions_diameters_are_drawn_across_its_lumen(result):
    figures = render_section_figures(result.scan, result.segmentation, result.measurements)
    assert [figure.row_prefix for figure in figures] == [
        "nasopharynx",
        "retropalatal",
        "retroglossal",
    ]
    for figure, name in zip(
        figures[1:], ["retropalatal_airway", "retroglossal_airway"], strict=True
    ):
        pixels_per_mm = figure.slice_figure.pixels_per_mm
        (ap_mm,), (lateral_mm,) = np.divide([figure.ap_lines, figure.lateral_lines], pixels_per_mm)
        assert np.abs(ap_mm[2:] - ap_mm[:2]) == pytest.approx((0, 6), abs=0.3)
        assert np.abs(lateral_mm[2:] - lateral_mm[:2]) == pytest.approx((10, 0), abs=0.3)
        lumen_mm = SECTION_PIXEL_MM * (find_structure_pixels(figure.slice_figure.image, name) + 0.5)
        ends_mm = [sorted(ap_mm[1::2]), sorted(lateral_mm[::2])]
        assert np.transpose([lumen_mm.min(axis=0), lumen_mm.max(axis=0)]) == pytest.approx(
            np.array(ends_mm), abs=0.6
        )


def test_the_3d_view_shows_the_tissues(result, tmp_path):
    left, posterior = render_report(result, tmp_path).decode_images()[-2:]
    assert len(find_structure_pixels(left, "tongue")) > 1000
    assert len(find_structure_pixels(posterior, "fat_pads")) > 1000


def test_a_custom_structure_is_outlined_listed_and_meshed_under_a_safe_name(result, tmp_path):
    title = "../<b>Tonsil</b>: left"
    segmentation = result.segmentation.add_custom_masks(
        [(title, result.segmentation.masks["tongue"])]
    )
    custom_result = measure(result.scan, segmentation)
    custom_result.save(tmp_path)
    page = ParsedPage.from_file(tmp_path / "report.html")
    assert page.texts.count(title) == 2  # the legend and the table
    assert page.texts[page.texts.index("Custom structures") + 2] == "19.2"
    assert (
        page.decode_images()[0] != render_report(result, tmp_path / "surfaces").decode_images()[0]
    )
    custom_paths = set(tmp_path.rglob("*.stl"))
    label_paths = (tmp_path / "labels.nii.gz", tmp_path / "segmentation.seg.nrrd")
    stems = find_verified_structures(*label_paths, custom_result.measurements)
    assert {*stems, "pharynx"} == {path.stem for path in custom_paths}
    assert not find_verified_structures(*label_paths, result.measurements)
    result.save(tmp_path)
    (removed_path,) = custom_paths - set(tmp_path.rglob("*.stl"))
    assert re.fullmatch(
        r"surfaces/\w*tonsil[\w-]*\.stl", removed_path.relative_to(tmp_path).as_posix()
    )


def test_the_report_does_not_depend_on_the_key_order(result, tmp_path):
    reordered = replace(result, measurements=reverse_key_order(result.measurements))
    assert render_report(reordered, tmp_path).source == render_report(result, tmp_path).source


@pytest.mark.parametrize(
    ("code", "expected_text", "heading"),
    [
        (FlagCode.TRUNCATED, "\u2265 19.2", "Coverage notes"),
        (FlagCode.METAL, "? 19.2", "Check this"),
    ],
)
def test_an_unreliable_volume_is_marked_with_its_reason(
    result, tmp_path, code, expected_text, heading
):
    result.measurements["flags"] = [Flag(code, "The message.", "tongue").to_dict()]
    texts = render_report(result, tmp_path).texts
    assert texts.count(expected_text) == 1  # in the table, and not a headline
    assert "19.2" not in texts
    assert texts[texts.index(expected_text) - 1] == code
    assert texts[texts.index("The message.") - 1] == heading
    assert {"Coverage notes", "Check this"} & set(texts) == {heading}


@pytest.mark.parametrize("pitch_deg", [0.0, 15.0])
def test_a_tilted_level_is_drawn_through_its_point_in_the_heads_frame(result, tmp_path, pitch_deg):
    pose = HeadPose(pitch_deg=pitch_deg, roll_deg=0.0, yaw_deg=0.0, source=PoseSource.SKULL)
    point_ras = result.measurements["airway"]["retropalatal"]["min_area_point_ras"]
    result.measurements["flags"] = [
        Flag(FlagCode.TRUNCATED, "Only the retropalatal minimum is valid.", name).to_dict()
        for name in ("nasopharynx", "retroglossal_airway")
    ]
    result.measurements["head_pose"] = pose.to_dict()
    result.measurements["level_planes"] = {
        "superior": Plane.from_height(500).to_dict(),
        "palate_tip": Plane(point_ras, HeadPose(pitch_deg=15).superior_ras).to_dict(),
        "inferior": Plane(point_ras, pose.superior_ras).to_dict(),
    }
    result = replace(result, segmentation=replace(result.segmentation, head_pose=pose))
    page = render_report(result, tmp_path)
    assert page.texts[page.texts.index("Head pitch") + 1] == f"{pitch_deg:.1f}"

    tilted, axial = page.find_elements("line")
    # Anterior is on the left, where a raised chin lifts the plane.
    slope = (float(tilted["y2"]) - float(tilted["y1"])) / float(tilted["x2"])
    assert slope == pytest.approx(np.tan(np.radians(15 - pitch_deg)), abs=0.002)
    marker_y = float(re.search(r'd="M9 ([\d.]+)l', page.source)[1])
    assert [float(axial["y1"]), float(axial["y2"])] == pytest.approx([marker_y] * 2, abs=0.11)


def test_a_flag_on_the_diameters_is_named_under_its_region_and_each_message_is_listed_once(
    result, tmp_path
):
    result.measurements["flags"] = [
        Flag(FlagCode.AMBIGUOUS_MINIMUM, "Ambiguous.", "retroglossal_airway").to_dict(),
        Flag(FlagCode.THICK_SLICES, "Coarse.", "mandible").to_dict(),
        Flag(FlagCode.THICK_SLICES, "Coarse.", "epiglottis").to_dict(),
    ]
    texts = render_report(result, tmp_path).texts
    assert texts[texts.index("Flags") + 1 : texts.index("Percent of the length")] == [
        "ambiguous minimum"
    ]
    assert texts.count("Coarse.") == 1
