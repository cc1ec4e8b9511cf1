"""The orientation of the head in the scanner.

The head's frame has its lateral axis normal to the midsagittal plane. Its pitch is fixed by the
line from the posterior nasal spine to the midpoint of the globes' tops.
"""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TypedDict

import numpy as np

from .types import Array

#: The elevation of that line above the head's axial plane: its mean in 80 supine adults.
GLOBE_ELEVATION_DEG = 63.0
ANGLE_DECIMALS = 2


class PoseSource(StrEnum):
    """The evidence for a ``HeadPose``."""

    #: The globes and the hard palate are in view.
    SKULL = "skull"
    #: The locator extrapolated some of those from the palate and the pharynx.
    PHARYNX = "pharynx"
    #: There is none, so the head is assumed to be aligned with the scanner's axes.
    SCANNER = "scanner"


_ANGLE_PATTERN = r"(-?\d{1,2}(?:\.\d+)?)"
_TEXT_PATTERN = re.compile(f"pose {' '.join([_ANGLE_PATTERN] * 3)} ({'|'.join(PoseSource)})")


class HeadPoseDict(TypedDict):
    """A ``HeadPose`` in ``measurements.json``. The angles are None if the source is the scanner."""

    pitch_deg: float | None
    roll_deg: float | None
    yaw_deg: float | None
    source: str


@dataclass(frozen=True, kw_only=True)
class HeadPose:
    """The rotation from the scanner's axes to the head's: pitch, then roll, then yaw.

    Attributes
    ----------
    pitch_deg
        About the scanner's R axis. Positive raises the chin.
    roll_deg
        About its A axis. Positive tilts the vertex to the right.
    yaw_deg
        About its S axis. Positive turns the face to the left.
    """

    pitch_deg: float = 0.0
    roll_deg: float = 0.0
    yaw_deg: float = 0.0
    source: PoseSource = PoseSource.SCANNER

    @classmethod
    def from_axes(cls, anterior_ras: Array, superior_ras: Array, source: PoseSource) -> "HeadPose":
        """Create a pose from the head's axes (3,), which are orthogonal and of any length."""
        anterior = anterior_ras / np.linalg.norm(anterior_ras)
        superior = superior_ras / np.linalg.norm(superior_ras)
        right = np.cross(anterior, superior)

        def convert_to_degrees(y: float, x: float) -> float:
            return round(math.degrees(math.atan2(y, x)), ANGLE_DECIMALS) + 0.0  # never -0.0

        return cls(
            pitch_deg=convert_to_degrees(anterior[2], superior[2]),
            roll_deg=convert_to_degrees(-right[2], math.hypot(right[0], right[1])),
            yaw_deg=convert_to_degrees(right[1], right[0]),
            source=source,
        )

    @classmethod
    def from_skull(
        cls, right_ras: Array, toward_globes_ras: Array, source: PoseSource
    ) -> "HeadPose":
        """Create a pose from two vectors (3,) of any length.

        Parameters
        ----------
        right_ras
            The normal of the midsagittal plane.
        toward_globes_ras
            From the posterior nasal spine to the midpoint of the globes' tops.
        """
        right = right_ras / np.linalg.norm(right_ras)
        toward_globes = toward_globes_ras - right * (right @ toward_globes_ras)
        orthogonal = np.cross(right, toward_globes)
        elevation = math.radians(GLOBE_ELEVATION_DEG)
        anterior = math.cos(elevation) * toward_globes - math.sin(elevation) * orthogonal
        return cls.from_axes(anterior, np.cross(right, anterior), source)

    @classmethod
    def from_dict(cls, data: HeadPoseDict) -> "HeadPose":
        """Restore a pose from the output of ``to_dict``."""
        return cls(
            pitch_deg=float(data["pitch_deg"] or 0),
            roll_deg=float(data["roll_deg"] or 0),
            yaw_deg=float(data["yaw_deg"] or 0),
            source=PoseSource(data["source"]),
        )

    def to_dict(self) -> HeadPoseDict:
        """Return the pose as JSON-compatible values."""
        is_measured = self.source != PoseSource.SCANNER
        return {
            "pitch_deg": self.pitch_deg if is_measured else None,
            "roll_deg": self.roll_deg if is_measured else None,
            "yaw_deg": self.yaw_deg if is_measured else None,
            "source": self.source.value,
        }

    @classmethod
    def from_text(cls, text: str) -> "HeadPose | None":
        """Find the output of ``to_text`` in ``text``. Return None if it holds none."""
        match = _TEXT_PATTERN.search(text)
        if match is None:
            return None
        return cls(
            pitch_deg=float(match[1]),
            roll_deg=float(match[2]),
            yaw_deg=float(match[3]),
            source=PoseSource(match[4]),
        )

    def to_text(self) -> str:
        """Return the pose in at most 36 characters, for a file header."""
        return f"pose {self.pitch_deg:g} {self.roll_deg:g} {self.yaw_deg:g} {self.source}"

    @property
    def head_to_ras(self) -> Array:
        """The 4 x 4 rotation whose columns are the head's right, anterior and superior axes."""
        matrix = np.eye(4)
        for axis, angle_deg in enumerate((self.pitch_deg, self.roll_deg, self.yaw_deg)):
            cosine, sine = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
            plane_axes = [(axis + 1) % 3, (axis + 2) % 3]
            rotation = np.eye(4)
            rotation[np.ix_(plane_axes, plane_axes)] = [[cosine, -sine], [sine, cosine]]
            matrix = rotation @ matrix
        return matrix

    @property
    def anterior_ras(self) -> Array:
        """The head's anterior unit vector (3,)."""
        return self.head_to_ras[:3, 1]

    @property
    def superior_ras(self) -> Array:
        """The head's superior unit vector (3,), which is normal to its axial planes."""
        return self.head_to_ras[:3, 2]
