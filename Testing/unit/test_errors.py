import pickle

import pytest

from UpperAirwaySegLib.errors import InputError, LabelsError, Parameter, is_out_of_memory


@pytest.fixture
def error():
    return InputError("{parameter}.nii is 2D.", parameter=Parameter.MODE, remedy="Set {parameter}.")


def test_each_interface_names_the_parameter_in_the_remedy_only(error):
    assert str(error) == "{parameter}.nii is 2D. Set mode."
    assert error.format_message({Parameter.MODE: "--mode"}) == "{parameter}.nii is 2D. Set --mode."


def test_conversion_and_pickling_keep_the_parameter(error):
    converted = pickle.loads(pickle.dumps(LabelsError.from_error(error, "Labels: ")))
    assert type(converted) is LabelsError
    assert converted.parameter == Parameter.MODE
    assert str(converted) == "Labels: {parameter}.nii is 2D. Set mode."


def test_a_failed_torch_allocation_is_out_of_memory():
    import torch

    with pytest.raises(RuntimeError) as allocation:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert is_out_of_memory(allocation.value)
    assert is_out_of_memory(MemoryError())
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))
