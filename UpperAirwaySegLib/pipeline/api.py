"""``segment`` and ``measure``: the pipeline's steps in order, behind keyword arguments."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from ..core.enums import Mode, parse_choice
from ..core.frame_sets import FrameSet
from ..core.image import Scan, Series
from ..core.levels import Levels
from ..core.options import InferenceOptions, MeasurementOptions
from ..core.segmentation import Segmentation
from ..core.types import ProgressCallback, ignore_progress
from ..errors import Parameter
from ..io.dixon import read_dixon_image
from ..io.labels import LabelMap
from ..io.readers import ImageInput, load_image
from .factory import create_pipeline
from .results import Result, SeriesResult


def segment(
    scan: ImageInput,
    levels: Levels | None = None,
    *,
    series: str | int | None = None,
    mode: str = "auto",
    device: str = "auto",
    model: str | Path | None = None,
    planes: str = "anatomical",
    fat_threshold: float | None = None,
    fat: ImageInput | None = None,
    water: ImageInput | None = None,
    frame_time_s: float | None = None,
    ranges: Mapping[str, FrameSet] | None = None,
    exclude: FrameSet = "",
    progress: ProgressCallback = ignore_progress,
) -> Result | SeriesResult:
    """Segment and measure a scan or a series.

    Parameters
    ----------
    scan
        A path as for ``read_scan``, an image that it returns, or a SimpleITK or nibabel image.
    levels
        Levels that override the proposed ones.
    series
        If ``scan`` is the path of several DICOM series, the one to read, as for ``read_scan``.
    mode
        ``auto``, ``static``, ``sagittal-cine``, ``axial-cine`` or ``dynamic-3d``.
    device
        ``auto``, ``cpu``, ``cuda`` or ``mps``.
    model
        A directory of trained models that replace the shipped ones.
    planes
        ``anatomical`` puts a static scan's proposed planes and axial sections in the head's frame.
        ``scanner`` keeps them horizontal.
    fat_threshold
        V1 and V2 ignore voxels under this fraction of the fat pads' mean. None means 0.1.
    fat, water
        Dixon images of the same examination, on any grids, for the tongue's fat fraction. They
        take the same types as ``scan``.
    frame_time_s
        The time between frames, which overrides the file's frame times.
    ranges
        Frame sets that get their own statistics, by name.
    exclude
        Frames to leave out of all statistics.
    progress
        Called with the completed fraction and a description of the current step.

    Returns
    -------
    A ``Result`` for a static scan, or a ``SeriesResult`` for a series.

    Raises
    ------
    InputError
        If an argument is invalid, or the image shows no upper airway.
    """
    pipeline = create_pipeline(
        load_image(scan, "scan", series=series, mode=mode),
        parse_choice(Mode, mode, Parameter.MODE),
        inference_options=InferenceOptions.create(device, model),
        measurement_options=MeasurementOptions.create(
            planes=planes,
            fat_threshold=fat_threshold,
            frame_time_s=frame_time_s,
            ranges=ranges,
            exclude=exclude,
        ),
        fat=_load_dixon_image(fat, "fat", scan),
        water=_load_dixon_image(water, "water", scan),
    )
    return pipeline.measure(pipeline.predict(levels or Levels(), progress))


def measure(
    scan: ImageInput,
    labels: str | Path | Segmentation,
    levels: Levels | None = None,
    *,
    series: str | int | None = None,
    mode: str = "auto",
    label_map: LabelMap = None,
    device: str = "auto",
    model: str | Path | None = None,
    planes: str = "anatomical",
    fat_threshold: float | None = None,
    fat: ImageInput | None = None,
    water: ImageInput | None = None,
    frame_time_s: float | None = None,
    ranges: Mapping[str, FrameSet] | None = None,
    exclude: FrameSet = "",
) -> Result | SeriesResult:
    """Measure existing labels. The parameters that are not listed are those of ``segment``.

    Parameters
    ----------
    labels
        A label file, or a static result's ``segmentation``.
    levels
        Only the levels that are set cut the labels.
    label_map
        The meaning of the file's values: ``"standard"``, a JSON file, or a mapping from label
        values or segment names to structure names.
    device, model
        For the locator, which divides a series' airway into its regions. A static scan needs no
        network.

    Returns
    -------
    A ``Result`` for a static scan, or a ``SeriesResult`` for a series.

    Raises
    ------
    InputError
        If an argument is invalid, or the labels do not belong to the image.
    """
    pipeline = create_pipeline(
        load_image(scan, "scan", series=series, mode=mode),
        parse_choice(Mode, mode, Parameter.MODE),
        inference_options=InferenceOptions.create(device, model),
        measurement_options=MeasurementOptions.create(
            planes=planes,
            fat_threshold=fat_threshold,
            frame_time_s=frame_time_s,
            ranges=ranges,
            exclude=exclude,
        ),
        fat=_load_dixon_image(fat, "fat", scan),
        water=_load_dixon_image(water, "water", scan),
        has_labels=True,
    )
    return pipeline.measure(pipeline.load_labels(labels, levels or Levels(), label_map))


def _load_dixon_image(
    source: ImageInput | None, image_type: str, scan: ImageInput
) -> Scan | Series | None:
    if source is None:
        return None
    if isinstance(source, str | PathLike):
        scan_path = Path(scan if isinstance(scan, str | PathLike) else source)
        if scan_path.exists():
            return read_dixon_image(Path(source), image_type, scan_path)
    return load_image(source, image_type)
