import subprocess
import sys
import tomllib
from dataclasses import replace

from support.paths import REPOSITORY_ROOT
from UpperAirwaySegLib.slicer_ui.dependencies import (
    DEPENDENCIES,
    TORCH_DEPENDENCY,
    Dependency,
    findMissingDependencies,
)

BUNDLED_PACKAGES = {"highdicom", "numpy", "pillow", "pydicom", "scipy", "simpleitk", "vtk"}
#: Only training uses these, and Slicer does not train.
TRAINING_PACKAGES = {"matplotlib"}
IMPORT_SCRIPT = """
import importlib, pkgutil, sys
sys.path.append(sys.argv[1])
import host
from UpperAirwaySegLib.slicer_ui import dependencies, scene
for module in pkgutil.iter_modules(scene.__path__, scene.__name__ + "."):
    importlib.import_module(module.name)
assert dependencies.findMissingDependencies() == []
print(*sys.modules)
"""


def test_dependencies_are_project_requirements_that_slicer_lacks():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    requirements = {requirement.lower() for requirement in project["dependencies"]}
    omitted_names = BUNDLED_PACKAGES | TRAINING_PACKAGES
    expected = {text for text in requirements if text.partition(">")[0] not in omitted_names}
    assert {dependency.requirement.lower() for dependency in DEPENDENCIES} == expected


def test_absent_and_outdated_packages_are_missing():
    absent = Dependency("absent-package", "absent_package", "1.0")
    outdated = replace(TORCH_DEPENDENCY, minVersion="999")
    assert findMissingDependencies([absent, TORCH_DEPENDENCY, outdated]) == [absent, outdated]


def test_importing_scene_and_finding_dependencies_loads_none_of_them():
    command = [sys.executable, "-c", IMPORT_SCRIPT, REPOSITORY_ROOT / "Testing"]
    module_names = subprocess.check_output(command, text=True).split()
    forbidden_names = {"qt", *(dependency.moduleName for dependency in DEPENDENCIES)}
    assert not forbidden_names.intersection(module_names)
