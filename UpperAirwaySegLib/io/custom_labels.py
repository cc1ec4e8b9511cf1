"""The custom structures of a NIfTI label image, which a comment in its header describes.

A voxel has one value, and a standard structure takes precedence. The comment therefore holds each
custom structure's title and value, and also its voxels that another structure covers.
"""

import io
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.geometry import Grid
from ..core.segmentation import Mask, MaskDict, Segmentation
from ..core.types import Array
from ..errors import LabelsError
from .formats import has_suffix
from .lazy_frames import read_header_bytes

COMMENT_PREFIX = "UpperAirwaySeg custom structures: "
#: Header extensions beyond this many bytes are not read.
MAX_HEADER_BYTES = 1 << 24


class CustomLabel(NamedTuple):
    """A structure's title and label value, and its voxels that have another value, if any."""

    title: str
    value: int
    covered_mask: Mask | None


@dataclass(frozen=True)
class CustomLabels:
    """The custom ``labels`` of an image on ``grid``."""

    grid: Grid
    labels: list[CustomLabel]

    @classmethod
    def from_segmentation(cls, segmentation: Segmentation, values: Array) -> "CustomLabels":
        """Describe ``values`` (k, j, i), the label image of ``segmentation``."""
        labels = []
        for structure, mask in segmentation.get_custom_segments():
            covered_mask = None
            if mask:
                covered_mask = mask.select_voxels(values[mask.box][mask.voxels] != structure.value)
            labels.append(CustomLabel(structure.title, structure.value, covered_mask))
        return cls(segmentation.grid, labels)

    @classmethod
    def read(cls, path: Path, grid: Grid) -> "CustomLabels | None":
        """Read the comment of the image at ``path``, on ``grid``. Return None if it has none.

        Raises
        ------
        LabelsError
            If the comment is damaged, or has covered voxels and was written for another grid.
        """
        comments = [text for text in _read_comments(path) if text.startswith(COMMENT_PREFIX)]
        if not comments:
            return None
        try:
            data = json.loads(comments[0].removeprefix(COMMENT_PREFIX))
            stored_grid = Grid(tuple(data["shape"]), np.array(data["ijk_to_ras"], float))
            if any(item["covered"] for item in data["labels"]):
                check_same_grid(path, stored_grid, grid)
            labels = [
                CustomLabel(str(item["title"]), int(item["value"]), _restore(item["covered"], grid))
                for item in data["labels"]
            ]
        except LabelsError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError, zlib.error) as error:
            raise LabelsError(
                f"The header of {path.name} has a damaged list of custom structures. "
                "Use the result's segmentation.seg.nrrd, or a label map."
            ) from error
        return cls(grid, labels)

    def to_comment(self) -> str:
        """Return the text that ``read`` parses, which is empty if there are no labels."""
        if not self.labels:
            return ""
        items = [
            {"title": title, "value": value, "covered": mask.to_dict() if mask else None}
            for title, value, mask in self.labels
        ]
        geometry = {"shape": self.grid.shape, "ijk_to_ras": self.grid.ijk_to_ras.tolist()}
        return COMMENT_PREFIX + json.dumps({"labels": items, **geometry})


def check_same_grid(path: Path, stored_grid: Grid, grid: Grid) -> None:
    """Raise ``LabelsError`` unless ``grid``, that of the file at ``path``, is ``stored_grid``."""
    if not grid.matches(stored_grid):
        raise LabelsError(
            f"{path.name} was cropped or reoriented, so the voxels where its custom structures "
            "overlap others cannot be restored. Use the result's segmentation.seg.nrrd."
        )


def _restore(data: MaskDict | None, grid: Grid) -> Mask | None:
    if data is None:
        return None
    extents = zip(data["box"], grid.shape, strict=True)
    if not all(0 <= start < stop <= size for (start, stop), size in extents):
        raise ValueError(f"The box {data['box']} is outside the shape {grid.shape}.")
    return Mask.from_dict(data)


def _read_comments(path: Path) -> list[str]:
    """Return the comment extensions of a NIfTI-1 file, and none for any other file."""
    from nibabel.nifti1 import Nifti1Header  # Slicer does not bundle nibabel
    from nibabel.spatialimages import HeaderDataError

    if not has_suffix(path, (".nii", ".nii.gz")):
        return []
    data, _ = read_header_bytes(path, Nifti1Header.sizeof_hdr)
    header = Nifti1Header(data, check=False)
    if header["magic"].item() == header.single_magic:
        data, _ = read_header_bytes(path, min(header.get_data_offset(), MAX_HEADER_BYTES))
        with suppress(HeaderDataError):
            extensions = Nifti1Header.from_fileobj(io.BytesIO(data), check=False).extensions
            return [extension.content.decode(errors="replace") for extension in extensions]
    return []
