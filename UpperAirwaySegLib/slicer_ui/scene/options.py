"""The options that are stored on nodes, and building a pipeline from them.

On a scan they are the panel's choices, so that two patients' are never mixed. On a result they are
the options that it was measured with.
"""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypedDict, cast

import numpy as np

from ...core.enums import Mode, PlaneOrientation
from ...core.frame_sets import FrameSet, parse_named_ranges
from ...core.geometry import transform_points
from ...core.options import InferenceOptions, MeasurementOptions
from ...errors import InputError, Parameter
from ...pipeline.factory import AnyPipeline, create_pipeline
from ...pipeline.static import StaticPipeline
from .nodes import Node
from .sequences import getImage, getSequenceNode
from .steps import runToCompletion
from .volumes import getScan, getScanKey, inspectDicomFiles

_MODE_ATTRIBUTE = "UpperAirwaySeg.Mode"
_FRAME_OPTIONS_ATTRIBUTE = "UpperAirwaySeg.FrameOptions"
_FAT_ROLE = "UpperAirwaySegFat"
_WATER_ROLE = "UpperAirwaySegWater"

#: It has at most one entry.
_staticPipelineCache: dict[Hashable, StaticPipeline] = {}


class _FrameOptionsDict(TypedDict, total=False):
    """Stored ``FrameOptions``."""

    frameTimeS: float | None
    ranges: str
    exclude: str


@dataclass(frozen=True)
class FrameOptions:
    """How a series is measured, as typed in the panel. The text is validated only on use.

    Attributes
    ----------
    frameTimeS
        The time between frames, or None to use the series' frame times.
    ranges
        Named frame sets, such as ``"asleep=0-99; awake=100-199"``.
    exclude
        The excluded frames, such as ``"40-46,50"``.
    """

    frameTimeS: float | None = None
    ranges: str = ""
    exclude: str = ""

    @classmethod
    def create(
        cls, frameTimeS: float | None, ranges: Mapping[str, FrameSet] | None, exclude: FrameSet
    ) -> "FrameOptions":
        """Build the options from arguments as ``segment`` takes them.

        Raises
        ------
        InputError
            If an argument is invalid, or the name of a range contains a semicolon.
        """
        options = MeasurementOptions.create(frame_time_s=frameTimeS, ranges=ranges, exclude=exclude)
        for name in options.ranges:
            if ";" in name:
                raise InputError(
                    f"The range name {name!r} contains a semicolon, which separates ranges.",
                    parameter=Parameter.RANGES,
                    remedy="Remove it from {parameter}.",
                )
        rangesText = "; ".join(f"{name}={frames}" for name, frames in options.ranges.items())
        return cls(options.frame_time_s, rangesText, options.exclude)

    @classmethod
    def fromNode(cls, node: Node) -> "FrameOptions":
        """Return the options that are stored on ``node``, or the defaults."""
        text = _getAttributeOwner(node).GetAttribute(_FRAME_OPTIONS_ATTRIBUTE)
        data: _FrameOptionsDict = json.loads(text or "{}")
        return cls(data.get("frameTimeS"), data.get("ranges", ""), data.get("exclude", ""))

    def storeOnNode(self, node: Node) -> None:
        """Store the options on ``node``, or on its sequence if it is a proxy."""
        data = _FrameOptionsDict(
            frameTimeS=self.frameTimeS, ranges=self.ranges, exclude=self.exclude
        )
        _getAttributeOwner(node).SetAttribute(_FRAME_OPTIONS_ATTRIBUTE, json.dumps(data))

    @property
    def namedRanges(self) -> dict[str, str]:
        """The frame sets of ``ranges``, by name."""
        return parse_named_ranges(self.ranges.split(";"))

    def checkFrameCount(self, frameCount: int) -> None:
        """Raise ``InputError`` unless the options are valid for ``frameCount`` frames."""
        MeasurementInputs(frameOptions=self).toOptions().check_frame_count(frameCount)


class DixonNodes(NamedTuple):
    """The volume nodes of a scan's Dixon images. Either may be None."""

    fat: Node = None
    water: Node = None

    @classmethod
    def fromNode(cls, node: Node) -> "DixonNodes":
        """Return the volumes that ``node`` refers to."""
        return cls(node.GetNodeReference(_FAT_ROLE), node.GetNodeReference(_WATER_ROLE))

    def storeOnNode(self, node: Node) -> None:
        """Make ``node`` refer to these volumes."""
        for role, volumeNode in ((_FAT_ROLE, self.fat), (_WATER_ROLE, self.water)):
            node.SetNodeReferenceID(role, volumeNode.GetID() if volumeNode else None)

    def getCompletePair(self) -> "DixonNodes":
        """Return both volumes, or neither if one is unset or has been deleted."""
        return self if all(self) else DixonNodes()

    def getCornersInScan(self, volumeNode: Node) -> list[float]:
        """Return the volumes' sorted corners in the voxel coordinates of ``volumeNode``.

        The values change when either volume moves relative to the scan, as by registration.
        """
        rasToIjk = getScan(volumeNode).grid.ras_to_ijk
        coordinates = []
        for node in filter(None, self):
            cornersIjk = transform_points(rasToIjk, getScan(node).grid.corners_ras)
            coordinates.extend(np.sort(cornersIjk, axis=0).ravel().tolist())
        return coordinates


@dataclass(frozen=True, kw_only=True)
class MeasurementInputs:
    """Everything that a result is measured with, besides its segments and levels.

    Attributes
    ----------
    fatThreshold, dixonNodes
        These apply to a static scan.
    frameOptions
        These apply to a series.
    """

    fatThreshold: float | None = None
    dixonNodes: DixonNodes = field(default_factory=DixonNodes)
    frameOptions: FrameOptions = field(default_factory=FrameOptions)

    @classmethod
    def fromScanNode(cls, volumeNode: Node, fatThreshold: float | None) -> "MeasurementInputs":
        """Return the choices stored on ``volumeNode``, with the panel's ``fatThreshold``."""
        return cls(
            fatThreshold=fatThreshold,
            dixonNodes=DixonNodes.fromNode(volumeNode).getCompletePair(),
            frameOptions=FrameOptions.fromNode(volumeNode),
        )

    def selectForMode(self, mode: Mode) -> "MeasurementInputs":
        """Return only the inputs that apply to ``mode``, which is not ``AUTO``."""
        if mode == Mode.STATIC:
            return MeasurementInputs(fatThreshold=self.fatThreshold, dixonNodes=self.dixonNodes)
        return MeasurementInputs(frameOptions=self.frameOptions)

    def toOptions(self) -> MeasurementOptions:
        """Return the pipeline's options. Raise ``InputError`` if a value is invalid."""
        return MeasurementOptions.create(
            fat_threshold=self.fatThreshold,
            frame_time_s=self.frameOptions.frameTimeS,
            ranges=self.frameOptions.namedRanges,
            exclude=self.frameOptions.exclude,
        )


def createNodePipeline(
    node: Node,
    mode: Mode,
    inputs: MeasurementInputs,
    inferenceOptions: InferenceOptions | None = None,
    planes: PlaneOrientation = PlaneOrientation.ANATOMICAL,
) -> AnyPipeline:
    """Call ``create_pipeline`` on the image of ``node``: a volume, a sequence or its proxy.

    ``planes`` applies only to new predictions, since an existing one stores its own.

    Raises
    ------
    InputError
        If the image is invalid, or ``mode`` or ``inputs`` do not fit it.
    """
    fatNode, waterNode = inputs.dixonNodes
    for dixonNode in filter(None, inputs.dixonNodes):
        runToCompletion(inspectDicomFiles(dixonNode, Mode.STATIC))
    return create_pipeline(
        getImage(node),
        mode,
        inference_options=inferenceOptions,
        measurement_options=replace(inputs.toOptions(), planes=planes),
        fat=None if fatNode is None else getImage(fatNode),
        water=None if waterNode is None else getImage(waterNode),
    )


def getStaticPipeline(volumeNode: Node, inputs: MeasurementInputs) -> StaticPipeline:
    """Like ``createNodePipeline`` for a static scan, but reuse the last pipeline if it still fits.

    A pipeline caches the measuring steps whose masks have not changed.
    """
    imageKeys = [getScanKey(node) if node else None for node in (volumeNode, *inputs.dixonNodes)]
    key = (inputs.fatThreshold, *imageKeys)
    if key not in _staticPipelineCache:
        pipeline = createNodePipeline(volumeNode, Mode.STATIC, inputs)
        clearPipelineCache()
        _staticPipelineCache[key] = cast(StaticPipeline, pipeline)
    return _staticPipelineCache[key]


def clearPipelineCache() -> None:
    """Release the pipeline of ``getStaticPipeline``, and with it the voxels of its scan."""
    _staticPipelineCache.clear()


def getStoredMode(volumeNode: Node) -> Mode:
    """Return the mode that was chosen for ``volumeNode``, by default ``AUTO``."""
    return Mode(_getAttributeOwner(volumeNode).GetAttribute(_MODE_ATTRIBUTE) or Mode.AUTO)


def storeMode(volumeNode: Node, mode: Mode) -> None:
    """Store ``mode`` as the choice for ``volumeNode``."""
    _getAttributeOwner(volumeNode).SetAttribute(_MODE_ATTRIBUTE, mode.value)


def _getAttributeOwner(node: Node) -> Node:
    # Each frame overwrites the attributes of a proxy, so its sequence stores them.
    return getSequenceNode(node) or node
