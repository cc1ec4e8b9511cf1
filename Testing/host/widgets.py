"""Fakes of the CTK and MRML widgets in the panel. Their public members are the real ones'."""

import slicer
import vtk
from PyQt5 import QtCore, QtWidgets, sip
from vtkmodules.util.numpy_support import vtk_to_numpy

HEADER_HEIGHT_PIXELS = 24
MAX_WIDGET_SIZE_PIXELS = 2**24 - 1


class qMRMLWidget(QtWidgets.QWidget):
    pass


class ctkCollapsibleButton(QtWidgets.QWidget):
    """A header above its layout. Collapsing it clips the content, and hides no child."""

    def __init__(self, parent):
        super().__init__(parent)
        self._text, self._is_collapsed = "", False
        self.setContentsMargins(0, HEADER_HEIGHT_PIXELS, 0, 0)

    def setText(self, text):
        self._text = text
        self.update()

    def setCollapsed(self, is_collapsed):
        self._is_collapsed = is_collapsed
        self.setMaximumHeight(HEADER_HEIGHT_PIXELS if is_collapsed else MAX_WIDGET_SIZE_PIXELS)

    text = QtCore.pyqtProperty(str, lambda self: self._text, setText)
    collapsed = QtCore.pyqtProperty(bool, lambda self: self._is_collapsed, setCollapsed)

    def paintEvent(self, _event):
        painter, option = QtWidgets.QStylePainter(self), QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect.setHeight(HEADER_HEIGHT_PIXELS)
        painter.drawControl(QtWidgets.QStyle.CE_PushButtonBevel, option)
        arrow = "\u25b8" if self._is_collapsed else "\u25be"
        painter.drawText(option.rect, QtCore.Qt.AlignVCenter, f"  {arrow}  {self._text}")


class qMRMLSegmentEditorWidget(QtWidgets.QWidget):
    """A list of segments around Slicer's real editor logic, with which a test paints."""

    def __init__(self):
        super().__init__()
        self.logic = slicer.vtkSlicerSegmentEditorLogic()
        self.effect_name, self.has_shortcuts = "", False
        self._segment_list = QtWidgets.QListWidget()
        self._segment_list.setToolTip("The segments")
        layout = QtWidgets.QVBoxLayout(self)
        layout.addWidget(QtWidgets.QLabel("(Slicer's Segment Editor: its effects and segments)"))
        layout.addWidget(self._segment_list)

    def setMRMLScene(self, scene):
        self.logic.SetMRMLScene(scene)

    def setMRMLSegmentEditorNode(self, node):
        self.logic.SetSegmentEditorNode(node)

    def setSegmentationNode(self, node):
        assert self.logic.GetSegmentEditorNode(), "the real one needs its parameter node first"
        self.logic.SetSegmentationNode(node)
        self._segment_list.clear()
        if node is not None:
            segments = node.GetSegmentation()
            names = [segments.GetSegment(key).GetName() for key in segments.GetSegmentIDs()]
            self._segment_list.addItems(names)

    def setSourceVolumeNode(self, node):
        assert self.logic.GetSegmentationNode(), "the real one needs its segmentation first"
        self.logic.SetSourceVolumeNode(node)

    def paint_voxels(self, segment_id, voxels, erase):
        """Do what the Paint or Erase effect does when the mouse is released."""
        logic = self.logic
        logic.SetCurrentSegmentID(segment_id)
        logic.ResetModifierLabelmapToDefault()
        labelmap = logic.GetModifierLabelmap()
        vtk_to_numpy(labelmap.GetPointData().GetScalars())[:] = voxels.ravel()
        labelmap.Modified()
        mode = logic.ModificationModeRemove if erase else logic.ModificationModeAdd
        logic.ModifySegmentByLabelmap(
            logic.GetSegmentationNode(), segment_id, labelmap, mode, False, False
        )

    def setActiveEffect(self, effect):
        assert effect is None
        self.effect_name = ""

    def setActiveEffectByName(self, name):
        self.effect_name = name

    def installKeyboardShortcuts(self):
        self.has_shortcuts = True

    def uninstallKeyboardShortcuts(self):
        self.has_shortcuts = False

    def removeViewObservations(self):
        """The real one stops passing the views' events to its effects."""

    def setMaximumNumberOfUndoStates(self, state_count):
        self.logic.SetMaximumNumberOfUndoStates(state_count)

    def _assert_hidden(self, is_visible):
        assert not is_visible

    setSegmentationNodeSelectorVisible = setSourceVolumeNodeSelectorVisible = _assert_hidden
    setSwitchToSegmentationsButtonVisible = setSpecifyGeometryButtonVisible = _assert_hidden


class ctkPathLineEdit(QtWidgets.QLineEdit):
    Dirs = 1
    currentPathChanged = QtCore.pyqtSignal(str)
    currentPath = QtCore.pyqtProperty(str, lambda self: self.text(), QtWidgets.QLineEdit.setText)

    def __init__(self, parent):
        super().__init__(parent)
        self.textChanged.connect(self.currentPathChanged)

    def setFilters(self, filters):
        assert filters == self.Dirs

    def setShowHistoryButton(self, is_shown):
        assert not is_shown


class qMRMLNodeComboBox(QtWidgets.QComboBox):
    """Lists the scene's nodes of exactly the given classes and, like the real one, selects one.

    It selects the first node. With a None item it starts on that item instead, and moves to the
    last node when the selected one is deleted.
    """

    CXX_SIGNATURES = ("currentNodeChanged(vtkMRMLNode*)", "nodeActivated(vtkMRMLNode*)")
    currentNodeChanged = QtCore.pyqtSignal(object)
    nodeActivated = QtCore.pyqtSignal(object)

    def __init__(self, parent):
        super().__init__(parent)
        self._scene = None
        self._class_names = ()
        self._has_none_item = False
        self._nodes = []
        self._current_node = None
        self._observer_tags = []
        self.activated.connect(self._activate_item)

    def setNodeTypes(self, class_names):
        self._class_names = class_names

    def setNoneEnabled(self, is_enabled):
        self._has_none_item = is_enabled

    def _assert_disabled(self, is_enabled):
        assert not is_enabled

    setShowChildNodeTypes = setAddEnabled = setRemoveEnabled = _assert_disabled

    def setMRMLScene(self, scene):
        self._remove_observers()
        self._scene = scene
        if scene is not None:
            events = (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent)
            self._observer_tags = [scene.AddObserver(event, self._update_items) for event in events]
            self._observer_tags.append(scene.AddObserver(scene.EndImportEvent, self._reset_items))
            self._update_items(scene, vtk.vtkCommand.NoEvent)

    def currentNode(self):
        return self._current_node

    def setCurrentNode(self, node):
        """The real one sends Enter to its list, which activates any node but not None."""
        is_changed = node is not self._current_node
        self._select_node(node)
        if is_changed and node is not None:
            self.nodeActivated.emit(node)

    def _activate_item(self, index):
        node = self._nodes[index]
        self._select_node(node)
        self.nodeActivated.emit(node)

    def _remove_observers(self):
        while self._observer_tags:
            self._scene.RemoveObserver(self._observer_tags.pop())

    def _reset_items(self, scene, event):
        if not sip.isdeleted(self):
            self._select_node(None)
        self._update_items(scene, event)

    def _update_items(self, scene, _event):
        if sip.isdeleted(self):  # the real one's destructor removes its observers
            self._remove_observers()
            return
        nodes = [node for node in scene.GetNodes() if node.GetClassName() in self._class_names]
        self._nodes = [None, *nodes] if self._has_none_item else nodes
        self.clear()
        self.addItems([node.GetName() if node else "None" for node in self._nodes])
        if self._current_node in self._nodes:
            self._select_node(self._current_node)
        elif self._has_none_item:
            self._select_node(self._nodes[-1])
        else:
            self._select_node(nodes[0] if nodes else None)

    def _select_node(self, node):
        self.setCurrentIndex(self._nodes.index(node) if node in self._nodes else -1)
        if node is not self._current_node:
            self._current_node = node
            self.currentNodeChanged.emit(node)


CUSTOM_WIDGET_CLASSES = (qMRMLWidget, ctkCollapsibleButton, ctkPathLineEdit, qMRMLNodeComboBox)
