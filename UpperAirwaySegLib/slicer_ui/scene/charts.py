"""Measurements as table nodes, and the charts that plot them.

A static result has a chart of its area profile. A series has charts of its curves over time,
and a map of its calibre.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

import numpy as np
import slicer
import vtk
from PIL import ImageColor
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import numpy_to_vtk

from ...core.anatomy import STRUCTURES, format_title
from ...measurement.dynamic_schema import DynamicMeasurements, get_caliber_keys
from ...measurement.dynamic_tables import get_curve_title
from ...measurement.quality import Quality
from ...measurement.rows import Row, get_unit
from ...visualization.caliber_map import CLASS_COLORS, ClassifiedMap, compute_frame_edges
from .nodes import Node, VtkObject, addNewNodeForScan, getScanNode, removeNodes

QUALITY_DESCRIPTIONS = {
    Quality.VALID: "No check found a fault in it.",
    Quality.LOWER_BOUND: "Part of it is out of view, so the true value is at least this.",
    Quality.SUSPECT: "It may be wrong in either direction.",
    Quality.NOT_MEASURED: "It has no value.",
}

#: The calibre map has at most this many steps in time.
MAX_MAP_COLUMNS = 400
#: Its rows are lines, whose widths add up to about this.
MAP_HEIGHT_PIXELS = 280
MAX_MAP_LINE_WIDTH_PIXELS = 30
#: The time axis is extended by this fraction, so that the legend covers no data.
MAP_LEGEND_FRACTION = 0.2

#: The lines of a chart take the colours of these structures in turn.
_LINE_COLOR_STRUCTURES = (
    "nasopharynx",
    "epiglottis",
    "retroglossal_airway",
    "tongue",
    "retropalatal_walls",
)


def fillSummaryTable(tableNode: Node, rows: list[Row]) -> None:
    """Replace the content of ``tableNode`` with ``rows``, as text."""
    columns = {
        "Measure": [row.title for row in rows],
        # A numeric column would show a missing value as zero.
        "Value": ["" if row.value is None else str(row.value) for row in rows],
        "Unit": [row.unit for row in rows],
        "Flags": [row.flags_text for row in rows],
        "Quality": [row.quality.value for row in rows],
        "Qualified value": [row.qualified_text for row in rows],
    }
    fillTextTable(tableNode, columns)
    descriptions = [f"{quality}: {text}" for quality, text in QUALITY_DESCRIPTIONS.items()]
    tableNode.SetColumnDescription("Quality", " ".join(descriptions))


def fillTextTable(tableNode: Node, columns: Mapping[str, Iterable[str]]) -> None:
    """Replace the content of ``tableNode`` with ``columns`` of text, by title."""
    _setColumns(tableNode, {title: _createStringArray(cells) for title, cells in columns.items()})


def fillNumericTable(
    tableNode: Node, entries: Sequence[Mapping[str, object]], keys: Iterable[str]
) -> None:
    """Give ``tableNode`` a row for each of ``entries`` and a float column for each of ``keys``.

    None becomes NaN. A key that has text values gets a text column.
    """
    columns = {}
    for key in keys:
        cells = [entry[key] for entry in entries]
        if any(isinstance(cell, str) for cell in cells):
            columns[key] = _createStringArray(str(cell or "") for cell in cells)
        else:
            columns[key] = numpy_to_vtk(np.array(cells, float), deep=True)
    _setColumns(tableNode, columns)


def _createStringArray(cells: Iterable[str]) -> VtkObject:
    array = vtk.vtkStringArray()
    for cell in cells:
        array.InsertNextValue(cell)
    return array


def _setColumns(tableNode: Node, columns: Mapping[str, VtkObject]) -> None:
    with slicer.util.NodeModify(tableNode):
        tableNode.RemoveAllColumns()
        for title, column in columns.items():
            column.SetName(title)
            tableNode.AddColumn(column)
            if column.IsNumeric():
                tableNode.SetColumnNullValue(title, "nan")  # otherwise NaN is reloaded as zero
        tableNode.SetUseColumnTitleAsColumnHeader(True)
        tableNode.SetLocked(True)


def addProfileChart(volumeNode: Node, profileNames: Iterable[str]) -> Node:
    """Add a chart for ``volumeNode`` with a line for each of ``profileNames``, without data."""
    lineNames = [format_title(name) for name in profileNames]
    chartNode = _addChart(volumeNode, "profile", "Area (mm\u00b2)", lineNames)
    chartNode.SetXAxisTitle(_("Distance down the centreline (mm)"))
    for lineNode in _getLineNodes(chartNode):
        lineNode.SetXColumnName("distance_mm")
        lineNode.SetYColumnName("area_mm2")
    return chartNode


def updateProfileChart(chartNode: Node, tableNodes: list[Node], maxAreaMm2: float) -> None:
    """Plot ``tableNodes``, one for each line of ``chartNode``, from zero to over ``maxAreaMm2``."""
    for lineNode, tableNode in zip(_getLineNodes(chartNode), tableNodes, strict=False):
        lineNode.SetAndObserveTableNodeID(tableNode.GetID())
    # On an automatic range, which starts at the minimum, any narrowing would look like a closure.
    chartNode.SetYAxisRangeAuto(False)
    chartNode.SetYAxisRange(0, 1.1 * maxAreaMm2 + 1)
    chartNode.Modified()


def groupCurvesByChart(measurements: DynamicMeasurements) -> dict[str, list[str]]:
    """Return the curve keys of ``measurements`` by chart title. The calibres share a chart."""
    curves, caliberKeys = measurements["curves"], get_caliber_keys(measurements)
    otherCharts = {get_curve_title(key): [key] for key in curves if key not in caliberKeys}
    return {"Calibre": caliberKeys, **otherCharts}


def addCurveChart(volumeNode: Node, tableNode: Node, title: str, curveKeys: list[str]) -> Node:
    """Add the chart ``title`` for ``volumeNode``, plotting the ``curveKeys`` of ``tableNode``."""
    lineNames = [get_curve_title(key) for key in curveKeys]
    yAxisTitle = f"{title} ({get_unit(curveKeys[0])})"
    chartNode = _addChart(volumeNode, title.lower(), yAxisTitle, lineNames)
    for lineNode, key in zip(_getLineNodes(chartNode), curveKeys, strict=True):
        lineNode.SetAndObserveTableNodeID(tableNode.GetID())
        lineNode.SetXColumnName("frame")
        lineNode.SetYColumnName(key)
    return chartNode


def addMapChart(volumeNode: Node) -> Node:
    """Add a calibre map for ``volumeNode``, with a plot series for each class, without data."""
    yAxisTitle = _("Height from the hard palate (mm)")
    chartNode = _addChart(volumeNode, "calibre map", yAxisTitle, list(CLASS_COLORS))
    chartNode.SetGridVisibility(False)
    for index, lineNode in enumerate(_getLineNodes(chartNode)):
        lineNode.SetMarkerStyle(lineNode.MarkerStyleNone)
        lineNode.SetColor([channel / 255 for channel in ImageColor.getrgb(CLASS_COLORS[index])])
        lineNode.SetXColumnName("time")
        lineNode.SetYColumnName(f"class_{index}_height_mm")
    return chartNode


def updateMapChart(chartNode: Node, tableNode: Node, measurements: DynamicMeasurements) -> None:
    """Write the calibre map of ``measurements`` to ``tableNode``, and plot it in ``chartNode``.

    Slicer's plots have no images, so each run of one class at one position is a wide line.
    """
    edges, timeTitle = compute_frame_edges(measurements)
    chartNode.SetXAxisTitle(timeTitle)
    chartNode.SetXAxisRangeAuto(False)
    chartNode.SetXAxisRange(edges[0], edges[-1] + MAP_LEGEND_FRACTION * (edges[-1] - edges[0]))
    classified = ClassifiedMap.from_measurements(measurements)
    if classified is None:
        _setColumns(tableNode, {})
        return
    firstFrames = np.arange(0, len(edges) - 1, 1 + (len(edges) - 2) // MAX_MAP_COLUMNS)
    classes, edges = classified.pool_frames(firstFrames).T, edges[[*firstFrames, -1]]
    isChange = classes[:, 1:] != classes[:, :-1]
    positions, starts = np.nonzero(np.pad(isChange, ((0, 0), (1, 0)), constant_values=True))
    lasts = np.nonzero(np.pad(isChange, ((0, 0), (0, 1)), constant_values=True))[1]
    # Each run has three rows: its two ends, and NaN to break the line.
    columns = {"time": edges[np.column_stack([starts, lasts + 1, lasts + 1])]}
    heightsMm = -classified.positions_mm[positions, None] * (1, 1, np.nan)
    for index in range(len(CLASS_COLORS)):
        isInClass = classes[positions, starts, None] == index
        columns[f"class_{index}_height_mm"] = np.where(isInClass, heightsMm, np.nan)
    _setColumns(
        tableNode,
        {
            key: numpy_to_vtk(values.astype(float).ravel(), deep=True)
            for key, values in columns.items()
        },
    )
    labelsByColumn = dict(zip(list(columns)[1:], classified.labels, strict=True))
    for lineNode in _getLineNodes(chartNode):
        lineNode.SetName(labelsByColumn.get(lineNode.GetYColumnName(), lineNode.GetName()))
        lineNode.SetLineWidth(min(MAP_HEIGHT_PIXELS / len(classes), MAX_MAP_LINE_WIDTH_PIXELS))
        lineNode.SetAndObserveTableNodeID(tableNode.GetID())
    chartNode.Modified()


def setTimeAxis(chartNode: Node, *, hasFrameTimes: bool) -> None:
    """Plot ``chartNode`` against seconds if ``hasFrameTimes``, otherwise against frame indices."""
    chartNode.SetXAxisTitle("Time (s)" if hasFrameTimes else "Frame")
    for lineNode in _getLineNodes(chartNode):
        lineNode.SetXColumnName("time_s" if hasFrameTimes else "frame")
    chartNode.Modified()  # as slicer.util.plot does; otherwise the view may stay empty


def _addChart(volumeNode: Node, subject: str, yAxisTitle: str, lineNames: list[str]) -> Node:
    chartNode = addNewNodeForScan(volumeNode, "vtkMRMLPlotChartNode", f"airway {subject}")
    chartNode.SetTitle(chartNode.GetName())
    chartNode.SetYAxisTitle(yAxisTitle)
    chartNode.SetLegendVisibility(len(lineNames) > 1)
    for lineName, structureName in zip(lineNames, cycle(_LINE_COLOR_STRUCTURES)):
        lineNode = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", lineName)
        lineNode.SetPlotType(lineNode.PlotTypeScatter)
        lineNode.SetMarkerStyle(lineNode.MarkerStyleCircle)
        lineNode.SetMarkerSize(4)
        lineNode.SetColor([channel / 255 for channel in STRUCTURES[structureName].color_rgb])
        chartNode.AddAndObservePlotSeriesNodeID(lineNode.GetID())
    return chartNode


def _getLineNodes(chartNode: Node) -> list[Node]:
    """Return the plot series of ``chartNode`` that the user has not deleted."""
    lineNodes = map(chartNode.GetNthPlotSeriesNode, range(chartNode.GetNumberOfPlotSeriesNodes()))
    return [lineNode for lineNode in lineNodes if lineNode]


def removeChart(chartNode: Node) -> None:
    """Remove ``chartNode`` with its plot series, but not their tables."""
    removeNodes([chartNode, *_getLineNodes(chartNode)])


def showChart(chartNode: Node, *, needs3DView: bool) -> None:
    """Show ``chartNode``, beside a 3D view if ``needs3DView``, if Slicer has a main window."""
    if layoutManager := slicer.app.layoutManager():
        if needs3DView:  # the layout that Slicer would choose has none
            layoutManager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutConventionalPlotView)
        slicer.modules.plots.logic().ShowChartInLayout(chartNode)


def showOnlyCharts(chartNodes: list[Node]) -> None:
    """Replace any other result's chart in the plot views with the first of ``chartNodes``."""
    for viewNode in slicer.util.getNodesByClass("vtkMRMLPlotViewNode"):
        displayedNode = viewNode.GetPlotChartNode()
        if displayedNode and getScanNode(displayedNode) and displayedNode not in chartNodes:
            viewNode.SetPlotChartNodeID(chartNodes[0].GetID() if chartNodes else None)
