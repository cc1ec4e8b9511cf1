"""Fixtures for the panel's tests."""

import pytest

from support.scenes import add_block_result, make_waist_phantom
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume


@pytest.fixture
def block_node(app):
    scan, _ = make_waist_phantom()
    return addVolume(scan, "Blocks")


@pytest.fixture
def block_panel(block_node, panel):
    """The panel with a result for the block phantom, for which no network has run."""
    add_block_result(block_node)
    panel.wait_until_idle()
    return panel
