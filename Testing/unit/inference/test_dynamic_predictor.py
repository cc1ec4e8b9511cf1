import math
from dataclasses import replace

import numpy as np
import pytest

from support.fake_cuda import simulate_cuda
from support.series import get_structure_center_ras, make_series
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.head_pose import HeadPose
from UpperAirwaySegLib.core.image import Series
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.inference.baseline_method import NO_BASELINES
from UpperAirwaySegLib.inference.dynamic_predictor import create_dynamic_predictor
from UpperAirwaySegLib.inference.model_io import load_model, save_model
from UpperAirwaySegLib.networks.unet import UNet
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY


@pytest.mark.parametrize("mode", [Mode.SAGITTAL_CINE, Mode.AXIAL_CINE, Mode.DYNAMIC_3D])
def test_no_tensor_is_on_the_wrong_device(mode):
    series = make_series(mode, occlusions=(0, 0))
    with simulate_cuda():
        predictor = create_dynamic_predictor(series, mode, InferenceOptions.create(device="cuda"))
        frames = list(predictor.segment_frames(math.inf))
    assert predictor.provenance.inference.device == "cuda"
    assert len(frames) == 2
    assert all(frame.lumen and frame.detail.confidence > 0.8 for frame in frames)
    if mode != Mode.AXIAL_CINE:
        for name in ("soft_palate", "epiglottis"):
            mask = getattr(frames[0].detail, name)
            center_ras = series.grid.crop(mask.box).get_points_ras(mask.voxels).mean(axis=0)
            assert np.linalg.norm(center_ras - get_structure_center_ras(name)) < 10


def segment_series(series, mode, model_directory=None):
    predictor = create_dynamic_predictor(
        series, mode, InferenceOptions(model_directory=model_directory)
    )
    return predictor, list(predictor.segment_frames(math.inf))


def test_head_motion_in_an_axial_cine_is_measured():
    series = make_series(Mode.AXIAL_CINE, occlusions=(0, 0.4, 0))
    frames = series.frames.copy()
    frames[2] = np.roll(frames[2], 5, axis=1)  # 7.5 mm towards posterior
    _, results = segment_series(Series(frames, series.ijk_to_ras), Mode.AXIAL_CINE)
    shifts_ras = np.array([frame.detail.head_shift_ras for frame in results])
    assert shifts_ras == pytest.approx(np.array([(0, 0, 0), (0, 0, 0), (0, -7.5, 0)]), abs=0.7)


def test_pitch_of_a_sagittal_cine_is_measured_and_keeps_its_lumen():
    series = make_series(Mode.SAGITTAL_CINE, occlusions=(0,))
    pitched = Series(series.frames, HeadPose(pitch_deg=24).head_to_ras @ series.ijk_to_ras)
    upright_predictor, (upright_frame,) = segment_series(series, Mode.SAGITTAL_CINE)
    predictor, (frame,) = segment_series(pitched, Mode.SAGITTAL_CINE)
    pitch_change_deg = predictor.head_pose.pitch_deg - upright_predictor.head_pose.pitch_deg
    assert pitch_change_deg == pytest.approx(24, abs=4)
    assert frame.lumen.voxels.sum() == pytest.approx(upright_frame.lumen.voxels.sum(), rel=0.06)


def test_model_without_tissue_outputs_gives_the_lumen_alone(tmp_path):
    model = load_model(SHIPPED_MODELS_DIRECTORY / "sagittal_lumen")
    architecture = replace(model.config.architecture, output_count=2)
    weights = model.network.state_dict()
    for name in ("head.weight", "head.bias"):
        weights[name] = weights[name][:2]
    network = UNet(architecture)
    network.load_state_dict(weights)
    config = replace(model.config, architecture=architecture, labels=("airway",))
    save_model(tmp_path, config, network, {}, NO_BASELINES)
    series = make_series(Mode.SAGITTAL_CINE, occlusions=(0,))
    _, (frame,) = segment_series(series, Mode.SAGITTAL_CINE, tmp_path)
    assert frame.lumen
    assert frame.detail.air_fraction
    assert (frame.detail.soft_palate, frame.detail.epiglottis) == (None, None)
