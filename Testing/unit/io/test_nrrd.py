import bz2
import gzip
import tracemalloc

import numpy as np
import pytest

from support.image_files import (
    FRAME_TIMES_S,
    assert_series,
    make_series_affine,
    read_itk_grid,
    write_series_nrrd,
)
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.nrrd import read_nrrd
from UpperAirwaySegLib.io.readers import find_companion_files, read_scan

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "error::RuntimeWarning")

FRAME_LABELS = "MultiVolume.FrameLabels:=100,140,180,220,260,300"
LABELS_IN_MS = "MultiVolume.FrameIdentifyingDICOMTagUnits:=ms"
NUMBERED_INDEX = "axis 0 index values:=0 1 2 3 4 5"


def write_raw_nrrd(path, voxels, *fields, prefix=b""):
    sizes = " ".join(map(str, voxels.shape[::-1]))
    header = f"NRRD0004\ntype: short\nendian: little\ndimension: 3\nsizes: {sizes}\nencoding: raw"
    path.write_bytes("\n".join([header, *fields, "\n"]).encode() + prefix + voxels.tobytes())
    return path


def encode_text(data):
    return " ".join(map(str, np.frombuffer(data, ">i2"))).encode()


@pytest.mark.usefixtures("two_frame_blocks")
@pytest.mark.parametrize("time_axis", [0, 3])
@pytest.mark.parametrize("kind", ["list", "time", "domain", ""])
def test_time_axis_may_be_first_or_last(tmp_path, frames, time_axis, kind):
    path = write_series_nrrd(tmp_path / "a.nrrd", frames, time_axis=time_axis, kind=kind)
    assert_series(read_scan(path), frames, None)


def test_one_slice_over_time_is_a_series(tmp_path, frames):
    path = write_series_nrrd(tmp_path / "a.nrrd", frames[:, 0], time_axis=2, kind="time")
    series = read_scan(path)
    assert np.array_equal(series.frames, frames[:, :1])
    assert np.allclose(series.ijk_to_ras[:, [0, 1, 3]], make_series_affine()[:, [0, 1, 3]])


@pytest.mark.parametrize(
    ("fields", "expected_times_s"),
    [
        (['units: "ms" "" "" ""', "spacings: 40 nan nan nan"], FRAME_TIMES_S),
        (['units: "s" "" "" ""', "axis 0 index values:=1 2 4 5 6 9"], [0, 1, 3, 4, 5, 8]),
        (['units: "s" "" "" ""', NUMBERED_INDEX, FRAME_LABELS, LABELS_IN_MS], FRAME_TIMES_S),
        (['units: "" "" "" ""', NUMBERED_INDEX, FRAME_LABELS], None),
        (['units: "s" "" "" ""', NUMBERED_INDEX], None),
        (['units: "s" "" "" ""', "axis 0 index values:=a b c d e f"], None),
    ],
)
def test_frame_times_need_a_unit(tmp_path, frames, fields, expected_times_s):
    path = write_series_nrrd(tmp_path / "a.nrrd", frames, fields=fields)
    assert_series(read_scan(path), frames, expected_times_s)


@pytest.mark.parametrize(
    ("kind", "field", "cause"),
    [
        ("RGB-color", "#", "colour"),
        ("list", "Segment0_Name:=tongue", "components"),
        ("list", "MultiVolume.FrameIdentifyingDICOMTagName:=EchoTime", "EchoTime"),
        ("list", "encoding: zrl", "encoding 'zrl'"),
        ("list", "encoding: ascii", "damaged"),
        ("list", "data file: LIST\nslice0.raw\nslice1.raw", "data file"),
        ("list", 'space units: "pc" "pc" "pc"', "'pc'"),
        ("list", "space: north-east-up", "north-east-up"),
        ("list", "space directions: ", "space directions"),
        ("list", "sizes: 7 12 10 3", "truncated"),
        ("list", "line skip: 1000000000000", "truncated"),
        ("list", "type: text", "damaged"),
        ("list", "type: block", "damaged"),
    ],
)
def test_invalid_series_is_rejected(tmp_path, frames, kind, field, cause):
    path = write_series_nrrd(tmp_path / "a.nrrd", frames, kind=kind, fields=[field])
    with pytest.raises(ScanError, match=cause):
        read_scan(path)


@pytest.mark.parametrize("time_axis", [0, 3])
@pytest.mark.parametrize(
    ("fields", "encode"),
    [
        (["encoding: ascii"], encode_text),
        (["encoding: bzip2"], bz2.compress),
        (["encoding: bzip2", "byte skip: 3"], lambda data: bz2.compress(b"abc" + data)),
        (["encoding: raw", "line skip: 2"], lambda data: b"first\nsecond\n" + data),
        (["encoding: hex"], lambda data: data.hex("\n", 35).upper().encode()),
        (["byte skip: -1"], lambda data: gzip.compress(b"abc" + data)),
        (["encoding: bzip2", "byteskip: -1"], lambda data: bz2.compress(b"abc" + data)),
    ],
    ids=["text", "bzip2", "byte skip", "line skip", "hex", "end of gzip", "end of bzip2"],
)
def test_other_encodings_are_read(tmp_path, frames, time_axis, fields, encode):
    path = write_series_nrrd(
        tmp_path / "a.nrrd", frames, time_axis=time_axis, fields=fields, encode=encode
    )
    assert_series(read_scan(path), frames, None)


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("ascii", lambda data: encode_text(data[:-2])),
        ("bzip2", lambda data: bz2.compress(data[:-2])),
        ("bzip2", lambda data: bz2.compress(data)[:-20]),
        ("bzip2", lambda data: bz2.compress(data)[:-4] + bytes(4)),
    ],
    ids=["short text", "short bzip2 content", "truncated bzip2", "bzip2 CRC"],
)
def test_damaged_text_and_bzip2_are_rejected(tmp_path, frames, encoding, encode):
    path = write_series_nrrd(
        tmp_path / "a.nrrd", frames, fields=[f"encoding: {encoding}"], encode=encode
    )
    with pytest.raises(ScanError, match="damaged"):
        read_scan(path)


def test_bzip2_stream_is_not_decompressed_beyond_the_stated_size(tmp_path, frames):
    options = {"fields": ["encoding: bzip2"]}
    read_scan(write_series_nrrd(tmp_path / "valid.nrrd", frames, encode=bz2.compress, **options))
    megabyte = bz2.compress(bytes(1 << 20), 1)
    path = write_series_nrrd(tmp_path / "a.nrrd", frames, encode=lambda _: megabyte * 50, **options)
    tracemalloc.start()
    try:
        with pytest.raises(ScanError, match="damaged"):
            read_scan(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 << 20


def test_header_may_have_unicode_values_and_spaces_in_vectors(tmp_path, frames):
    path = write_raw_nrrd(
        tmp_path / "a.nrrd",
        frames[0],
        "space: RAS",
        "space directions: (1, 0, 0) ( 0,2,0 ) (0,0,3)",
        "space origin: (4, 5, 6)",
        "Segment0_Name:=Süß 気道",
    )
    image = read_nrrd(path)
    assert np.array_equal(image.ijk_to_ras[:3], [[1, 0, 0, 4], [0, 2, 0, 5], [0, 0, 3, 6]])
    assert image.metadata["Segment0_Name"] == "Süß 気道"


@pytest.mark.parametrize(("fields", "prefix"), [([], b""), (["byte skip: -1"], b"other")])
def test_header_without_orientation_is_lps_and_flagged(tmp_path, frames, fields, prefix):
    path = tmp_path / "a.nrrd"
    scan = read_scan(write_raw_nrrd(path, frames[0], "spacings: 1 1.2 2", *fields, prefix=prefix))
    assert np.allclose(scan.ijk_to_ras, RAS_TO_LPS @ np.diag([1, 1.2, 2, 1]))
    assert read_itk_grid(path).matches(scan.grid)
    assert np.array_equal(scan.voxels, frames[0])
    assert [flag.code for flag in scan.flags] == [FlagCode.NO_ORIENTATION]


def test_header_without_geometry_is_rejected(tmp_path, frames):
    with pytest.raises(ScanError, match="space directions"):
        read_scan(write_raw_nrrd(tmp_path / "a.nrrd", frames[0]))


def test_data_file_is_found_only_for_a_detached_header(tmp_path, frames):
    detached = write_raw_nrrd(tmp_path / "a.nhdr", frames[0], "data file: voxels/a.raw")
    assert find_companion_files(detached) == [tmp_path / "voxels" / "a.raw"]
    assert not find_companion_files(write_raw_nrrd(tmp_path / "b.nhdr", frames[0]))
    assert not find_companion_files(tmp_path / "absent.nhdr")


@pytest.mark.parametrize(
    ("fields", "expected_scales"),
    [
        (["space:=LPS", "type:=float", "encoding:=raw", "space origin:=(0,0,0)"], (1, 1, 1)),
        (["# space: LPS"], (1, 1, 1)),
        (["SPACE: Left_Anterior_Superior"], (-1, 1, 1)),
        (["space: LPS"], (-1, -1, 1)),
        (['space units: "cm" "mm" "cm"'], (10, 1, 10)),
    ],
)
def test_only_fields_change_the_geometry(tmp_path, frames, fields, expected_scales):
    image = read_nrrd(write_series_nrrd(tmp_path / "a.nrrd", frames, fields=fields))
    assert np.allclose(image.ijk_to_ras, np.diag([*expected_scales, 1]) @ make_series_affine())
    assert np.array_equal(image.frames, frames)


@pytest.mark.parametrize(
    "fields",
    [
        ["spacings: 1000 2000 3000", "axis mins: 500 0 0", 'units: "µm" "um" "microns"'],
        ["axis mins: 1 1 1.5", "axis maxs: 12 19 7.5", "centers: node node node"],
    ],
)
def test_axis_fields_give_the_geometry_of_a_header_without_a_space(tmp_path, frames, fields):
    image = read_nrrd(write_raw_nrrd(tmp_path / "a.nrrd", frames[0], *fields))
    assert np.allclose(image.ijk_to_ras[:3], [[-1, 0, 0, -1], [0, -2, 0, -1], [0, 0, 3, 1.5]])


@pytest.mark.parametrize("data_file", ["s%02d.raw 2 0 -1", "LIST\ns02.raw\ns01.raw\ns00.raw"])
def test_voxels_may_be_in_several_files(tmp_path, frames, data_file):
    for index, voxels in enumerate(frames[0]):
        voxels.tofile(tmp_path / f"s{index:02}.raw")
    fields = ["spacings: 1 1 1", f"data file: {data_file}"]
    path = write_raw_nrrd(tmp_path / "a.nhdr", frames[1], *fields)
    assert np.array_equal(read_scan(path).voxels, frames[0, ::-1])
    assert len(find_companion_files(path)) == 3
