"""``loadSeries`` reads DICOM as ``read_scan`` does."""

import numpy as np
import pytest

from support.dicom import (
    DIXON_OFFSETS,
    assert_scans_equal,
    make_dicom_scan,
    make_dixon_slices,
    make_slices,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.slicer_ui.scene.sequences import getImage

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_volume_with_a_missing_slice_keeps_its_flag(logic, tmp_path):
    expected = make_dicom_scan()
    slices = make_slices(expected, np.delete(range(12), 9))
    scan = getImage(logic.loadSeries(write_classic_series(tmp_path / "Süß 気道", slices)))
    assert scan.grid.matches(expected.grid)
    assert [flag.code for flag in scan.flags] == [FlagCode.MISSING_SLICE]


def test_cine_keeps_its_frames_and_times(logic, tmp_path):
    frames = [make_dicom_scan(1, intensity_offset=index) for index in range(30)]
    slices = [make_slices(frame, TriggerTime=40 * index)[0] for index, frame in enumerate(frames)]
    series = getImage(logic.loadSeries(write_classic_series(tmp_path, slices)))
    assert np.array_equal(series.frames, [frame.voxels for frame in frames])
    assert series.times_s == pytest.approx(np.arange(30) * 0.04)


def test_echoes_are_listed_and_selectable(logic, tmp_path):
    second_echo = make_dicom_scan(4, intensity_offset=7)
    slices = make_slices(make_dicom_scan(4), EchoTime=2) + make_slices(second_echo, EchoTime=9)
    write_classic_series(tmp_path, slices)
    with pytest.raises(ScanError, match="5:echo1; 5:echo2"):
        logic.loadSeries(tmp_path)
    assert_scans_equal(getImage(logic.loadSeries(tmp_path, series="echo2")), second_echo)


def test_dixon_image_is_selectable(logic, tmp_path):
    write_enhanced_series(tmp_path, make_dixon_slices())
    fat = getImage(logic.loadSeries(tmp_path, series=":fat"))
    assert_scans_equal(fat, make_dicom_scan(4, DIXON_OFFSETS["FAT"]))
