import numpy as np
import torch

from support.training import make_patch_phantom
from UpperAirwaySegLib.training.augmentation.artifacts import add_motion_artifact


def test_only_nonzero_motion_changes_the_image():
    _, image, _ = make_patch_phantom()
    without_motion = add_motion_artifact(image, 0, np.random.default_rng(0))
    torch.testing.assert_close(without_motion, image, atol=1e-4, rtol=0)
    assert (add_motion_artifact(image, 3, np.random.default_rng(0)) - image).abs().max() > 0.3
