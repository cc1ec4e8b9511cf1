"""The rules of docs/architecture.md. Imports inside functions count too."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from support.paths import LIBRARY_DIRECTORY

PACKAGE_NAME = LIBRARY_DIRECTORY.name
#: Lowest first. A layer may import only itself and the layers before it.
LAYERS = (
    "version",
    "errors",
    "resources",
    "startup",
    "core",
    "io",
    "networks",
    "inference",
    "baselines",
    "measurement",
    "visualization",
    "report",
    "export",
    "pipeline",
    "comparison",
    "datasets",
    "batch",
    "evaluation",
    "training",
    "slicer_ui",
    "cli",
    "__main__",
    "__init__",
)
#: The packages that may import each of these libraries.
ALLOWED_IMPORTERS = {
    "slicer": ("slicer_ui",),
    "qt": ("slicer_ui.panel",),
    "ctk": ("slicer_ui.panel",),
    "torch": ("networks", "inference", "baselines", "training"),
}


def find_imported_names(path):
    """Return the absolute dotted name of everything that a source file imports."""
    package = ".".join(path.relative_to(LIBRARY_DIRECTORY.parent).parent.parts)
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names.update(f"{module}.{alias.name}" for alias in node.names)
    return names


@pytest.fixture(scope="module")
def imports_by_module():
    """By each module's name within the package, such as ``core.image``."""
    imports = {}
    for path in LIBRARY_DIRECTORY.rglob("*.py"):
        name = ".".join(path.relative_to(LIBRARY_DIRECTORY).with_suffix("").parts)
        imports[name.removesuffix(".__init__")] = find_imported_names(path)
    return imports


@pytest.fixture(scope="module")
def dependency_graph(imports_by_module):
    """The modules of the library that each of its modules imports."""
    graph = {module: set() for module in imports_by_module}
    for module, names in imports_by_module.items():
        for name in names:
            library, _, target = name.partition(".")
            if library == PACKAGE_NAME:
                graph[module].add(target if target in graph else target.rpartition(".")[0])
    return graph


def test_every_top_level_name_is_a_layer(dependency_graph):
    assert {module.partition(".")[0] for module in dependency_graph} == set(LAYERS)


def test_no_module_imports_a_higher_layer(dependency_graph):
    def get_layer_index(module):
        return LAYERS.index(module.partition(".")[0])

    violations = [
        (module, dependency)
        for module, dependencies in dependency_graph.items()
        for dependency in dependencies
        if get_layer_index(dependency) > get_layer_index(module)
    ]
    assert violations == []


def test_there_is_no_import_cycle(dependency_graph):
    # static_order raises CycleError, which lists the cycle.
    assert set(TopologicalSorter(dependency_graph).static_order()) == set(dependency_graph)


@pytest.mark.parametrize("library", ALLOWED_IMPORTERS)
def test_slicer_qt_and_torch_stay_in_their_packages(imports_by_module, library):
    importers = [
        module
        for module, names in imports_by_module.items()
        if any(name.partition(".")[0] == library for name in names)
    ]
    assert [name for name in importers if not name.startswith(ALLOWED_IMPORTERS[library])] == []


def test_the_pipeline_and_batch_import_no_library_that_slicer_lacks():
    script = (
        "import sys, UpperAirwaySegLib.pipeline.api, UpperAirwaySegLib.batch; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"filelock", "jinja2", "matplotlib", "nibabel", "nrrd", "torch", "tqdm"}
