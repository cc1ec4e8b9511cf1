"""The panel's settings, which are stored in the parameter node to be saved with the scene."""

from collections.abc import Callable

from ...core.enums import Device, PlaneOrientation
from ..scene.nodes import Node
from ..scene.options import MeasurementInputs
from .widgets import WidgetNamespace

#: In the order of the combo boxes' items.
DEVICE_CHOICES = (Device.AUTO, Device.CPU, Device.CUDA, Device.MPS)
PLANE_CHOICES = (PlaneOrientation.ANATOMICAL, PlaneOrientation.SCANNER)

_DEVICE_KEY = "Device"
_MODEL_KEY = "Model"
_PLANES_KEY = "Planes"
#: Its value is empty if the threshold is unset.
_FAT_THRESHOLD_KEY = "FatThreshold"
_SCAN_ROLE = "Scan"


class PanelSettings:
    """Binds the Advanced widgets and the scan selector in ``ui`` to ``getParameterNode()``."""

    def __init__(self, ui: WidgetNamespace, getParameterNode: Callable[[], Node]) -> None:
        self._ui = ui
        self._getParameterNode = getParameterNode
        self._isLoading = False
        ui.deviceComboBox.connect("currentIndexChanged(int)", self._storeSettings)
        ui.planesComboBox.connect("currentIndexChanged(int)", self._storeSettings)
        ui.modelPathLineEdit.connect("currentPathChanged(QString)", self._storeSettings)
        ui.fatThresholdSpinBox.connect("valueChanged(double)", self._onFatThresholdChanged)

    @property
    def device(self) -> Device:
        """The hardware that runs the networks."""
        return DEVICE_CHOICES[int(self._ui.deviceComboBox.currentIndex)]

    @property
    def planes(self) -> PlaneOrientation:
        """The orientation of the planes that the next Propose or Apply gives a static scan."""
        return PLANE_CHOICES[int(self._ui.planesComboBox.currentIndex)]

    @property
    def modelPath(self) -> str | None:
        """The model directory, or None for the shipped models."""
        return str(self._ui.modelPathLineEdit.currentPath).strip() or None

    @property
    def fatThreshold(self) -> float | None:
        """The tongue-fat threshold. None is the spin box's negative minimum, "default"."""
        value = float(self._ui.fatThresholdSpinBox.value)
        return None if value < 0 else value

    @fatThreshold.setter
    def fatThreshold(self, threshold: float | None) -> None:
        spinBox = self._ui.fatThresholdSpinBox
        spinBox.value = spinBox.minimum if threshold is None else threshold

    def getMeasurementInputs(self, volumeNode: Node) -> MeasurementInputs:
        """Return what the panel currently specifies for measuring ``volumeNode``."""
        return MeasurementInputs.fromScanNode(volumeNode, self.fatThreshold)

    def storeSelectedScan(self, volumeNode: Node) -> None:
        """Store ``volumeNode``, which may be None, as the scan that ``loadFromScene`` selects."""
        nodeId = volumeNode.GetID() if volumeNode else None
        self._getParameterNode().SetNodeReferenceID(_SCAN_ROLE, nodeId)

    def loadFromScene(self) -> None:
        """Show the stored settings, or the defaults."""
        node, ui = self._getParameterNode(), self._ui
        device = Device(node.GetParameter(_DEVICE_KEY) or Device.AUTO)
        planes = PlaneOrientation(node.GetParameter(_PLANES_KEY) or PlaneOrientation.ANATOMICAL)
        thresholdText = node.GetParameter(_FAT_THRESHOLD_KEY)
        self._isLoading = True
        try:
            ui.deviceComboBox.currentIndex = DEVICE_CHOICES.index(device)
            ui.planesComboBox.currentIndex = PLANE_CHOICES.index(planes)
            ui.modelPathLineEdit.currentPath = node.GetParameter(_MODEL_KEY)
            self.fatThreshold = float(thresholdText) if thresholdText else None
        finally:
            self._isLoading = False
        if volumeNode := node.GetNodeReference(_SCAN_ROLE):
            ui.scanSelector.setCurrentNode(volumeNode)

    def _onFatThresholdChanged(self, value: float) -> None:
        if self._ui.fatThresholdSpinBox.minimum < value < 0:
            self.fatThreshold = None  # only the minimum is displayed as "default"
        self._storeSettings(value)

    def _storeSettings(self, _value: object) -> None:
        if self._isLoading:
            return
        node, threshold = self._getParameterNode(), self.fatThreshold
        node.SetParameter(_DEVICE_KEY, self.device.value)
        node.SetParameter(_PLANES_KEY, self.planes.value)
        node.SetParameter(_MODEL_KEY, self.modelPath or "")
        node.SetParameter(_FAT_THRESHOLD_KEY, "" if threshold is None else str(threshold))
