"""Writing labels as NIfTI, and as a Slicer segmentation."""

from pathlib import Path

import numpy as np

from ..core.anatomy import STRUCTURES, Structure
from ..core.geometry import Grid
from ..core.head_pose import HeadPose, PoseSource
from ..core.image import NiftiForms, Series
from ..core.segmentation import FrameMasks, Mask, Segmentation
from ..core.types import Array
from ..io.custom_labels import CustomLabels
from ..io.labels import STANDARD_LABELS_DESCRIPTION
from ..io.nifti import DESCRIPTION_KEY, TimeAxis, write_nifti
from ..io.nrrd import write_nrrd

#: Frames have one time step if each interval differs from the median by at most this fraction.
UNIFORM_STEP_TOLERANCE = 0.1


def stack_frame_labels(masks: FrameMasks, series: Series) -> Array:
    """Return the uint8 label image of ``masks``, the airway in each frame of ``series``.

    It is shaped (t, k, j, i), or like ``series.stack_grid`` if there is one.
    """
    frames = [_to_airway_labels(mask, series.grid) for mask in masks]
    if series.stack_grid is None:
        return np.stack(frames)
    time_axis = int(np.argmax(np.not_equal(series.stack_grid.shape, series.grid.shape)))
    return np.concatenate(frames, time_axis)


def write_label_nifti(
    path: Path,
    labels: Array,
    grid: Grid,
    forms: NiftiForms | None = None,
    head_pose: HeadPose | None = None,
) -> None:
    """Write a label image that is marked as standard, so that reading it needs no label map.

    Parameters
    ----------
    path
        The output file, ending in ``.nii`` or ``.nii.gz``.
    labels
        The standard values (k, j, i) on ``grid``.
    forms
        The scan's ``nifti_forms``, with which the labels overlay it in any viewer.
    head_pose
        The pose in which the labels were measured, which reading the file restores.
    """
    frames = [labels.astype(np.uint8, copy=False)]
    write_nifti(path, frames, grid, _format_description(head_pose), forms=forms)


def write_segmentation_nifti(
    path: Path, segmentation: Segmentation, forms: NiftiForms | None = None
) -> None:
    """Write ``segmentation`` to ``path`` like ``write_label_nifti``, with its custom structures."""
    labels = segmentation.to_labels(include_custom=True)
    description = _format_description(segmentation.head_pose)
    comment = CustomLabels.from_segmentation(segmentation, labels).to_comment()
    write_nifti(path, [labels], segmentation.grid, description, forms=forms, comment=comment)


def _format_description(head_pose: HeadPose | None) -> str:
    if head_pose is None or head_pose.source == PoseSource.SCANNER:
        return STANDARD_LABELS_DESCRIPTION
    return f"{STANDARD_LABELS_DESCRIPTION}; {head_pose.to_text()}"


def write_series_label_nifti(path: Path, masks: FrameMasks, series: Series) -> None:
    """Write ``masks`` to ``path`` like ``write_label_nifti``, in the layout of ``series``."""
    if series.stack_grid is not None:
        labels = stack_frame_labels(masks, series)
        write_label_nifti(path, labels, series.stack_grid, series.nifti_forms)
        return
    write_nifti(
        path,
        (_to_airway_labels(mask, series.grid) for mask in masks),
        series.grid,
        STANDARD_LABELS_DESCRIPTION,
        forms=series.nifti_forms,
        time_axis=TimeAxis(len(masks), get_uniform_step_s(series)),
    )


def get_uniform_step_s(series: Series) -> float | None:
    """Return the time between the frames of ``series``, or None if it is unknown or varies."""
    if series.times_s is None or len(series) < 2:
        return None
    steps_s = np.diff(series.times_s)
    step_s = float(np.median(steps_s))
    return step_s if np.allclose(steps_s, step_s, rtol=UNIFORM_STEP_TOLERANCE) else None


def write_segmentation_nrrd(path: Path, segmentation: Segmentation) -> None:
    """Write ``segmentation`` to ``path`` as a ``.seg.nrrd``, in layers if structures overlap."""
    grid = segmentation.grid
    layers = segmentation.split_into_layers()
    labels = np.zeros((*grid.shape, len(layers)), np.uint8)
    layer_index_by_name = {name: index for index, names in enumerate(layers) for name in names}
    metadata = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        DESCRIPTION_KEY: _format_description(segmentation.head_pose),
    }
    for index, (structure, mask) in enumerate(segmentation.get_segments()):
        layer_index = layer_index_by_name.get(structure.name, 0)
        if mask:
            labels[..., layer_index][mask.box][mask.voxels] = structure.value
        fields = _get_segment_fields(structure, mask, layer_index)
        metadata |= {f"Segment{index}_{key}": value for key, value in fields.items()}
    write_nrrd(path, labels if len(layers) > 1 else labels[..., 0], grid, metadata)


def format_terminology_entry(structure: Structure | str) -> str:
    """Return the ``TerminologyEntry`` of a Slicer segment for ``structure``, or for its name."""
    if isinstance(structure, str):
        structure = STRUCTURES[structure]
    no_code = "^^"
    parts = (
        "Segmentation category and type - DICOM master list",
        "SCT^123037004^Anatomical Structure",
        structure.code,
        no_code,  # type modifier
        "Anatomic codes - DICOM master list",
        no_code,  # anatomic region
        no_code,  # region modifier
    )
    return "~".join(parts)


def _get_segment_fields(
    structure: Structure, mask: Mask | None, layer_index: int
) -> dict[str, str]:
    box = mask.box if mask else (slice(0, 0),) * 3
    return {
        "ID": structure.file_stem,
        "Name": structure.segment_name,
        "NameAutoGenerated": "0",
        "Color": " ".join(f"{channel / 255:.4f}" for channel in structure.color_rgb),
        "ColorAutoGenerated": "0",
        "LabelValue": str(structure.value),
        "Layer": str(layer_index),
        "Extent": " ".join(f"{extent.start} {extent.stop - 1}" for extent in box[::-1]),
        "Tags": f"TerminologyEntry:{format_terminology_entry(structure)}|",
    }


def _to_airway_labels(mask: Mask | None, grid: Grid) -> Array:
    return Segmentation(grid, {"airway": mask} if mask else {}).to_labels()
