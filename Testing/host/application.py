"""The application object and its scene, and loading the module as Slicer does."""

import atexit
import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import slicer
from PyQt5 import QtCore, QtGui, QtWidgets

from . import pythonqt, sample_data, scripted, widgets
from .layout import RecordingLayoutManager

ENTRY_SCRIPT_PATH = Path(__file__).resolve().parents[2] / "UpperAirwaySeg" / "UpperAirwaySeg.py"
SLICER_VERSION = (5, 12)
#: The width and height of the scroll area around the module's panel. The height is an estimate of
#: what Slicer's title bar, menu, toolbar, logo, Data Probe and status bar leave of 900 pixels.
PANEL_SIZE_PIXELS = (520, 600)
PANEL_MARGIN_PIXELS = 4
EVENT_POLL_INTERVAL_S = 0.002

_LAUNCHER_TEMPLATE = """#!{python}
import subprocess, sys
code = subprocess.call([sys.executable, *sys.argv[1:]])
sys.exit(code if code >= 0 else "error: [python-real] exit abnormally - Report the problem.")
"""
_LOGIC_CLASS_NAMES = {
    "Colors": "vtkSlicerColorLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Sequences": "vtkSlicerSequencesLogic",
    "Plots": "vtkSlicerPlotsLogic",
}
_SLICE_VIEW_ORIENTATIONS = {"Red": "Axial", "Yellow": "Sagittal", "Green": "Coronal"}


class _ModuleFrame(QtWidgets.QWidget):
    isEntered = QtCore.pyqtProperty(bool, lambda self: False)


class FakeDicomDatabase:
    """``slicer.dicomDatabase``. ``files`` maps each SOP instance UID to a path."""

    def __init__(self):
        self.files = {}

    def fileForInstance(self, uid):
        return self.files.get(uid, "")


class Application:
    """``slicer.app``, with the module at ``entry_script_path`` loaded. Create one per process.

    Attributes
    ----------
    module
        The entry script's module.
    module_logics, slice_logics
        Slicer's real logics, by module name and by view name.
    scroll_area
        The one around the widget that ``make_widget`` returned last.
    """

    def __init__(self, entry_script_path=ENTRY_SCRIPT_PATH, version=SLICER_VERSION):
        self.majorVersion, self.minorVersion = version
        self._qt_application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self._qt_application.setFont(QtGui.QFont("DejaVu Sans", 9))
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.scroll_area = None
        slicer.app = self
        slicer.dicomDatabase = FakeDicomDatabase()
        self._create_scene()
        self._create_module_logics()
        self._create_slice_logics()
        self._create_layout_manager()
        self._create_launcher()
        sys.modules["qt"] = pythonqt.make_qt_module()
        sys.modules["slicer.ScriptedLoadableModule"] = scripted
        sys.modules["SampleData"] = sample_data
        slicer.qMRMLSegmentEditorWidget = pythonqt.ClassProxy(widgets.qMRMLSegmentEditorWidget)
        for widget_class in widgets.CUSTOM_WIDGET_CLASSES:  # uic imports each as a module
            sys.modules[widget_class.__name__] = widgets
        spec = importlib.util.spec_from_file_location("UpperAirwaySeg", entry_script_path)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.get_module_metadata()
        # Python destroys the logics in no fixed order, which crashes if a view still shows a scan.
        atexit.register(self.close_scene)

    def connect(self, signature, slot):
        assert signature == "startupCompleted()"
        slot()

    def processEvents(self):
        self._qt_application.processEvents()

    def layoutManager(self):
        return self.layout_manager

    def applicationLogic(self):
        return self._application_logic

    def make_widget(self):
        """Set up and show the module's widget, in a scroll area as Slicer does."""
        frame = _ModuleFrame()
        QtWidgets.QVBoxLayout(frame).setContentsMargins(*[PANEL_MARGIN_PIXELS] * 4)
        widget = self.module.UpperAirwaySegWidget(pythonqt.wrap(frame))
        widget.setup()
        self.scroll_area = QtWidgets.QScrollArea()
        self.scroll_area.setFrameShape(QtWidgets.QFrame.NoFrame)
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setWidget(frame)
        self.scroll_area.resize(*PANEL_SIZE_PIXELS)
        self.scroll_area.show()
        slicer.util.getModuleWidget = {"UpperAirwaySeg": widget}.__getitem__
        slicer.util.selectModule = lambda name: slicer.util.getModuleWidget(name).enter()
        return widget

    def get_module_metadata(self):
        """Instantiate the module class, and return the object on which it sets its attributes."""
        metadata = SimpleNamespace()
        self.module.UpperAirwaySeg(metadata)
        return metadata

    def close_scene(self):
        slicer.mrmlScene.Clear(0)
        for logic in self.slice_logics.values():
            logic.GetSliceNode().SetMappedInLayout(True)
        self.layout_manager.clear_records()

    def wait_until(self, condition, timeout_s=180):
        """Run the event loop until ``condition()``, and raise any exception of a slot."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            self.processEvents()
            if pythonqt.slot_errors:
                raise pythonqt.slot_errors.pop()
            if condition():
                return
            assert time.monotonic() < deadline_s, f"condition is false after {timeout_s} s"
            time.sleep(EVENT_POLL_INTERVAL_S)

    def process_events(self, duration_s=0.1):
        """Run the event loop for ``duration_s``, which by default outlasts the panel's debounce."""
        end_s = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() > end_s)

    def _create_scene(self):
        scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        cache_manager, io_manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache_manager.SetRemoteCacheDirectory(f"{self._temporary_directory.name}/cache")
        io_manager.SetCacheManager(cache_manager)
        scene.SetCacheManager(cache_manager)
        scene.SetDataIOManager(io_manager)
        self._application_logic = slicer.vtkSlicerApplicationLogic()
        self._application_logic.SetMRMLScene(scene)
        self._application_logic.SetTemporaryPath(self._temporary_directory.name)

    def _create_module_logics(self):
        self.module_logics = {}
        slicer.modules = SimpleNamespace()
        for name, class_name in _LOGIC_CLASS_NAMES.items():
            logic = self.module_logics[name] = getattr(slicer, class_name)()
            setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
            logic.SetMRMLApplicationLogic(self._application_logic)
            self._application_logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(slicer.mrmlScene)
        self._application_logic.SetColorLogic(self.module_logics["Colors"])
        # The wheel lacks the file of the default colours, about which each label map would warn.
        color_node = slicer.vtkMRMLColorTableNode()
        color_node.SetTypeToLabels()
        color_node.SetSingletonTag("FileGenericColors.txt")
        color_node.SetSaveWithScene(False)
        slicer.mrmlScene.AddNode(color_node)

    def _create_slice_logics(self):
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(slicer.mrmlScene)
        self.slice_logics = {}
        for name, orientation in _SLICE_VIEW_ORIENTATIONS.items():
            logic = self.slice_logics[name] = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(self._application_logic)
            logic.SetMRMLScene(slicer.mrmlScene)
            slice_node = logic.AddSliceNode(name)
            slice_node.SetDefaultOrientation(orientation)
            slice_node.SetOrientation(orientation)
            slice_node.SetMappedInLayout(True)

    def _create_layout_manager(self):
        manager = self.layout_manager = RecordingLayoutManager(self.slice_logics.values())
        self._application_logic.SetSliceLogics(manager.mrmlSliceLogics())
        slicer.modules.sequences.showSequenceBrowser = manager.record_toolbar_browser
        plots_logic = SimpleNamespace(ShowChartInLayout=manager.record_chart)
        slicer.modules.plots.logic = lambda: plots_logic

    def _create_launcher(self):
        """Like the real PythonSlicer, it runs Python as a child and reports if that crashes."""
        launcher_path = Path(self._temporary_directory.name, "PythonSlicer")
        launcher_path.write_text(_LAUNCHER_TEMPLATE.format(python=sys.executable))
        launcher_path.chmod(0o700)
        os.environ["PATH"] = f"{launcher_path.parent}{os.pathsep}{os.environ['PATH']}"
