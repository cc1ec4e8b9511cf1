"""The extension runs as it is installed, and before its Python packages are."""

import ast
import os
import re
import shutil
import subprocess
import sys

from support.paths import REPOSITORY_ROOT
from UpperAirwaySegLib.slicer_ui.dependencies import DEPENDENCIES

RELEASED_SCENE_PATH = REPOSITORY_ROOT / "Testing" / "compatibility" / "format_1" / "scene.mrb"

# The editable install would otherwise supply files that the extension lacks.
SCRIPT_PREFIX = f"""
import sys
sys.path = [path for path in sys.path if path != {str(REPOSITORY_ROOT)!r}]
"""
INSTALLED_LAYOUT_SCRIPT = """
module_directory = sys.argv[1]
sys.path.append(module_directory)  # as in Slicer, child processes do not inherit it
from host.application import Application
app = Application(f"{module_directory}/UpperAirwaySeg.py")
assert not app.get_module_metadata().icon.pixmap(32).isNull()
from host.panel_driver import PanelDriver
panel = PanelDriver(app)
app.module.UpperAirwaySegTest().runTest()
import slicer
for stem in ("Volume", "Segmentation", "Markups", "Table", "PlotChart"):
    assert not slicer.util.getNodesByClass(f"vtkMRML{stem}Node"), stem
assert "torch" not in sys.modules
panel.widget.cleanup()
print(sys.modules["UpperAirwaySegLib"].__file__)
"""
CHECKOUT_SCRIPT = """
from host.application import Application
Application()
print(sys.modules["UpperAirwaySegLib.resources"].RESOURCES_DIRECTORY)
"""
OLD_SLICER_SCRIPT = """
from PyQt5 import QtWidgets
from host.application import Application
app = Application(version=(5, 10))
widget = app.make_widget()
widget.enter()
[label] = app.scroll_area.findChildren(QtWidgets.QLabel)
try:
    widget.logic.process(None)
except RuntimeError as error:
    assert str(error) == label.text()
    print(error)
widget.exit()
widget.cleanup()
assert "UpperAirwaySegLib" not in sys.modules
"""
BLOCKED_PACKAGES_SCRIPT = """
scene_path, *blocked_names = sys.argv[1:]
sys.modules.update(dict.fromkeys(blocked_names))  # importing them now raises ModuleNotFoundError
import slicer
from host.application import Application
app = Application()
from host.panel_driver import PanelDriver
from UpperAirwaySegLib.slicer_ui.dependencies import findMissingDependencies
from UpperAirwaySegLib.slicer_ui.scene.results import findAllResults
assert len(findMissingDependencies()) == len(blocked_names)
panel = PanelDriver(app)
assert slicer.mrmlScene.ReadFromMRB(scene_path, False)
panel.wait_until_idle()
for nodes in findAllResults():
    panel.select_scan(nodes.volumeNode)
    assert panel.ui.resultsSection.visible and panel.table and not panel.status, panel.status
    panel.ui.inferiorHeight.value += 1
    panel.wait_until_idle()
    assert not panel.ui.outOfDateBox.visible and not panel.status, panel.status
    print(nodes.mode)
panel.widget.cleanup()
"""


def read_installed_paths(directory):
    """Return the files that the ``CMakeLists.txt`` in ``directory`` installs, relative to it."""
    cmake_text = (directory / "CMakeLists.txt").read_text()
    [arguments] = re.findall(r"slicerMacroBuildScriptedModule\((.*?)\)", cmake_text, re.DOTALL)
    return {word for word in arguments.split() if "." in word}


def run_script(script, working_directory, *arguments):
    """Run ``script`` in a new interpreter that can import the test host, and return its output."""
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT_PREFIX + script, *arguments],
        cwd=working_directory,
        env={**os.environ, "PYTHONPATH": str(REPOSITORY_ROOT / "Testing")},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_self_test_passes_in_installed_layout_without_importing_torch(tmp_path):
    module_directory = tmp_path / "lib" / "Slicer-5.12" / "qt-scripted-modules"
    for source_directory in (REPOSITORY_ROOT, REPOSITORY_ROOT / "UpperAirwaySeg"):
        for path in read_installed_paths(source_directory):
            (module_directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source_directory / path, module_directory / path)
    assert str(module_directory) in run_script(INSTALLED_LAYOUT_SCRIPT, tmp_path, module_directory)


def test_module_finds_its_library_in_checkout(tmp_path):
    assert run_script(CHECKOUT_SCRIPT, tmp_path).strip() == str(REPOSITORY_ROOT / "Resources")


def test_earlier_slicer_gets_one_message_and_imports_no_library(tmp_path):
    entry_script = (REPOSITORY_ROOT / "UpperAirwaySeg" / "UpperAirwaySeg.py").read_text()
    ast.parse(entry_script, feature_version=(3, 9))  # the Python of Slicer 5.0 to 5.8
    output = run_script(OLD_SLICER_SCRIPT, tmp_path)
    assert "needs Slicer 5.12 or later, and this is Slicer 5.10" in output


def test_panel_shows_stored_results_without_any_installable_package(tmp_path):
    module_names = [dependency.moduleName for dependency in DEPENDENCIES]
    output = run_script(BLOCKED_PACKAGES_SCRIPT, tmp_path, RELEASED_SCENE_PATH, *module_names)
    assert output.split() == ["static", "sagittal-cine"]
