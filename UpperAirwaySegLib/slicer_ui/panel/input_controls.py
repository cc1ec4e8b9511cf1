"""The controls above Apply: the mode, the Dixon images, the frame options and the levels."""

from dataclasses import dataclass

import numpy as np
import slicer
from slicer.i18n import tr as _

from ...core.enums import Mode
from ...core.image import Series
from ...errors import InputError
from ..scene.markups import LevelMarkups
from ..scene.nodes import Node
from ..scene.options import (
    DixonNodes,
    FrameOptions,
    MeasurementInputs,
    createNodePipeline,
    getStaticPipeline,
    getStoredMode,
    storeMode,
)
from ..scene.sequences import (
    getBrowserNode,
    getDisplayedFrameIndex,
    getGrid,
    getSequenceNode,
    showFrame,
)
from .level_controls import LevelControls
from .widgets import ScanActionRunner, WidgetNamespace, setDisabledReason, suppressSignals

#: In the order of the items of both mode combo boxes.
MODE_CHOICES = (Mode.AUTO, Mode.STATIC, Mode.SAGITTAL_CINE, Mode.AXIAL_CINE, Mode.DYNAMIC_3D)


@dataclass(frozen=True, kw_only=True)
class ImageSummary:
    """What the selected image is.

    Attributes
    ----------
    frameCount
        Zero for a static scan.
    frameTimeS
        The median interval of the recorded frame times, or None if there are none.
    error
        Why the mode could not be resolved, or None.
    """

    mode: Mode = Mode.STATIC
    frameCount: int = 0
    frameTimeS: float | None = None
    error: InputError | None = None


class InputControls:
    """All input controls in ``ui``. They change the scan through ``runScanAction``.

    Attributes
    ----------
    mode
        The resolved mode of the scan that was last shown.
    """

    def __init__(self, ui: WidgetNamespace, runScanAction: ScanActionRunner) -> None:
        self.mode = Mode.STATIC
        self._ui = ui
        self._modeControls = _ModeControls(ui, runScanAction)
        self._levelControls = LevelControls(ui, runScanAction)
        self._dixonControls = _DixonControls(ui, runScanAction)
        self._frameControls = _FrameControls(ui, runScanAction)

    def showInputs(
        self, volumeNode: Node, fatThreshold: float | None, disabledReason: str
    ) -> InputError | None:
        """Show the inputs of ``volumeNode``, or of None. They are disabled by a ``disabledReason``.

        Returns
        -------
        Why the scan cannot be segmented with these inputs and ``fatThreshold``, or None.
        """
        ui, summary = self._ui, self._modeControls.showMode(volumeNode)
        self.mode = summary.mode
        isStatic = summary.mode == Mode.STATIC
        frameOptions = self._frameControls.showOptions(volumeNode, summary)
        dixonNodes = self._dixonControls.showVolumes(volumeNode, isStatic=isStatic)
        setDisabledReason(
            disabledReason,
            *(ui.modeComboBox, ui.dixonCheckBox, ui.fatSelector, ui.waterSelector),
            *(ui.frameTimeSpinBox, ui.rangesLineEdit, ui.excludeLineEdit, ui.proposeButton),
        )
        ui.fatThresholdLabel.visible = ui.fatThresholdSpinBox.visible = isStatic

        try:
            self._levelControls.showLevels(volumeNode, summary.mode, disabledReason)
            if volumeNode and not summary.error:
                LevelMarkups(volumeNode).getUserLevels(summary.mode)  # checks their order
                if all(dixonNodes):
                    inputs = MeasurementInputs(fatThreshold=fatThreshold, dixonNodes=dixonNodes)
                    getStaticPipeline(volumeNode, inputs)  # checks the pair
            if summary.frameCount:
                frameOptions.checkFrameCount(summary.frameCount)
        except InputError as error:
            return error
        return summary.error

    def showFrameIndex(self, _browserNode: Node = None, _event: str = "") -> None:
        """Show only the index of the displayed frame, which is fast enough for playback."""
        self._frameControls.showFrameIndex()


class _ModeControls:
    """The mode combo box, and the description of the image beside it."""

    def __init__(self, ui: WidgetNamespace, runScanAction: ScanActionRunner) -> None:
        self._comboBox = ui.modeComboBox
        self._label = ui.detectedLabel
        self._cacheKey: object = None
        self._cachedSummary = ImageSummary()
        self._comboBox.connect(
            "currentIndexChanged(int)",
            lambda index: runScanAction(lambda node: storeMode(node, MODE_CHOICES[index])),
        )

    def showMode(self, volumeNode: Node) -> ImageSummary:
        """Show the stored and the resolved mode of ``volumeNode``, and return its summary."""
        storedMode = getStoredMode(volumeNode) if volumeNode else Mode.AUTO
        with suppressSignals(self._comboBox):
            self._comboBox.currentIndex = MODE_CHOICES.index(storedMode)
        self._label.text = ""
        if volumeNode is None:
            return ImageSummary()
        try:
            summary = self._getSummary(volumeNode, storedMode)
        except InputError as error:
            return ImageSummary(error=error)
        self._label.text = self._formatSummary(summary)
        return summary

    def _getSummary(self, volumeNode: Node, storedMode: Mode) -> ImageSummary:
        """Resolving the mode reads the voxels, so the last summary is cached."""
        affineBytes = getGrid(volumeNode).ijk_to_ras.tobytes()
        modifiedTime = (getSequenceNode(volumeNode) or volumeNode.GetImageData()).GetMTime()
        cacheKey = (volumeNode.GetID(), modifiedTime, affineBytes, storedMode)
        if cacheKey != self._cacheKey:
            self._cachedSummary = _summarizeImage(volumeNode, storedMode)
            self._cacheKey = cacheKey
        return self._cachedSummary

    def _formatSummary(self, summary: ImageSummary) -> str:
        parts = [self._comboBox.itemText(MODE_CHOICES.index(summary.mode))]
        if summary.frameCount:
            parts.append(
                _("{count} frames").format(count=summary.frameCount)
                if summary.frameCount > 1
                else _("1 frame")
            )
        if summary.frameTimeS:
            parts.append(_("{time} s apart").format(time=f"{summary.frameTimeS:.3g}"))
        return ", ".join(parts)


def _summarizeImage(volumeNode: Node, storedMode: Mode) -> ImageSummary:
    pipeline = createNodePipeline(volumeNode, storedMode, MeasurementInputs())
    image = pipeline.image
    if not isinstance(image, Series):
        return ImageSummary()
    frameTimeS = None
    if image.times_s is not None and len(image) > 1:
        frameTimeS = float(np.median(np.diff(image.times_s)))
    return ImageSummary(mode=pipeline.mode, frameCount=len(image), frameTimeS=frameTimeS)


class _DixonControls:
    """The selectors of a scan's fat and water volumes, and the check box that shows them."""

    def __init__(self, ui: WidgetNamespace, runScanAction: ScanActionRunner) -> None:
        self._ui = ui
        #: The scan for which the box was ticked, which keeps it ticked before a volume is chosen.
        self._requestedScanNode: Node = None
        ui.dixonCheckBox.connect("clicked()", lambda: runScanAction(self._applyCheckBox))
        self._selectors = (ui.fatSelector, ui.waterSelector)
        for selector in self._selectors:
            selector.setMRMLScene(slicer.mrmlScene)
            # currentNodeChanged is also emitted when a selector replaces a deleted volume.
            selector.connect(
                "nodeActivated(vtkMRMLNode*)", lambda _node: runScanAction(self._storeSelection)
            )

    def showVolumes(self, volumeNode: Node, *, isStatic: bool) -> DixonNodes:
        """Show the Dixon volumes of ``volumeNode`` if ``isStatic``. Return both or neither."""
        dixonNodes = DixonNodes.fromNode(volumeNode) if volumeNode and isStatic else DixonNodes()
        for selector, node in zip(self._selectors, dixonNodes, strict=True):
            if selector.currentNode() != node:
                with suppressSignals(selector):
                    selector.setCurrentNode(node)
        completePair = dixonNodes.getCompletePair()
        ui = self._ui
        isRequested = volumeNode is not None and volumeNode == self._requestedScanNode
        ui.dixonCheckBox.visible = isStatic
        ui.dixonCheckBox.checked = ui.dixonBox.visible = isStatic and (
            isRequested or any(dixonNodes)
        )
        ui.dixonLabel.visible = not all(completePair)
        return completePair

    def _applyCheckBox(self, volumeNode: Node) -> None:
        if self._ui.dixonCheckBox.checked:
            self._requestedScanNode = volumeNode
        else:
            self._requestedScanNode = None
            DixonNodes().storeOnNode(volumeNode)

    def _storeSelection(self, volumeNode: Node) -> None:
        ui = self._ui
        dixonNodes = DixonNodes(ui.fatSelector.currentNode(), ui.waterSelector.currentNode())
        dixonNodes.storeOnNode(volumeNode)
        self._requestedScanNode = volumeNode


class _FrameControls:
    """The controls of a series: the displayed frame, the frame time, and the frame sets."""

    def __init__(self, ui: WidgetNamespace, runScanAction: ScanActionRunner) -> None:
        self._ui = ui
        self._runScanAction = runScanAction
        self._volumeNode: Node = None
        self._displayedOptions = FrameOptions()
        #: The frame time of ``_displayedOptions``, as rounded by the spin box.
        self._displayedFrameTimeS = 0.0
        self._frameCount = 0
        ui.frameTimeSpinBox.connect("valueChanged(double)", lambda _timeS: self._onFieldEdited())
        ui.rangesLineEdit.connect("editingFinished()", self._onFieldEdited)
        ui.excludeLineEdit.connect("editingFinished()", self._onFieldEdited)
        ui.frameSlider.connect(
            "valueChanged(int)", lambda frameIndex: showFrame(self._volumeNode, frameIndex)
        )

    def showOptions(self, volumeNode: Node, summary: ImageSummary) -> FrameOptions:
        """Show and return the options of ``volumeNode``, which ``summary`` describes."""
        ui = self._ui
        options = FrameOptions.fromNode(volumeNode) if volumeNode else FrameOptions()
        # Assigning to a field discards partly typed text.
        if volumeNode != self._volumeNode or options != self._displayedOptions:
            self._volumeNode, self._displayedOptions = volumeNode, options
            ui.rangesLineEdit.text = options.ranges
            ui.excludeLineEdit.text = options.exclude
            with suppressSignals(ui.frameTimeSpinBox):
                ui.frameTimeSpinBox.value = options.frameTimeS or 0
            self._displayedFrameTimeS = float(ui.frameTimeSpinBox.value)
        unsetText = _("as recorded") if summary.frameTimeS else _("unknown")
        if ui.frameTimeSpinBox.specialValueText != unsetText:
            ui.frameTimeSpinBox.specialValueText = unsetText
        ui.framesBox.visible = summary.frameCount > 1
        self._frameCount = summary.frameCount
        self.showFrameIndex()
        return options

    def showFrameIndex(self) -> None:
        """Move the slider and its label to the displayed frame."""
        isPlayable = self._frameCount > 1 and getBrowserNode(self._volumeNode) is not None
        frameIndex = getDisplayedFrameIndex(self._volumeNode) if isPlayable else 0
        slider = self._ui.frameSlider
        with suppressSignals(slider):
            slider.maximum = max(self._frameCount - 1, 0)
            slider.value = frameIndex
        setDisabledReason("" if isPlayable else _("Click Apply to play this stack."), slider)
        self._ui.frameLabel.text = _("Frame {index}:").format(index=frameIndex)

    def _onFieldEdited(self) -> None:
        options = self._readOptions()
        if self._volumeNode and options != self._displayedOptions:
            self._runScanAction(options.storeOnNode)

    def _readOptions(self) -> FrameOptions:
        ui = self._ui
        fieldTimeS = float(ui.frameTimeSpinBox.value)
        if fieldTimeS == self._displayedFrameTimeS:
            frameTimeS = self._displayedOptions.frameTimeS  # it may have more decimals
        else:
            frameTimeS = fieldTimeS or None
        return FrameOptions(
            frameTimeS, ui.rangesLineEdit.text.strip(), ui.excludeLineEdit.text.strip()
        )
