"""The steps of the module's self-test, which operates the panel in the real application."""

import json
import time
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import slicer

from ...core.anatomy import STATIC_STRUCTURES
from ...core.segmentation import Segmentation
from ...datasets import synthetic
from ...export.result_directory import MEASUREMENTS_FILE, REPORT_FILE
from ..dependencies import checkDependencies
from ..scene.markups import LevelMarkups
from ..scene.nodes import removeNode
from ..scene.results import findLatestResult, findScanResults
from ..scene.static_nodes import StaticNodes
from .main_panel import MainPanel
from .widgets import QtObject

TIMEOUT_S = 600
POLL_INTERVAL_S = 0.005
#: The tongue's volume must be within this fraction of the expected one.
TONGUE_VOLUME_TOLERANCE = 0.2
LEVEL_SHIFT_MM = 4


class PanelSelfTest:
    """Clicks through ``panel``, and checks each step with an assertion."""

    def __init__(self, panel: MainPanel) -> None:
        self._panel = panel
        self._ui = panel.ui

    def run(self) -> None:
        """Run all steps, and remove the nodes that they add. A missing package is an error."""
        checkDependencies()
        self._clickButton(self._ui.sampleButton)
        volumeNode = self._ui.scanSelector.currentNode()
        try:
            self._clickButton(self._ui.applyButton)
            nodes = cast(StaticNodes, findLatestResult(volumeNode))
            self._checkResult(nodes)
            self._moveLevel(nodes)
            self._eraseTongue(nodes)
            self._showOverlays(nodes)
            self._exportResult(nodes)
        finally:
            self._panel.editor.close()
            for result in findScanResults(volumeNode):
                result.remove()
            LevelMarkups(volumeNode).removeNodes()
            removeNode(volumeNode)

    def _waitUntilIdle(self) -> None:
        deadlineS = time.monotonic() + TIMEOUT_S
        while not self._panel.isIdle():
            assert time.monotonic() < deadlineS, "The panel is still busy."
            slicer.app.processEvents()
            time.sleep(POLL_INTERVAL_S)

    def _clickButton(self, button: QtObject) -> None:
        assert button.enabled, button.toolTip
        button.click()
        self._waitUntilIdle()
        assert not self._ui.statusLabel.text, self._ui.statusLabel.text

    def _checkResult(self, nodes: StaticNodes) -> None:
        labels = synthetic.extract_standard_labels(synthetic.read_atlas())
        reference = Segmentation.from_labels(labels.voxels, labels.grid)
        expectedMl = reference.compute_volume_ml(reference.masks["tongue"])
        assert isclose(_getVolumeMl(nodes, "tongue"), expectedMl, rel_tol=TONGUE_VOLUME_TOLERANCE)
        assert set(STATIC_STRUCTURES) <= set(
            nodes.segmentationNode.GetSegmentation().GetSegmentIDs()
        )
        assert self._ui.findingLabel.text
        assert self._ui.resultsTree.topLevelItemCount > 0
        assert not self._ui.planesCheckBox.checked

    def _moveLevel(self, nodes: StaticNodes) -> None:
        initialMl = _getVolumeMl(nodes, "nasopharynx")
        self._ui.hardPalateHeight.value -= LEVEL_SHIFT_MM
        self._waitUntilIdle()
        assert _getVolumeMl(nodes, "nasopharynx") > initialMl
        self._clickButton(self._ui.hardPalateReset)
        assert _getVolumeMl(nodes, "nasopharynx") == initialMl

    def _eraseTongue(self, nodes: StaticNodes) -> None:
        """Halve the tongue while the editor is open with its Erase effect."""
        initialMl = _getVolumeMl(nodes, "tongue")
        self._clickButton(self._ui.editButton)
        self._panel.editor.widget.setActiveEffectByName("Erase")
        arguments = (nodes.segmentationNode, "tongue", nodes.volumeNode)
        voxels = slicer.util.arrayFromSegmentBinaryLabelmap(*arguments)
        voxels[::2] = 0
        slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, *arguments)
        self._waitUntilIdle()
        assert isclose(
            _getVolumeMl(nodes, "tongue"), initialMl / 2, rel_tol=TONGUE_VOLUME_TOLERANCE
        )
        self._clickButton(self._ui.editButton)

    def _showOverlays(self, nodes: StaticNodes) -> None:
        for button in (self._ui.areaCheckBox, self._ui.narrowestButton, self._ui.planesCheckBox):
            self._clickButton(button)
        assert nodes.areaSurfaceNode.GetPolyData().GetNumberOfPoints() > 0

    def _exportResult(self, nodes: StaticNodes) -> None:
        with TemporaryDirectory() as directory:
            self._panel.exportResult(Path(directory))
            self._waitUntilIdle()
            assert Path(directory, REPORT_FILE).is_file(), self._ui.statusLabel.text
            exported = json.loads(Path(directory, MEASUREMENTS_FILE).read_bytes())
        assert exported == nodes.measurements


def _getVolumeMl(nodes: StaticNodes, name: str) -> float:
    return nodes.measurements["structures"][name]["volume_ml"] or 0.0
