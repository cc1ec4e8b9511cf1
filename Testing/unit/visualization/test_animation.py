import numpy as np
import pytest
from PIL import Image, ImageSequence

from support.reports import DYNAMIC_MODES, find_structure_pixels, make_tube_result
from UpperAirwaySegLib.core.anatomy import STRUCTURES
from UpperAirwaySegLib.core.enums import Mode, MovieView
from UpperAirwaySegLib.visualization.animation import (
    CAPTION_LINE_PIXELS,
    EMPTY_FRAME_PIXELS,
    PIXEL_MM,
    write_movie,
)
from UpperAirwaySegLib.visualization.gap_lines import CONTACT_COLOR_RGB, SITE_COLORS_RGB

MODES_AND_VIEWS = [
    *((mode, MovieView.OVERLAY) for mode in DYNAMIC_MODES),
    (Mode.DYNAMIC_3D, MovieView.SURFACE),
]


def render_frames(result, view, directory):
    path = directory / "staging.tmp"
    write_movie(path, result.series, result.masks, result.measurements, view)
    with Image.open(path, formats=["GIF"]) as movie:
        return [frame.copy() for frame in ImageSequence.Iterator(movie)]


@pytest.mark.parametrize(("mode", "view"), MODES_AND_VIEWS)
def test_each_frame_shows_its_own_airway(tmp_path, mode, view):
    frames = render_frames(make_tube_result(mode, [0, 1, 0]), view, tmp_path)
    pixel_counts = [len(find_structure_pixels(frame, "airway")) for frame in frames]
    assert len(pixel_counts) == 3
    assert pixel_counts[0] == pixel_counts[2] > 0
    assert pixel_counts[1] != pixel_counts[0]


@pytest.mark.parametrize(
    ("times_s", "expected_ms"),
    [
        (None, [100, 100, 100]),
        ([0, 0.5, 0.75], [500, 250, 250]),
        ([0, 0.001, 60], [20, 2000, 2000]),
    ],
)
def test_durations_follow_the_frame_times_within_limits(tmp_path, times_s, expected_ms):
    result = make_tube_result(Mode.AXIAL_CINE, [0, 1, 0], times_s)
    frames = render_frames(result, MovieView.OVERLAY, tmp_path)
    assert [frame.info["duration"] for frame in frames] == expected_ms


@pytest.mark.parametrize(("mode", "view"), MODES_AND_VIEWS)
def test_erased_labels_give_a_movie_without_an_airway(tmp_path, mode, view):
    result = make_tube_result(mode, [0, 0], np.arange(2), is_erased=True)
    frames = render_frames(result, view, tmp_path)
    # Pillow merges identical consecutive frames and adds up their durations.
    assert sum(frame.info["duration"] for frame in frames) == 2000
    # Only the labels locate the face, so there is no image above the caption.
    assert not any(np.array(frame.convert("RGB"))[:EMPTY_FRAME_PIXELS].any() for frame in frames)


def test_the_gap_and_the_contact_are_drawn_on_the_airway(tmp_path):
    result = make_tube_result(Mode.SAGITTAL_CINE, [0, 1])
    patent, closed = render_frames(result, MovieView.OVERLAY, tmp_path)

    def find_pixels(frame, color_rgb):
        pixels = np.array(frame.convert("RGB"))[: -5 * CAPTION_LINE_PIXELS]
        return np.argwhere((pixels == color_rgb).all(axis=2))

    outline = find_pixels(patent, STRUCTURES["airway"].color_rgb)
    gap = find_pixels(patent, SITE_COLORS_RGB["retropalatal"])
    assert gap[:, 1].min() == pytest.approx(outline[:, 1].min(), abs=2)
    assert gap[:, 1].max() == pytest.approx(outline[:, 1].max(), abs=2)
    assert not len(find_pixels(patent, CONTACT_COLOR_RGB))
    # The lumen's top is at S = 74.5 mm, and the contact is from 55.5 to 49.5 mm.
    contact_rows = find_pixels(closed, CONTACT_COLOR_RGB)[:, 0] - outline[:, 0].min()
    assert PIXEL_MM * np.percentile(contact_rows, (0, 100)) == pytest.approx([19, 25], abs=0.8)
