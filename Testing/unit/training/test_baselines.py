from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.results import compute_dice
from support.training import make_box_case, make_prepared_phantom, make_xie_config
from UpperAirwaySegLib import Scan
from UpperAirwaySegLib.baselines.registry import BASELINES, XIE
from UpperAirwaySegLib.core.anatomy import IGNORE_LABEL, STRUCTURES
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.model import Model, NetworkRole
from UpperAirwaySegLib.training.baselines import BASELINE_RECIPES


def test_xie_network_has_the_layers_of_the_paper():
    network = BASELINES.create_network(make_xie_config())
    counts = Counter(type(module).__name__ for module in network.modules())
    assert (counts["Conv2d"], counts["BatchNorm2d"], counts["ConvTranspose2d"]) == (18, 5, 4)


def test_xie_loss_has_the_value_of_the_equations():
    prediction = torch.tensor([1.0, 1, 1, 1, 0, 0, 1])
    logits = torch.stack([torch.zeros(7), 40 * prediction - 20])[None]
    classes = torch.tensor([[1, 1, 1, 0, 1, 1, IGNORE_LABEL]])
    loss = BASELINE_RECIPES[NetworkRole.XIE_LOWER].compute_loss(logits, [classes])
    assert loss.item() == pytest.approx((1 / 4) ** 2 + (2 / 5) ** 2 - 0.8 * 6 / 9, abs=1e-4)


def test_nyul_standardization_removes_gain_and_offset():
    voxels = np.random.default_rng(0).gamma(2, 50, (4, 30, 30))
    config = make_xie_config()
    original = XIE.preprocess_stack(Scan(voxels, np.eye(4)), config).voxels
    rescaled = XIE.preprocess_stack(Scan(7 * voxels + 30, np.eye(4)), config).voxels
    assert np.allclose(original, rescaled, atol=0.1)
    assert np.median(original[voxels >= voxels.mean()]) == pytest.approx(500, abs=2)


def test_xie_augmentation_is_ninefold_and_keeps_labels_aligned():
    config = make_xie_config(center_fractions=(0.3, 0.75), size_pixels=(48, 64))
    recipe = replace(BASELINE_RECIPES[NetworkRole.XIE_LOWER], config=config, batch_size=90)
    sampler = recipe.create_sampler([make_box_case((20, 40), (130, 170))])
    images, classes = sampler.sample_batch(np.random.default_rng(0))
    areas = classes.sum((1, 2, 3)).tolist()
    gains = images.amax((1, 2, 3)).tolist()
    assert len(set(zip(areas, gains, strict=True))) == 9
    assert compute_dice(images[:, 1].numpy() < 0.5, classes[:, 0].numpy() == 1) > 0.98


def test_nasal_cavity_alone_supervises_the_nose_and_not_the_pharynx():
    phantom = make_prepared_phantom()
    values = np.zeros_like(phantom.labels.voxels)
    values[19:22, 22:26, 14:18] = STRUCTURES["nasal_cavity"].value
    case = SimpleNamespace(
        source=SimpleNamespace(is_complete=False),
        structures=frozenset({"nasal_cavity"}),
        landmarks=phantom.landmarks,
        pixel_mm=4.0,
        intensity_landmarks=np.linspace(0, 2, 11),
    )
    recipe = BASELINE_RECIPES[NetworkRole.XIE_UPPER]
    preprocessor = recipe.create_preprocessor([case], None, "cpu")
    assert preprocessor.find_unannotated_outputs(case) == ()
    labels = Scan(values, phantom.labels.ijk_to_ras)
    _, prepared = preprocessor.preprocess_volume(case, phantom.image, labels)
    is_anterior = np.arange(32) > 18  # the posterior nasal spine is at j = 18
    assert set(np.unique(prepared.voxels[:, is_anterior])) >= {0, STRUCTURES["airway"].value}
    assert (prepared.voxels[:, ~is_anterior] == IGNORE_LABEL).all()


class ThresholdNetwork(torch.nn.Module):
    """Classifies intensities below 0.5 as air, with one context slice."""

    context_slices = 1

    def forward(self, images):
        return torch.stack([images[:, 1:-1] - 0.5, 0.5 - images[:, 1:-1]], 1) * 9


@pytest.mark.parametrize("center_fractions", [None, (0.3, 0.9)])
def test_prediction_at_another_pixel_size_is_mapped_back_to_the_scan(center_fractions):
    case = make_box_case((20, 40), (170, 190), slice_count=11)
    scan = Scan(case.image.voxels, np.diag([0.5, 0.5, 3, 1]))
    config = make_xie_config(
        (0, *[1000] * 10), center_fractions=center_fractions, size_pixels=(16, 16)
    )
    model = Model(config, ThresholdNetwork(), "")
    classes = XIE.classify_slices(scan, model, InferenceDevice("cpu"))
    assert compute_dice(classes == 1, case.labels.voxels > 0) > 0.99
