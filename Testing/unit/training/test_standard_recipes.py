import torch

from UpperAirwaySegLib.core.anatomy import IGNORE_LABEL
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.training.standard_recipes import STANDARD_RECIPES


def test_ignored_voxels_have_no_gradient():
    logits = torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    classes = torch.tensor([[[0, 1, 2, IGNORE_LABEL]] * 4], dtype=torch.uint8)
    STANDARD_RECIPES[NetworkRole.UPPER_LUMEN].compute_loss(logits, [classes]).backward()
    assert logits.grad[..., :3].all()
    assert not logits.grad[..., 3].any()


def test_unannotated_structure_is_not_trained_as_background():
    logits = torch.tensor([[0.0, -9, 9]] * 2)[..., None].requires_grad_()
    classes = torch.zeros(2, 1, dtype=torch.uint8)
    is_unannotated = torch.tensor([[False, False, True], [False, False, False]])
    recipe = STANDARD_RECIPES[NetworkRole.UPPER_LUMEN]
    recipe.compute_loss(logits, [classes, is_unannotated]).backward()
    assert logits.grad[0].abs().max() < 1e-4
    assert logits.grad[1, 2] > 0.4
