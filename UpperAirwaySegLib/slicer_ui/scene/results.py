"""Creating and finding results. This is the one branch between static and dynamic nodes."""

from ...core.enums import Mode, PlaneOrientation
from ...core.levels import Levels
from ...core.options import InferenceOptions
from ...core.prediction import Prediction
from ...pipeline.factory import AnyPipeline
from .charts import showOnlyCharts
from .dynamic_nodes import DynamicNodes
from .nodes import Node, getScanNode
from .options import MeasurementInputs, createNodePipeline
from .overlays import showOnlyAreaSurface, showOnlyFatOverlay
from .result_nodes import ResultNodes
from .static_nodes import StaticNodes
from .steps import Steps, runToCompletion
from .volumes import inspectDicomFiles, inspectSourceFile


def segmentNode(
    sourceNode: Node,
    mode: Mode,
    levels: Levels,
    planes: PlaneOrientation,
    inferenceOptions: InferenceOptions,
    inputs: MeasurementInputs,
) -> ResultNodes:
    """Like the console's ``process``, with typed options. The networks run in this process."""
    runToCompletion(inspectSourceFile(sourceNode))
    runToCompletion(inspectDicomFiles(sourceNode, mode))
    pipeline = createNodePipeline(sourceNode, mode, inputs, inferenceOptions, planes)
    prediction = pipeline.predict(levels)
    nodes = runToCompletion(createResultNodes(sourceNode, pipeline, prediction, inputs))
    nodes.showTimeCurves()
    return nodes


def createResultNodes(
    sourceNode: Node, pipeline: AnyPipeline, prediction: Prediction, inputs: MeasurementInputs
) -> Steps[ResultNodes]:
    """Measure ``prediction``, and add its nodes to the scene in the last step.

    Parameters
    ----------
    sourceNode
        The node that was segmented. A plain volume that holds a series is copied into a sequence,
        whose proxy becomes the result's ``volumeNode``.
    pipeline
        The pipeline that ``createNodePipeline`` returned for ``sourceNode`` and ``inputs``.
    """
    nodesClass = StaticNodes if pipeline.mode == Mode.STATIC else DynamicNodes
    return nodesClass.createInSteps(sourceNode, pipeline, prediction, inputs)


def findAllResults() -> list[ResultNodes]:
    """Return all results in the scene: the static ones and then the dynamic ones, oldest first."""
    return [*StaticNodes.findAll(), *DynamicNodes.findAll()]


def findScanResults(volumeNode: Node) -> list[ResultNodes]:
    """Return the results of ``volumeNode``, which may be None, oldest first."""
    if volumeNode is None:
        return []
    return [nodes for nodes in findAllResults() if getScanNode(nodes.node) == volumeNode]


def findLatestResult(volumeNode: Node) -> ResultNodes | None:
    """Return the newest result of ``volumeNode``, or None if it has none."""
    results = findScanResults(volumeNode)
    return results[-1] if results else None


def showOnlyLatestResult(volumeNode: Node) -> None:
    """Hide all but the newest result of ``volumeNode``, so none is shown on another's scan."""
    latestNodes = findLatestResult(volumeNode)
    for nodes in findAllResults():
        nodes.segmentationNode.SetDisplayVisibility(nodes == latestNodes)
    showOnlyCharts(latestNodes.chartNodes if latestNodes else [])
    areaSurfaceNode, fatOverlayNode = latestNodes.getOverlayNodes() if latestNodes else (None, None)
    showOnlyAreaSurface(areaSurfaceNode)
    showOnlyFatOverlay(fatOverlayNode)
