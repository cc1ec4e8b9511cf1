import pytest

from UpperAirwaySegLib.errors import OutputConflictError
from UpperAirwaySegLib.training.prepared_run import train_prepared


def test_foreign_weights_are_rejected_before_training(tmp_path):
    (tmp_path / "weights.npz").write_text("user data")
    with pytest.raises(OutputConflictError, match=r"weights\.npz"):
        train_prepared(tmp_path / "absent", tmp_path, minutes=None, device="cpu")
