"""The nodes of a comparison of two visits: a table, a chart, and two aligned airway surfaces.

They belong to the earlier visit's scan. Neither scan nor segmentation is moved.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import slicer
from PIL import ImageColor
from slicer.i18n import tr as _

from ...comparison.alignment import SkullAlignment, compute_depths_mm
from ...comparison.api import Comparison, check_equal_modes, compare
from ...comparison.changes import CHANGE_HEADINGS, VISIT_TITLES, Change
from ...core.anatomy import PHARYNX_LUMEN
from ...core.geometry import transform_points
from ...core.types import Array
from ...errors import InputError
from ...pipeline.results import Result
from ...visualization.colors import BLUE, ORANGE
from ...visualization.mesh import extract_surface
from ..dependencies import PIP_DEPENDENCIES, checkDependencies
from .charts import (
    addProfileChart,
    fillNumericTable,
    fillTextTable,
    removeChart,
    showChart,
    updateProfileChart,
)
from .meshes import createSurfaceData
from .nodes import Node, addNewNodeForScan, getWorldMatrix, removeNode
from .result_nodes import ResultNodes
from .steps import Steps, runInThread, runToCompletion

SURFACE_OPACITY = 0.6

_VISIT_COLORS = [
    [channel / 255 for channel in ImageColor.getrgb(color)] for color in (BLUE, ORANGE)
]
# The table of changes refers to both results, and to the comparison's other nodes.
_VISIT_ROLES = ("UpperAirwaySegBefore", "UpperAirwaySegAfter")
_PARTS_ROLE = "UpperAirwaySegComparisonParts"

#: A surface's vertices (n, 3) in world coordinates, and its triangles (m, 3).
type _Mesh = tuple[Array, Array]


@dataclass(frozen=True)
class ComparisonNodes:
    """A comparison in the scene. It does not follow later edits: compare again.

    Attributes
    ----------
    tableNode
        The changes, as text.
    """

    comparison: Comparison
    tableNode: Node

    @property
    def changes(self) -> list[Change]:
        """The rows of ``changes.csv``."""
        return self.comparison.changes

    @property
    def chartNode(self) -> Node:
        """Both axial area profiles, or None if there are none."""
        return next(iter(self._findParts("vtkMRMLPlotChartNode")), None)

    @property
    def modelNodes(self) -> list[Node]:
        """Both pharynxes, on the earlier scan's skull. It is empty if they cannot be aligned."""
        return self._findParts("vtkMRMLModelNode")

    @property
    def transformNode(self) -> Node:
        """From the later scan's world coordinates to the earlier one's; None without alignment."""
        return next(iter(self._findParts("vtkMRMLLinearTransformNode")), None)

    def showPlot(self) -> None:
        """Show ``chartNode``, if it exists and Slicer has a main window."""
        if self.chartNode:
            showChart(self.chartNode, needs3DView=True)

    def save(self, folder: str | Path, *, title: str | None = None) -> None:
        """Write ``changes.csv`` and ``comparison.html`` to ``folder``, as ``Comparison.save``."""
        checkDependencies(PIP_DEPENDENCIES)
        self.comparison.save(folder, title=title)

    def remove(self) -> None:
        """Remove the comparison's nodes. Both results stay."""
        _removeComparison(self.tableNode)

    def _findParts(self, className: str) -> list[Node]:
        return [node for node in _getParts(self.tableNode) if node.IsA(className)]


def compareNodes(beforeNodes: ResultNodes, afterNodes: ResultNodes) -> ComparisonNodes:
    """Run ``compareInSteps`` for ``beforeNodes`` and ``afterNodes`` without interruption."""
    return runToCompletion(compareInSteps(beforeNodes, afterNodes))


def compareInSteps(beforeNodes: ResultNodes, afterNodes: ResultNodes) -> Steps[ComparisonNodes]:
    """Measure two results with their edits, and add the nodes of their comparison.

    They replace those of an earlier comparison of the same results.

    Raises
    ------
    InputError
        If an argument is not a result, both are the same one, or their modes differ.
    """
    for name, nodes in (("beforeNodes", beforeNodes), ("afterNodes", afterNodes)):
        if not isinstance(nodes, ResultNodes):
            raise InputError(
                f"{name} is of type {type(nodes).__name__}. Provide the nodes that process returns."
            )
    if beforeNodes == afterNodes:
        raise InputError(_("Both visits are the same result. Choose the result of another scan."))
    check_equal_modes(beforeNodes.mode, afterNodes.mode)
    before = yield from beforeNodes.measureInSteps()
    after = yield from afterNodes.measureInSteps()
    comparison = compare(before, after)
    meshes = yield from runInThread(lambda: _extractMeshes(comparison), _("Comparing"))

    visitNodes = [beforeNodes.node, afterNodes.node]
    for node in slicer.util.getNodesByClass("vtkMRMLTableNode"):
        if [node.GetNodeReference(role) for role in _VISIT_ROLES] == visitNodes:
            _removeComparison(node)
    volumeNode = beforeNodes.volumeNode
    tableNode = addNewNodeForScan(volumeNode, "vtkMRMLTableNode", "changes")
    for role, node in zip(_VISIT_ROLES, visitNodes, strict=True):
        tableNode.SetNodeReferenceID(role, node.GetID())
    rows = [change.cells for change in comparison.get_displayed_changes()]
    columns = {title: [row[index] for row in rows] for index, title in enumerate(CHANGE_HEADINGS)}
    fillTextTable(tableNode, columns)
    if comparison.alignment and isinstance(before, Result) and isinstance(after, Result):
        parts = _addProfileNodes(volumeNode, (before, after), comparison.alignment)
        if meshes:
            parts += _addSurfaceNodes(volumeNode, meshes, comparison.alignment)
        for node in parts:
            tableNode.AddNodeReferenceID(_PARTS_ROLE, node.GetID())
    return ComparisonNodes(comparison, tableNode)


def _extractMeshes(comparison: Comparison) -> list[_Mesh]:
    """Return both pharynxes on the earlier skull, or nothing unless both exist and are aligned."""
    alignment = comparison.alignment
    if alignment is None or not alignment.is_on_skull:
        return []
    meshes = []
    affines = (np.eye(4), alignment.after_to_before)
    for result, affine in zip((comparison.before, comparison.after), affines, strict=True):
        if isinstance(result, Result) and (mask := result.segmentation.get_union(PHARYNX_LUMEN)):
            pointsRas, triangles = extract_surface(mask, result.segmentation.grid)
            meshes.append((transform_points(affine, pointsRas), triangles))
    return meshes if len(meshes) == len(affines) else []


def _addProfileNodes(
    volumeNode: Node, results: tuple[Result, Result], alignment: SkullAlignment
) -> list[Node]:
    """Add and return a chart of both axial profiles, and its tables."""
    entriesByVisit = [
        profile["axial"] if (profile := result.measurements["profile"]) else []
        for result in results
    ]
    if not all(entriesByVisit):
        return []
    tableNodes = []
    for title, entries, affine in zip(VISIT_TITLES, entriesByVisit, alignment.affines, strict=True):
        rows = [
            {"distance_mm": depthMm, "area_mm2": entry["area_mm2"]}
            for entry, depthMm in zip(entries, compute_depths_mm(entries, affine), strict=True)
        ]
        tableNode = addNewNodeForScan(volumeNode, "vtkMRMLTableNode", f"profile {title.lower()}")
        fillNumericTable(tableNode, rows, rows[0])
        tableNodes.append(tableNode)
    chartNode = addProfileChart(volumeNode, VISIT_TITLES)
    chartNode.SetTitle(_("Axial cross-sectional area at both visits"))
    chartNode.SetXAxisTitle(alignment.depth_title)
    for index, color in enumerate(_VISIT_COLORS):
        chartNode.GetNthPlotSeriesNode(index).SetColor(color)
    maxAreaMm2 = max(entry["area_mm2"] for entries in entriesByVisit for entry in entries)
    updateProfileChart(chartNode, tableNodes, maxAreaMm2)
    return [chartNode, *tableNodes]


def _addSurfaceNodes(
    volumeNode: Node, meshes: list[_Mesh], alignment: SkullAlignment
) -> list[Node]:
    """Add and return a model for each of ``meshes``, and the transform that aligns the visits."""
    nodes = []
    for title, color, mesh in zip(VISIT_TITLES, _VISIT_COLORS, meshes, strict=True):
        modelNode = addNewNodeForScan(volumeNode, "vtkMRMLModelNode", f"pharynx {title.lower()}")
        modelNode.SetAndObservePolyData(createSurfaceData(*mesh, getWorldMatrix(modelNode)))
        displayNode = modelNode.GetDisplayNode()
        displayNode.SetColor(color)
        displayNode.SetOpacity(SURFACE_OPACITY)
        displayNode.SetVisibility2D(True)
        nodes.append(modelNode)
    transformNode = addNewNodeForScan(volumeNode, "vtkMRMLLinearTransformNode", "from later visit")
    transformNode.SetAndObserveTransformNodeID(None)  # the matrix is between world coordinates
    slicer.util.updateTransformMatrixFromArray(transformNode, alignment.after_to_before)
    return [*nodes, transformNode]


def _getParts(tableNode: Node) -> list[Node]:
    count = tableNode.GetNumberOfNodeReferences(_PARTS_ROLE)
    nodes = (tableNode.GetNthNodeReference(_PARTS_ROLE, index) for index in range(count))
    return [node for node in nodes if node]


def _removeComparison(tableNode: Node) -> None:
    for node in [*_getParts(tableNode), tableNode]:
        if node.IsA("vtkMRMLPlotChartNode"):
            removeChart(node)
        else:
            removeNode(node)
