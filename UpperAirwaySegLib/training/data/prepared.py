"""Preprocessed cases as plain arrays, which are read and trained on without imaging libraries."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.anatomy import IGNORE_LABEL, LATERAL_WALLS, PHARYNX_PARTS, STRUCTURES, Landmark
from ...core.image import Scan
from ...core.levels import LandmarkPoints
from ...core.types import Array

#: A network that does not divide the lateral walls outputs both under this name.
UNDIVIDED_WALLS = "retropalatal_walls"


class Split(StrEnum):
    """The subset that a case belongs to. The values are those of a table's ``split`` column."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


@dataclass(frozen=True, kw_only=True)
class PreparedCase:
    """One network's input image, with its labels.

    Attributes
    ----------
    image
        The normalized intensities. For a cine, the frames are stacked along k.
    labels
        Standard label values, or ``IGNORE_LABEL``. Their grid may be finer or smaller.
    landmarks
        In the coordinates of ``image``: RAS, or those of a cine's plane.
    weight
        The relative probability with which the case is sampled.
    unannotated_outputs
        The network's outputs that other cases label and this one does not.
    air_fractions
        If known, the lumen's fraction of each voxel of ``labels``, as uint8 from 0 to 255.
    """

    image: Scan
    labels: Scan
    landmarks: LandmarkPoints
    weight: float = 1.0
    unannotated_outputs: tuple[str, ...] = ()
    air_fractions: Array | None = None

    @cached_property
    def annotated_slices(self) -> Array:
        """The k indices of the slices of ``labels`` that are not entirely ignored."""
        return np.flatnonzero((self.labels.voxels != IGNORE_LABEL).any(axis=(1, 2)))

    @classmethod
    def load(cls, path: Path, dtype: type = np.float32) -> "PreparedCase":
        """Read the case that ``save`` wrote to ``path``, with its image converted to ``dtype``."""
        with np.load(path) as arrays:
            landmarks = map(Landmark, arrays["landmark_names"].tolist())
            return cls(
                image=Scan(arrays["image"].astype(dtype), arrays["image_to_ras"]),
                labels=Scan(arrays["labels"], arrays["labels_to_ras"]),
                landmarks=dict(zip(landmarks, arrays["landmarks_ras"], strict=True)),
                weight=float(arrays["weight"]),
                unannotated_outputs=tuple(arrays["unread"].tolist()),
                air_fractions=arrays.get("air_fractions"),
            )

    def save(self, path: Path) -> None:
        """Write the case to the ``.npz`` file ``path``, with its image as float16."""
        optional = {} if self.air_fractions is None else {"air_fractions": self.air_fractions}
        np.savez_compressed(
            path,
            image=self.image.voxels.astype(np.float16),
            image_to_ras=self.image.ijk_to_ras,
            labels=self.labels.voxels,
            labels_to_ras=self.labels.ijk_to_ras,
            landmark_names=[str(name) for name in self.landmarks],
            landmarks_ras=list(self.landmarks.values()),
            weight=self.weight,
            unread=np.array(self.unannotated_outputs, str),
            **optional,  # type: ignore[arg-type]
        )


def get_prepared_path(directory: Path, split: Split, case_index: int, frame_index: int) -> Path:
    """Return the file in ``directory`` for ``frame_index`` of case ``case_index`` in ``split``."""
    return directory / f"{split}-{case_index:05}-{frame_index:02}.npz"


def iter_prepared_cases(
    directory: Path, split: Split, dtype: type = np.float32
) -> Iterator[PreparedCase]:
    """Load the cases of ``split`` in ``directory`` one at a time, with images of ``dtype``."""
    for path in sorted(directory.glob(f"{split}-*.npz")):
        yield PreparedCase.load(path, dtype)


def create_class_table(outputs: tuple[str, ...]) -> Array:
    """Return the uint8 table from label values to the class indices of a network's ``outputs``.

    A part of the pharynx or of the walls maps to the undivided structure if the network lacks the
    part. ``IGNORE_LABEL`` maps to itself, and any other structure to 0, the background.
    """
    table = np.zeros(IGNORE_LABEL + 1, np.uint8)
    table[IGNORE_LABEL] = IGNORE_LABEL
    for name, structure in STRUCTURES.items():
        output = name
        if name not in outputs and name in PHARYNX_PARTS:
            output = "airway"
        elif name not in outputs and name in LATERAL_WALLS:
            output = UNDIVIDED_WALLS
        if output in outputs:
            table[structure.value] = 1 + outputs.index(output)
    return table


def find_supervised_outputs(outputs: tuple[str, ...], structures: Collection[str]) -> set[str]:
    """Return those of a network's ``outputs`` that labels of ``structures`` can supervise."""
    class_indices = create_class_table(outputs)[[STRUCTURES[name].value for name in structures]]
    supervised = {outputs[index - 1] for index in class_indices if index}
    if "airway" in structures and "airway" not in outputs:
        # Preprocessing divides an undivided airway, and the walls beside it, at the landmarks.
        supervised.update(PHARYNX_PARTS)
        if not supervised.isdisjoint(LATERAL_WALLS):
            supervised.update(LATERAL_WALLS)
    return supervised & set(outputs)
