"""A tongue-fat threshold of 0 differs from an unset one."""

import pytest

from support.scenes import add_block_result, reopen_scene

pytestmark = pytest.mark.panel


def get_measured_threshold(panel):
    return panel.nodes.measurements["provenance"]["settings"]["fat_threshold"]


def test_zero_threshold_is_measured_saved_and_can_be_unset(block_panel, tmp_path):
    panel, spin_box = block_panel, block_panel.ui.fatThresholdSpinBox
    assert (spin_box.text, get_measured_threshold(panel)) == ("default", None)
    panel.enter_text(spin_box, "0.6")
    panel.enter_text(spin_box, "0")
    assert get_measured_threshold(panel) == 0

    reopen_scene(panel.app, tmp_path / "scene.mrb")
    panel.wait_until_idle()
    assert (spin_box.value, get_measured_threshold(panel)) == (0, 0)

    spin_box.stepDown()
    panel.wait_until_idle()
    assert (spin_box.text, get_measured_threshold(panel)) == ("default", None)


def test_step_to_any_negative_value_unsets_threshold(block_panel):
    spin_box = block_panel.ui.fatThresholdSpinBox
    spin_box.value = 0.03
    spin_box.stepDown()
    block_panel.wait_until_idle()
    assert (spin_box.text, get_measured_threshold(block_panel)) == ("default", None)


def test_zero_threshold_of_console_result_is_kept(block_node, panel):
    add_block_result(block_node, fatThreshold=0.0)
    panel.wait_until_idle()
    assert (panel.ui.fatThresholdSpinBox.value, get_measured_threshold(panel)) == (0, 0)


@pytest.mark.parametrize(("stored_text", "expected"), [("", None), ("0.6", 0.6), ("0.0", 0)])
def test_stored_parameter_keeps_its_meaning(panel, stored_text, expected):
    parameter_node = panel.widget.logic.getParameterNode()
    parameter_node.SetParameter("FatThreshold", stored_text)
    panel.widget.enter()
    assert panel.widget.panel.settings.fatThreshold == expected
    panel.ui.deviceComboBox.currentIndex = 1  # stores all settings
    assert parameter_node.GetParameter("FatThreshold") == stored_text
    assert parameter_node.GetParameter("Device") == "cpu"
