"""Ordering and timing the frames of dynamic series."""

import numpy as np
import pydicom
import pytest
from pydicom.uid import EnhancedMRImageStorage, MRImageStorage, RLELossless, generate_uid

from support.dicom import make_dataset, set_uncompressed_pixels
from support.phantoms import make_affine
from UpperAirwaySegLib import Series, read_scan
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, Grid, transform_points
from UpperAirwaySegLib.errors import ScanError

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "error::RuntimeWarning")

SPACING_MM = (1.5, 2, 6)
TIMES_S = [0, 0.04, 0.08, 0.12, 0.16, 0.2]
ORDINALS = [1, 2, 3, 4, 5, 6]
TRIGGER_TIMES_MS = [10, 50, 90, 130, 170, 210]
#: A heartbeat resets the trigger time after the third frame.
RESET_TRIGGER_TIMES_MS = [702, 742, 782, 5, 45, 85]


def make_frames(slice_count):
    """Return six frames (t, k, j, i) of noise."""
    return np.random.default_rng(0).integers(0, 999, (6, 3, 10, 12), np.int16)[:, :slice_count]


def make_ijk_to_ras():
    return make_affine(SPACING_MM, (15, -5, 170), (12, -30, 45))


def make_geometry(slice_index):
    ijk_to_lps = RAS_TO_LPS @ make_ijk_to_ras()
    cosines = (ijk_to_lps[:3, :2] / SPACING_MM[:2]).T
    return {
        "ImagePositionPatient": transform_points(ijk_to_lps, (0, 0, slice_index)).round(4).tolist(),
        "ImageOrientationPatient": cosines.ravel().round(6).tolist(),
        "PixelSpacing": [SPACING_MM[1], SPACING_MM[0]],
        "SliceThickness": SPACING_MM[2],
    }


def format_time(time_s):
    """Return a DICOM time of day, which wraps at midnight."""
    minutes, seconds = divmod(time_s % 86400, 60)
    return f"{minutes // 60:02.0f}{minutes % 60:02.0f}{seconds:09.6f}"


def write_image(directory, pixels, sop_class_uid=MRImageStorage, **attributes):
    dataset = make_dataset(SOPClassUID=sop_class_uid, Modality="MR", SeriesInstanceUID="1.2.3")
    set_uncompressed_pixels(dataset, pixels)
    dataset.update(attributes)
    dataset.save_as(directory / generate_uid(), enforce_file_format=True)


def write_classic_frames(directory, frames, omitted=(), **attributes):
    """Write one file for each (t, k) that is not in ``omitted``, and return ``directory``.

    An attribute is a constant, a list indexed by t, or a function of (t, k).
    """

    def evaluate_attribute(value, t, k):
        if callable(value):
            return value(t, k)
        return value[t] if isinstance(value, list) else value

    for t, k in np.ndindex(frames.shape[:2]):
        if (t, k) not in omitted:
            values = {key: evaluate_attribute(value, t, k) for key, value in attributes.items()}
            write_image(directory, frames[t, k], **make_geometry(k), **values)
    return directory


def write_enhanced_frames(directory, frames, group, keyword, values):
    """Write one file of shuffled frames whose ``group`` has ``keyword`` set to ``values[t]``."""
    indices = np.random.default_rng(1).permutation(list(np.ndindex(frames.shape[:2]))).tolist()
    per_frame_groups = []
    for t, k in indices:
        position = make_dataset(ImagePositionPatient=make_geometry(k)["ImagePositionPatient"])
        item = make_dataset(**{keyword: values[t]})
        per_frame_groups.append(make_dataset(PlanePositionSequence=[position], **{group: [item]}))
    geometry = make_geometry(0)
    orientation = make_dataset(ImageOrientationPatient=geometry["ImageOrientationPatient"])
    measures = make_dataset(
        PixelSpacing=geometry["PixelSpacing"], SliceThickness=geometry["SliceThickness"]
    )
    write_image(
        directory,
        np.array([frames[t, k] for t, k in indices]),
        EnhancedMRImageStorage,
        AcquisitionDateTime="20200101101500.5",
        PerFrameFunctionalGroupsSequence=per_frame_groups,
        SharedFunctionalGroupsSequence=[
            make_dataset(PlaneOrientationSequence=[orientation], PixelMeasuresSequence=[measures])
        ],
    )
    return directory


def assert_series_equal(series, expected_frames, expected_times_s):
    assert isinstance(series, Series)
    assert series.grid.matches(Grid(expected_frames.shape[1:], make_ijk_to_ras()))
    assert np.array_equal(series.frames, expected_frames)
    if expected_times_s is None:
        assert series.times_s is None
    else:
        assert series.times_s == pytest.approx(np.array(expected_times_s), abs=1e-6)


@pytest.mark.parametrize("slice_count", [1, 3])
@pytest.mark.parametrize(
    ("attributes", "expected_times_s"),
    [
        ({"TriggerTime": TRIGGER_TIMES_MS, "AcquisitionTime": "101500.25"}, TIMES_S),
        ({"TriggerTime": TRIGGER_TIMES_MS, "InstanceNumber": [2, 3, 4, 5, 6, 1]}, TIMES_S),
        ({"AcquisitionTime": lambda t, k: format_time(86399.9 + 0.04 * t + 0.01 * k)}, TIMES_S),
        ({"AcquisitionTime": lambda t, k: format_time(500 + 0.04 * t + 20 * k)}, TIMES_S),
        ({"AcquisitionDateTime": lambda t, k: f"20200101{format_time(0.04 * t)}+0100"}, TIMES_S),
        (
            {
                "AcquisitionTime": lambda t, k: format_time(0.04 * t),
                "TriggerTime": RESET_TRIGGER_TIMES_MS,
            },
            TIMES_S,
        ),
        ({"InstanceNumber": ORDINALS, "TriggerTime": RESET_TRIGGER_TIMES_MS}, None),
        ({"InstanceNumber": ORDINALS, "AcquisitionTime": lambda t, k: format_time(t // 2)}, None),
        ({"InstanceNumber": lambda t, k: 3 * t + k, "TemporalResolution": 40}, TIMES_S),
        ({"TemporalPositionIdentifier": ORDINALS, "TemporalResolution": 40}, TIMES_S),
        ({"TemporalPositionIdentifier": ORDINALS, "InstanceNumber": ORDINALS[::-1]}, None),
        ({"InstanceNumber": ORDINALS, "ContentTime": lambda t, k: format_time(0.04 * t)}, TIMES_S),
        ({"InstanceNumber": ORDINALS, "ContentTime": lambda t, k: format_time(0.04 * t**2)}, None),
        ({"TriggerTime": TRIGGER_TIMES_MS, "SOPInstanceUID": "1.1"}, TIMES_S),
        ({"AcquisitionNumber": ORDINALS, "InstanceNumber": lambda t, k: k}, None),
        ({"InstanceNumber": ORDINALS, "RepetitionTime": 40}, None),
        ({"InstanceNumber": ORDINALS, "TemporalResolution": 40, "RepetitionTime": 40}, None),
        ({"InstanceNumber": ORDINALS, "FrameTime": 1000}, None),
        ({"TriggerTime": ORDINALS}, None),
        ({"TriggerTime": lambda t, k: 6.5 * t, "RepetitionTime": 6.5}, None),
        ({"TriggerTime": TRIGGER_TIMES_MS, "RepetitionTime": 40}, TIMES_S),
        ({"TemporalPositionIdentifier": lambda t, k: 3 * t + k, "TemporalResolution": 40}, None),
    ],
)
def test_classic_frames_are_ordered_and_timed(tmp_path, slice_count, attributes, expected_times_s):
    frames = make_frames(slice_count)
    write_classic_frames(tmp_path, frames, **attributes)
    assert_series_equal(read_scan(tmp_path), frames, expected_times_s)


def test_slices_with_different_frame_rates_have_no_times(tmp_path):
    frames = make_frames(3)
    write_classic_frames(tmp_path, frames, TriggerTime=lambda t, k: (40 + 9 * k) * t)
    assert_series_equal(read_scan(tmp_path), frames, None)


@pytest.mark.parametrize(
    "attributes",
    [
        {"TriggerTime": TRIGGER_TIMES_MS},
        {"TemporalPositionIdentifier": ORDINALS, "TemporalResolution": 40},
    ],
)
def test_missing_frame_is_accepted_if_the_times_show_the_gap(tmp_path, attributes):
    frames = make_frames(1)
    write_classic_frames(tmp_path, frames, omitted=[(2, 0)], **attributes)
    assert_series_equal(read_scan(tmp_path), np.delete(frames, 2, 0), np.delete(TIMES_S, 2))


@pytest.mark.parametrize(
    ("slice_count", "arguments", "expected_text"),
    [
        (3, {"TriggerTime": TRIGGER_TIMES_MS, "omitted": [(2, 1)]}, "from 5 to 6"),
        (2, {"TriggerTime": TRIGGER_TIMES_MS, "omitted": [(2, 0), (4, 1)]}, "missing"),
        (2, {"TriggerTime": TRIGGER_TIMES_MS, "omitted": [(0, 0), (5, 1)]}, "missing"),
        (1, {"InstanceNumber": ORDINALS, "TemporalResolution": 40, "omitted": [(2, 0)]}, "missing"),
        (3, {"TriggerTime": TRIGGER_TIMES_MS, "EchoTime": [2, 4] * 3}, ":echo1; :echo2"),
        (1, {"InstanceNumber": ORDINALS, "DiffusionBValue": [0, 800] * 3}, ":b-value1; :b-value2"),
        (1, {"InstanceNumber": ORDINALS, "ImageType": [["M"], ["P"]] * 3}, "phase"),
        (1, {"InstanceNumber": [1, 2, 3] * 2, "TriggerTime": TRIGGER_TIMES_MS[:3] * 2}, "copies"),
    ],
)
def test_frames_that_are_not_one_complete_time_series_are_rejected(
    tmp_path, slice_count, arguments, expected_text
):
    write_classic_frames(tmp_path, make_frames(slice_count), **arguments)
    with pytest.raises(ScanError, match=expected_text):
        read_scan(tmp_path)


def test_temporal_positions_may_count_acquisition_times_instead_of_volumes(tmp_path):
    frames = make_frames(3)[:2]
    write_classic_frames(
        tmp_path,
        frames,
        TemporalPositionIdentifier=lambda t, k: [[1, 1, 1], [2, 3, 4]][t][k],
        AcquisitionTime=lambda t, k: format_time(0.5 + t * (60 + k)),
    )
    assert_series_equal(read_scan(tmp_path), frames, [0, 61])


def test_renumbered_copies_of_instances_are_rejected(tmp_path):
    frames = make_frames(1)[[0, 1, 0, 1]]
    write_classic_frames(
        tmp_path, frames, InstanceNumber=ORDINALS, SOPInstanceUID=["1.1", "1.2"] * 2
    )
    with pytest.raises(ScanError, match="copies"):
        read_scan(tmp_path)


def test_instance_uid_that_repeats_across_directories_is_rejected(tmp_path):
    for index, frame in enumerate(make_frames(1)[:2]):
        directory = tmp_path / str(index)
        directory.mkdir()
        write_classic_frames(directory, frame[None], SOPInstanceUID="1.1", TriggerTime=40 * index)
    with pytest.raises(ScanError, match="same SOPInstanceUID"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "attributes",
    [
        {"AcquisitionTime": "120000"},
        {"RepetitionTime": [20, 100], "AcquisitionTime": ["120000.5", "120100.5"]},
        {"SequenceVariant": ["MTC", "NONE"]},
    ],
)
def test_two_contrasts_are_not_time_points(tmp_path, attributes):
    frames = make_frames(3)[:2]
    write_classic_frames(tmp_path, frames, InstanceNumber=lambda t, k: 3 * t + k + 1, **attributes)
    with pytest.raises(ScanError, match=":type1; :type2"):
        read_scan(tmp_path)
    volumes = [read_scan(tmp_path, series=f":type{number}").voxels for number in (1, 2)]
    assert {volume.tobytes() for volume in volumes} == {frame.tobytes() for frame in frames}


def test_identical_frames_without_times_are_rejected_as_copies(tmp_path):
    write_classic_frames(tmp_path, make_frames(3)[[0, 0]], InstanceNumber=ORDINALS)
    with pytest.raises(ScanError, match="copies"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "expected_times_s"),
    [
        ({"FrameTime": 40}, TIMES_S),
        ({"FrameTime": 1000}, None),
        ({"FrameTime": 40, "RepetitionTime": 40}, None),
        ({"FrameTimeVector": [0, 40, 40, 80, 40, 40]}, [0, 0.04, 0.08, 0.16, 0.2, 0.24]),
    ],
)
def test_multiframe_file_is_timed_by_its_cine_module(tmp_path, attributes, expected_times_s):
    frames = make_frames(1)
    write_image(tmp_path, frames[:, 0], **make_geometry(0), **attributes)
    assert_series_equal(read_scan(tmp_path), frames, expected_times_s)


DATE_TIMES = [f"20200101{format_time(36000 + time_s)}" for time_s in TIMES_S]


@pytest.mark.parametrize("slice_count", [1, 3])
@pytest.mark.parametrize(
    ("group", "keyword", "values", "expected_times_s"),
    [
        ("FrameContentSequence", "FrameAcquisitionDateTime", DATE_TIMES, TIMES_S),
        ("FrameContentSequence", "FrameReferenceDateTime", DATE_TIMES, TIMES_S),
        ("FrameContentSequence", "TemporalPositionIndex", ORDINALS, None),
        ("TemporalPositionSequence", "TemporalPositionTimeOffset", ORDINALS, range(6)),
        (
            "CardiacSynchronizationSequence",
            "NominalCardiacTriggerDelayTime",
            TRIGGER_TIMES_MS,
            TIMES_S,
        ),
    ],
)
def test_enhanced_frames_are_ordered_and_timed(
    tmp_path, slice_count, group, keyword, values, expected_times_s
):
    frames = make_frames(slice_count)
    write_enhanced_frames(tmp_path, frames, group, keyword, values)
    assert_series_equal(read_scan(tmp_path), frames, expected_times_s)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_enhanced_frames_are_rescaled_individually_and_never_padded(tmp_path, is_compressed):
    frames = make_frames(1)
    write_enhanced_frames(
        tmp_path, frames, "FrameContentSequence", "TemporalPositionIndex", ORDINALS
    )
    (path,) = tmp_path.iterdir()
    dataset = pydicom.dcmread(path)
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        slope = groups.FrameContentSequence[0].TemporalPositionIndex
        rescale = make_dataset(RescaleSlope=slope, RescaleIntercept=2)
        groups.PixelValueTransformationSequence = [rescale]
    if is_compressed:
        dataset.compress(RLELossless)
    dataset.save_as(path)
    assert_series_equal(read_scan(path), frames * np.reshape(ORDINALS, (6, 1, 1, 1)) + 2, None)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ScanError, match="damaged"):
        read_scan(path)


def test_enhanced_echoes_are_not_time_points(tmp_path):
    write_enhanced_frames(tmp_path, make_frames(3), "MREchoSequence", "EffectiveEchoTime", ORDINALS)
    with pytest.raises(ScanError, match=":echo1; :echo2"):
        read_scan(tmp_path)
