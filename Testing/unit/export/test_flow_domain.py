"""The wall, inlet and outlet of a flow simulation, as they are saved."""

from dataclasses import replace

import numpy as np
import pytest

from support.cli import run_cli
from support.meshes import (
    compute_enclosed_volume_ml,
    count_watertight_bodies,
    mesh_volume,
    read_stl,
)
from support.phantoms import LABEL_VALUES, make_affine, make_segmentation
from UpperAirwaySegLib import InputError, Scan, measure
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.core.options import ExportOptions
from UpperAirwaySegLib.export.flow_domain import FlowDomainError, build_flow_domain
from UpperAirwaySegLib.export.label_files import write_label_nifti
from UpperAirwaySegLib.export.result_directory import CFD_FILES, PHARYNX_FILE
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.visualization.pharynx_mesh import extract_pharynx_bodies

#: 2 x 2 x 3 mm voxels.
AFFINE = make_affine((2, 2, 3), origin_ras=(-20, 30, -50))


def make_airway_labels():
    """Return a 16 x 10 mm pharynx that turns forwards into the nose, 16 x 18 mm at the choanae.

    Its larynx has a recess as far anterior as the choanae, and another as low as the outlet.
    """
    labels = np.zeros((32, 24, 16), np.uint8)
    labels[2:8, 2:7, 2:10] = labels[6:8, 7:18, 4:8] = LABEL_VALUES["laryngeal_airway"]
    labels[6:8, 3:6, 10:14] = labels[2:6, 3:6, 12:14] = LABEL_VALUES["laryngeal_airway"]
    labels[8:16, 2:7, 2:10] = LABEL_VALUES["retroglossal_airway"]
    labels[16:24, 2:7, 2:10] = LABEL_VALUES["retropalatal_airway"]
    labels[24:30, 2:14, 2:10] = LABEL_VALUES["nasopharynx"]
    labels[24:30, 14:22, 2:10] = LABEL_VALUES["nasal_cavity"]
    return labels


def make_scan(labels):
    return Scan(np.where(labels > 0, 10.0, 100.0), AFFINE)


def build_domain(segmentation):
    """Build the domain of a result whose nose is closed, which does not concern the pharynx."""
    measurements = {"flags": [Flag(FlagCode.CLOSED, "No air.", "nasal_cavity").to_dict()]}
    return build_flow_domain(extract_pharynx_bodies(segmentation), segmentation, measurements)


def compute_area_vector_mm2(vertices):
    return np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0]).sum(0) / 2


@pytest.fixture(scope="module")
def result():
    labels = make_airway_labels()
    return measure(make_scan(labels), make_segmentation(labels, AFFINE), mode="static")


@pytest.fixture(scope="module")
def output_directory(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cfd")
    result.save(directory, cfd=True)
    return directory


def test_the_pharynx_is_one_body_with_the_reported_volume(result, output_directory):
    vertices = read_stl(output_directory / PHARYNX_FILE)
    assert count_watertight_bodies(vertices) == 1
    expected_ml = result.measurements["airway"]["pharynx_volume_ml"]
    assert compute_enclosed_volume_ml(vertices) == pytest.approx(expected_ml, rel=0.005)


def test_the_ends_are_planar_and_close_the_wall_without_cutting_a_recess(output_directory):
    wall, inlet, outlet = (read_stl(output_directory / name) for name in CFD_FILES)
    assert count_watertight_bodies(np.vstack([wall, inlet, outlet])) == 1
    assert np.ptp(inlet[..., 1]) < 1e-4
    assert np.ptp(outlet[..., 2]) < 1e-4
    # The files are in LPS, and the corners are rounded.
    assert compute_area_vector_mm2(inlet) == pytest.approx((0, -16 * 18, 0), rel=0.06, abs=0.01)
    assert compute_area_vector_mm2(outlet) == pytest.approx((0, 0, -16 * 10), rel=0.06, abs=0.01)
    assert wall[..., 1].min() < inlet[0, 0, 1] - 5
    assert wall[..., 2].min() < outlet[0, 0, 2]


def test_gmsh_fills_the_domain_with_tetrahedra(output_directory):
    paths = [output_directory / name for name in CFD_FILES]
    volumes_ml = mesh_volume(paths)
    assert volumes_ml.min() > 0
    enclosed_ml = compute_enclosed_volume_ml(np.vstack([read_stl(path) for path in paths]))
    assert volumes_ml.sum() == pytest.approx(enclosed_ml, rel=1e-4)
    assert enclosed_ml > 0.85 * compute_enclosed_volume_ml(
        read_stl(output_directory / PHARYNX_FILE)
    )


def test_a_large_detached_piece_is_outside_the_domain():
    labels = make_airway_labels()
    expected = build_domain(make_segmentation(labels, AFFINE))
    labels[12:18, 10:16, 4:10] = LABEL_VALUES["retroglossal_airway"]
    segmentation = make_segmentation(labels, AFFINE)
    assert len(extract_pharynx_bodies(segmentation)) == 2
    assert np.allclose(build_domain(segmentation).wall.points, expected.wall.points)


def test_without_a_nose_both_ends_are_axial_in_the_heads_frame_and_pass_the_oblique_tips():
    labels = np.zeros((40, 12, 12), np.uint8)
    labels[:, 1:11, 1:11] = LABEL_VALUES["airway"]
    pose = HeadPose(pitch_deg=20, source=PoseSource.SKULL)
    domain = build_domain(replace(make_segmentation(labels), head_pose=pose))
    expected_mm2 = 100 / np.cos(np.radians(20)) * pose.superior_ras
    for surface, sign in ((domain.inlet, 1), (domain.outlet, -1)):
        area_vector_mm2 = compute_area_vector_mm2(surface.points[surface.triangles])
        assert np.cross(area_vector_mm2, pose.superior_ras) == pytest.approx((0, 0, 0), abs=1e-3)
        assert area_vector_mm2 == pytest.approx(sign * expected_mm2, rel=0.2, abs=1e-3)


@pytest.mark.parametrize(("slice_count", "cause"), [(0, "0 pieces"), (1, "too short")])
def test_a_lumen_without_two_ends_is_rejected(slice_count, cause):
    labels = np.zeros((5, 8, 8), np.uint8)
    labels[1 : 1 + slice_count, 1:7, 1:7] = LABEL_VALUES["retropalatal_airway"]
    with pytest.raises(FlowDomainError, match=cause):
        build_domain(make_segmentation(labels))


def test_a_closed_airway_is_saved_with_one_message_and_no_earlier_domain(result, tmp_path, capsys):
    output_directory = tmp_path / "output"
    result.save(output_directory, cfd=True)
    labels = make_airway_labels()
    labels[19:21] = 0
    scan = make_scan(labels)
    write_scan(scan, tmp_path / "scan.nii")
    write_label_nifti(
        tmp_path / "labels.nii", labels, scan.grid, head_pose=HeadPose(source=PoseSource.SKULL)
    )
    arguments = [tmp_path / "scan.nii", tmp_path / "labels.nii", "-o", output_directory]
    assert run_cli("measure", *arguments, "--mode", "static", "--cfd") == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "Retropalatal airway: closed for 6.0 mm" in message
    assert count_watertight_bodies(read_stl(output_directory / PHARYNX_FILE)) == 2
    assert not list(output_directory.glob("cfd/*"))


def test_a_series_has_no_flow_domain():
    with pytest.raises(InputError, match="sagittal-cine"):
        ExportOptions(cfd=True).check_mode(Mode.SAGITTAL_CINE)
