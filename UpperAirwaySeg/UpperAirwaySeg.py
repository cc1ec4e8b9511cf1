"""Slicer's entry point. The work is done in UpperAirwaySegLib.

This file also loads in an earlier Slicer, whose Python cannot import the library, to say so.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# An installed extension has the library beside this file. A checkout has it one directory up.
_CHECKOUT_ROOT = Path(__file__).resolve().parents[1]
if (_CHECKOUT_ROOT / "UpperAirwaySegLib").is_dir() and str(_CHECKOUT_ROOT) not in sys.path:
    sys.path.append(str(_CHECKOUT_ROOT))

# Slicer loads every module at startup, so the library is imported on first use.
if TYPE_CHECKING:
    from UpperAirwaySegLib.batch import Cohort
    from UpperAirwaySegLib.core.frame_sets import FrameSet
    from UpperAirwaySegLib.core.levels import Plane
    from UpperAirwaySegLib.io.labels import LabelMap
    from UpperAirwaySegLib.slicer_ui.panel.main_panel import MainPanel
    from UpperAirwaySegLib.slicer_ui.scene.comparison_nodes import ComparisonNodes
    from UpperAirwaySegLib.slicer_ui.scene.nodes import Node
    from UpperAirwaySegLib.slicer_ui.scene.result_nodes import ResultNodes

MIN_SLICER_VERSION = (5, 12)


def _describeUnsupportedVersion() -> str:
    """Return why the module cannot run in this Slicer, or an empty string if it can."""
    version = (slicer.app.majorVersion, slicer.app.minorVersion)
    if version >= MIN_SLICER_VERSION:
        return ""
    message: str = _(
        "Upper Airway Seg needs Slicer {required} or later, and this is Slicer {actual}. "
        "Download the latest release from slicer.org."
    )
    return message.format(
        required="{}.{}".format(*MIN_SLICER_VERSION), actual="{}.{}".format(*version)
    )


class UpperAirwaySeg(ScriptedLoadableModule):
    """The module's metadata, which Slicer reads at startup."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Upper Airway Seg")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.contributors = ["The UpperAirwaySeg contributors"]
        parent.helpText = _(
            "<p>Segments and measures the upper airway and the tissues around it, in a head or "
            "neck MRI, a cine or a 3D+time series.</p>"
            "<p>Choose a scan and click <b>Apply</b>. Then check the levels and the outlines: drag "
            "a level, or click <b>Edit segments</b>, and the measures follow. <b>Open report</b> "
            "shows them on one page, and <b>Export</b> writes them to a folder.</p>"
            "<p><b>Compare</b> gives the changes between two visits. <b>Batch</b> runs a folder or "
            "a table of cases, and steps you through them to correct, accept or exclude each.</p>"
            "<p>For research only. The models were trained on model-labelled public scans, mostly "
            "of healthy adults, and have not been tested on people with sleep apnoea.</p>"
        )
        parent.acknowledgementText = _(
            "The methods follow Xie et al. 2021 (doi:10.1002/mp.15345) and Bommineni et al. 2023 "
            "(doi:10.1016/j.acra.2022.04.023). The models derive from IXI, NasalSeg and the other "
            "public data credited in Resources/LICENSE.md, and are under CC BY-SA 4.0."
        )
        if _describeUnsupportedVersion():
            return
        from UpperAirwaySegLib.resources import RESOURCES_DIRECTORY
        from UpperAirwaySegLib.slicer_ui.scene.frame_surfaces import observeFrameSurfaces
        from UpperAirwaySegLib.slicer_ui.scene.scene_migration import observeSceneImports

        parent.icon = qt.QIcon(str(RESOURCES_DIRECTORY / "Icons" / "UpperAirwaySeg.png"))
        slicer.app.connect("startupCompleted()", observeFrameSurfaces)
        slicer.app.connect("startupCompleted()", observeSceneImports)


class UpperAirwaySegWidget(ScriptedLoadableModuleWidget):
    """The module's panel. Slicer calls all of these methods.

    Attributes
    ----------
    panel
        None in a Slicer that is too old.
    """

    panel: MainPanel | None = None

    def setup(self) -> None:
        """Create the widgets."""
        super().setup()
        self.logic = UpperAirwaySegLogic()
        if message := _describeUnsupportedVersion():
            label = qt.QLabel(message)
            label.setWordWrap(True)
            self.layout.addWidget(label)
            self.layout.addStretch(1)
            return
        from UpperAirwaySegLib.slicer_ui.panel.batch_section import BatchSection
        from UpperAirwaySegLib.slicer_ui.panel.compare_section import CompareSection
        from UpperAirwaySegLib.slicer_ui.panel.main_panel import MainPanel

        self.panel = MainPanel(self.logic.getParameterNode)
        self.compareSection = CompareSection(self.panel)
        self.batchSection = BatchSection(self.panel)
        self.layout.addWidget(self.panel.widget)
        # Slicer calls enter neither after Reload nor for a widget in a separate window.
        if getattr(self.parent, "isEntered", True):
            self.enter()

    def enter(self) -> None:
        """Start following the scene, when the user opens the module."""
        if self.panel:
            self.panel.activate()

    def exit(self) -> None:
        """Stop following the scene, when the user opens another module."""
        if self.panel:
            self.panel.deactivate()

    def cleanup(self) -> None:
        """Kill the workers and remove the observers, before a reload or on exit."""
        if self.panel:
            self.batchSection.cleanup()
            self.compareSection.cleanup()
            self.panel.cleanup()


def _checkSlicerVersion() -> None:
    if message := _describeUnsupportedVersion():
        raise RuntimeError(message)


class UpperAirwaySegLogic(ScriptedLoadableModuleLogic):
    """The interface for scripts. Its methods block, raise exceptions, and open no dialog.

    In a Slicer that is too old, each raises ``RuntimeError``.

    Examples
    --------
    >>> logic = slicer.util.getModuleLogic("UpperAirwaySeg")
    >>> nodes = logic.process(slicer.util.getNode("my scan"))
    >>> nodes.measurements["structures"]["tongue"]["volume_ml"]
    >>> nodes = logic.process(logic.loadSeries("cine.nii.gz"), ranges={"asleep": "0-99"})
    >>> nodes.save("out", movie="overlay")
    >>> logic.processFolder("scans", "results").failed
    """

    def process(
        self,
        volumeNode: Node,
        superior: float | Plane | None = None,
        hardPalate: float | Plane | None = None,
        inferior: float | Plane | None = None,
        *,
        palateTip: float | Plane | None = None,
        epiglottisBase: float | Plane | None = None,
        planes: str = "anatomical",
        mode: str = "auto",
        device: str = "auto",
        model: str | Path | None = None,
        fatThreshold: float | None = None,
        fat: Node = None,
        water: Node = None,
        frameTimeS: float | None = None,
        ranges: Mapping[str, FrameSet] | None = None,
        exclude: FrameSet = "",
    ) -> ResultNodes:
        """Segment and measure a scan or a series. Unlisted parameters are those of ``segment``.

        Parameters
        ----------
        volumeNode
            A scalar volume. A series is a sequence node, its proxy volume, or a plain volume that
            is a single slice or has a cine ``mode``.
        superior, hardPalate, inferior, palateTip, epiglottisBase
            Heights in world millimetres, or planes. An omitted level is proposed.
        fat, water
            The volume nodes of Dixon images.

        Returns
        -------
        The new nodes: ``StaticNodes`` for a static scan, or ``DynamicNodes`` for a series.

        Raises
        ------
        InputError
            If a package is missing, an argument is invalid, or the image shows no upper airway.
        """
        _checkSlicerVersion()
        from UpperAirwaySegLib.core.enums import Mode, PlaneOrientation, parse_choice
        from UpperAirwaySegLib.core.levels import Levels
        from UpperAirwaySegLib.core.options import InferenceOptions
        from UpperAirwaySegLib.errors import Parameter
        from UpperAirwaySegLib.slicer_ui.dependencies import checkDependencies
        from UpperAirwaySegLib.slicer_ui.scene import options, results
        from UpperAirwaySegLib.slicer_ui.scene.console import useConsoleKeywords

        checkDependencies()
        with useConsoleKeywords():
            return results.segmentNode(
                volumeNode,
                parse_choice(Mode, mode, Parameter.MODE),
                Levels(superior, hardPalate, inferior, palateTip, epiglottisBase),
                parse_choice(PlaneOrientation, planes, Parameter.PLANES),
                InferenceOptions.create(device, model),
                options.MeasurementInputs(
                    fatThreshold=fatThreshold,
                    dixonNodes=options.DixonNodes(fat, water),
                    frameOptions=options.FrameOptions.create(frameTimeS, ranges, exclude),
                ),
            )

    def processFolder(
        self,
        folderOrTable: str | Path,
        outputFolder: str | Path,
        superior: float | Plane | None = None,
        hardPalate: float | Plane | None = None,
        inferior: float | Plane | None = None,
        *,
        palateTip: float | Plane | None = None,
        epiglottisBase: float | Plane | None = None,
        fatThreshold: float | None = None,
        frameTimeS: float | None = None,
        labelMap: LabelMap = None,
        **options: Any,
    ) -> Cohort:
        """Run a cohort in a child process, without adding any node.

        The parameters are those of ``run_batch``, with the levels given as for ``process``.

        Returns
        -------
        The cohort. A case that fails raises nothing: it is listed in ``failed`` and cohort.csv.

        Raises
        ------
        InputError
            If a package is missing, or as for ``run_batch``.
        """
        _checkSlicerVersion()
        from UpperAirwaySegLib.batch import run_batch
        from UpperAirwaySegLib.core.levels import Levels
        from UpperAirwaySegLib.slicer_ui.dependencies import checkDependencies
        from UpperAirwaySegLib.slicer_ui.scene.console import useConsoleKeywords

        checkDependencies()
        with useConsoleKeywords():
            return run_batch(
                folderOrTable,
                outputFolder,
                Levels(superior, hardPalate, inferior, palateTip, epiglottisBase),
                fat_threshold=fatThreshold,
                frame_time_s=frameTimeS,
                label_map=labelMap,
                python=shutil.which("PythonSlicer") or "PythonSlicer",
                **options,
            )

    def compare(self, beforeNodes: ResultNodes, afterNodes: ResultNodes) -> ComparisonNodes:
        """Compare two visits of one person, each as ``process`` returned it, with their edits.

        Returns
        -------
        The changes, with the nodes of their table, both area profiles and both aligned airways.

        Raises
        ------
        InputError
            If a package is missing, both are the same result, or their modes differ.
        """
        _checkSlicerVersion()
        from UpperAirwaySegLib.slicer_ui.dependencies import PIP_DEPENDENCIES, checkDependencies
        from UpperAirwaySegLib.slicer_ui.scene.comparison_nodes import compareNodes

        checkDependencies(PIP_DEPENDENCIES)
        return compareNodes(beforeNodes, afterNodes)

    def loadSeries(
        self, path: str | Path, *, series: str | int | None = None, mode: str = "auto"
    ) -> Node:
        """Load a 4D NIfTI or NRRD file, or cine DICOM, as a sequence. It does not need torch.

        The parameters are those of ``read_scan``.

        Returns
        -------
        The sequence's proxy volume, or a plain volume if the image has no time axis.

        Raises
        ------
        InputError
            If a package is missing, or as for ``read_scan``.
        """
        _checkSlicerVersion()
        from UpperAirwaySegLib.slicer_ui.dependencies import PIP_DEPENDENCIES, checkDependencies
        from UpperAirwaySegLib.slicer_ui.scene.console import useConsoleKeywords
        from UpperAirwaySegLib.slicer_ui.scene.sequences import loadImage
        from UpperAirwaySegLib.slicer_ui.scene.steps import runToCompletion

        checkDependencies(PIP_DEPENDENCIES)
        with useConsoleKeywords():
            return runToCompletion(loadImage(path, series, mode))


class UpperAirwaySegTest(ScriptedLoadableModuleTest):
    """The self-test behind Slicer's "Reload and Test". It removes the nodes that it adds."""

    def runTest(self) -> None:
        """Run all tests. Slicer calls this method."""
        self.test_mainFlowOfPanel()

    def test_mainFlowOfPanel(self) -> None:
        """Load the synthetic scan, segment it, move a level, edit a segment, and export."""
        _checkSlicerVersion()
        from UpperAirwaySegLib.slicer_ui.panel.self_test import PanelSelfTest

        slicer.util.selectModule("UpperAirwaySeg")
        PanelSelfTest(slicer.util.getModuleWidget("UpperAirwaySeg").panel).run()
        self.delayDisplay("Test passed")
