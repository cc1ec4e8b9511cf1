"""Rigid alignment of two static results on the skull.

The rotation is each head's frame, and the origin is its posterior nasal spine. Neither rests on the
airway, the tongue or the mandible, which a treatment may move.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ..core.anatomy import AirwayRegion
from ..core.flags import FlagCode
from ..core.geometry import transform_points
from ..core.head_pose import HeadPose
from ..core.types import Array
from ..measurement.quality import Quality
from ..measurement.rows import get_level_rows
from ..measurement.schema import ProfileEntry
from ..pipeline.results import Result
from .comparability import has_head_pose

#: The soft palate's attachment is the centroid of its voxels this close to its anterior end.
ATTACHMENT_DEPTH_MM = 3.0
#: Only voxels this close to the soft palate's median lateral position count.
ATTACHMENT_HALF_WIDTH_MM = 5.0


class SkullOrigin(StrEnum):
    """The point that coincides in two aligned results. Each value is its display text."""

    LANDMARK = "the posterior nasal spine"
    ATTACHMENT = "the soft palate's attachment to the hard palate"
    #: The last two are not on the skull, and serve only as the zero of the profiles' axis.
    PALATE_TIP = "the top of the retroglossal airway"
    SCANNER = "the scanner's origin"


@dataclass(frozen=True, kw_only=True, eq=False)
class SkullAlignment:
    """The rigid 4 x 4 affines from each visit's RAS coordinates to common ones.

    Attributes
    ----------
    is_rotated
        Whether the common axes are the head's right, anterior and superior, and not the scanner's.
    """

    before_to_skull: Array
    after_to_skull: Array
    origin: SkullOrigin
    is_rotated: bool

    @classmethod
    def from_results(cls, before: Result, after: Result) -> "SkullAlignment":
        """Align ``before`` and ``after`` by the best evidence that both have."""
        results = (before, after)
        is_rotated = all(has_head_pose(result.measurements) for result in results)
        poses = [
            HeadPose.from_dict(result.measurements["head_pose"]) if is_rotated else HeadPose()
            for result in results
        ]
        origin, origins_ras = SkullOrigin.SCANNER, [np.zeros(3)] * 2
        for candidate, find_point in _ORIGIN_FINDERS.items():
            points_ras = [point for point in map(find_point, results, poses) if point is not None]
            if len(points_ras) == len(results):
                origin, origins_ras = candidate, points_ras
                break
        before_to_skull, after_to_skull = map(_create_skull_affine, poses, origins_ras)
        return cls(
            before_to_skull=before_to_skull,
            after_to_skull=after_to_skull,
            origin=origin,
            is_rotated=is_rotated,
        )

    @property
    def is_on_skull(self) -> bool:
        """Whether the origin is a point of the skull. Otherwise nothing is superimposed."""
        return self.origin in (SkullOrigin.LANDMARK, SkullOrigin.ATTACHMENT)

    @property
    def affines(self) -> tuple[Array, Array]:
        """``before_to_skull`` and ``after_to_skull``."""
        return self.before_to_skull, self.after_to_skull

    @property
    def after_to_before(self) -> Array:
        """The 4 x 4 affine from the later visit's RAS coordinates to the earlier one's."""
        return np.asarray(np.linalg.inv(self.before_to_skull) @ self.after_to_skull)

    @property
    def depth_title(self) -> str:
        """The title of an axis of ``compute_depths_mm``."""
        return f"Below {'the hard palate' if self.is_on_skull else self.origin} (mm)"

    @property
    def description(self) -> str:
        """A sentence that states the evidence."""
        if not self.is_on_skull:
            return (
                "The visits are not aligned on the skull, because one does not show the hard "
                f"palate. The profiles start from {self.origin}."
            )
        if self.is_rotated:
            return f"Aligned on the skull: by the head's frame, at {self.origin}."
        return f"Aligned at {self.origin}, but not rotated, because a visit has no head pose."


def compute_depths_mm(entries: list[ProfileEntry], ras_to_skull: Array) -> list[float]:
    """Return the distance of each of ``entries`` below the origin of ``ras_to_skull``."""
    return [-float(transform_points(ras_to_skull, entry["point_ras"])[2]) for entry in entries]


def _create_skull_affine(pose: HeadPose, origin_ras: Array) -> Array:
    skull_to_ras = pose.head_to_ras
    skull_to_ras[:3, 3] = origin_ras
    return np.linalg.inv(skull_to_ras)


def _get_nasal_spine(result: Result, _pose: HeadPose) -> Array | None:
    """Return the locator's landmark. A level that the user set passes through another point."""
    measurements = result.measurements
    plane = measurements.get("level_planes", {}).get("hard_palate")
    rows = {row.key: row for row in get_level_rows(measurements)}
    is_user_set = "hard_palate" in measurements["provenance"]["levels_set_by_user"]
    if plane is None or is_user_set or rows["hard_palate_level_mm"].quality != Quality.VALID:
        return None
    return np.array(plane["point_ras"])


def _find_attachment(result: Result, pose: HeadPose) -> Array | None:
    """Return the soft palate's anterior end in the midline, where it meets the nasal spine."""
    mask = result.segmentation.masks.get("soft_palate")
    is_truncated = any(
        flag["code"] == FlagCode.TRUNCATED and flag["structure"] == "soft_palate"
        for flag in result.measurements["flags"]
    )
    if mask is None or is_truncated:
        return None
    points_ras = result.segmentation.get_points_ras(mask)
    right_mm, anterior_mm, _ = transform_points(pose.head_to_ras.T, points_ras).T
    offsets_mm = np.abs(right_mm - np.median(right_mm))
    is_medial = offsets_mm <= offsets_mm.min() + ATTACHMENT_HALF_WIDTH_MM
    is_anterior = anterior_mm >= anterior_mm[is_medial].max() - ATTACHMENT_DEPTH_MM
    return np.asarray(points_ras[is_medial & is_anterior].mean(axis=0))


def _get_palate_tip(result: Result, _pose: HeadPose) -> Array | None:
    """Return the centre of the first retroglossal section."""
    profile = result.measurements["profile"]
    for entry in profile["axial"] if profile else []:
        if entry["part"] == AirwayRegion.RETROGLOSSAL:
            return np.array(entry["point_ras"])
    return None


#: In order of preference.
_ORIGIN_FINDERS = {
    SkullOrigin.LANDMARK: _get_nasal_spine,
    SkullOrigin.ATTACHMENT: _find_attachment,
    SkullOrigin.PALATE_TIP: _get_palate_tip,
}
