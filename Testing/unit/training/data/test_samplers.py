from dataclasses import replace

import numpy as np
import pytest
import torch

from support.training import make_prepared_phantom
from UpperAirwaySegLib.core.anatomy import IGNORE_LABEL
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.training.augmentation import artifacts
from UpperAirwaySegLib.training.standard_recipes import STANDARD_RECIPES


def test_artifact_target_is_the_class_of_the_applied_corruption(monkeypatch):
    applied = []

    def record_calls(function_name, class_index):
        function = getattr(artifacts, function_name)

        def call_and_record(*arguments):
            is_slight_motion = class_index == 2 and arguments[1] < 0.5
            if not is_slight_motion:
                applied.append(class_index)
            return function(*arguments)

        monkeypatch.setattr(artifacts, function_name, call_and_record)

    record_calls("add_metal_artifact", 1)
    record_calls("add_motion_artifact", 2)
    record_calls("sample_defacing_mask", 3)
    recipe = replace(STANDARD_RECIPES[NetworkRole.ARTIFACTS], batch_size=1)
    sampler = recipe.create_sampler([make_prepared_phantom()])
    observed_classes = []
    for seed in range(28):
        applied.clear()
        images, classes = sampler.sample_batch(np.random.default_rng(seed))
        assert (images.shape, classes.shape) == ((1, 40, 56, 40), (1, 10, 14, 10))
        target_classes = set(classes.unique().tolist()) - {0, IGNORE_LABEL}
        assert target_classes <= set(applied)
        observed_classes.append(target_classes)
        if target_classes == {3}:
            assert not images[:, ::4, ::4, ::4][classes == 3].any()
    assert all(expected in observed_classes for expected in (set(), {1}, {2}, {3}))


@pytest.mark.parametrize("role", [NetworkRole.VOLUME_LUMEN, NetworkRole.AXIAL_LUMEN])
def test_lumen_target_lies_on_the_dark_voxels_and_depends_only_on_the_seed(role):
    case = make_prepared_phantom()
    recipe = replace(STANDARD_RECIPES[role], batch_size=6)
    sampler = recipe.create_sampler([case])
    images, classes, air_fractions = sampler.sample_batch(np.random.default_rng(0))
    assert torch.equal(air_fractions, (classes == 1).float())
    context = recipe.config.context_slices
    predicted_images = images[:, context : images.shape[1] - context]
    assert predicted_images[classes == 1].median() < 0.4 * predicted_images[classes == 0].median()
    assert torch.equal(sampler.sample_batch(np.random.default_rng(0))[0], images)


def test_batch_marks_unannotated_outputs_only_if_a_case_has_any():
    recipe = replace(STANDARD_RECIPES[NetworkRole.UPPER_LUMEN], batch_size=1)
    complete_case = make_prepared_phantom()
    partial_case = replace(complete_case, unannotated_outputs=("nasal_cavity",))
    rng = np.random.default_rng(0)
    assert len(recipe.create_sampler([complete_case]).sample_batch(rng)) == 2
    _, _, is_unannotated = recipe.create_sampler([partial_case]).sample_batch(rng)
    assert is_unannotated.tolist() == [[False, False, True]]
