"""What a static scan shows: which boundaries were observed, and which structures are complete."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.anatomy import Boundary
from ..core.field_of_view import FieldOfView
from ..core.levels import BoundaryPoints, Levels
from ..core.prediction import StaticPrediction
from ..core.segmentation import Mask
from .sampling import sample_points_ras

#: The networks miss the last voxels before an edge, so a structure this close may continue there.
EDGE_MARGIN_MM = 2.0
#: One side is out of view if this fraction of a structure's mirror image is.
MAX_HIDDEN_MIRROR_FRACTION = 0.02
MIRROR_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Coverage:
    """Relates the masks and boundaries of ``prediction`` to its scan's ``field_of_view``."""

    prediction: StaticPrediction
    field_of_view: FieldOfView

    @cached_property
    def boundaries_ras(self) -> BoundaryPoints:
        """Where each boundary in effect crosses the airway."""
        return self.prediction.boundaries_ras

    @cached_property
    def guessed_levels(self) -> frozenset[Boundary]:
        """The levels in effect that neither the image nor the user has placed."""
        user_planes = (self.prediction.levels or Levels()).get_planes()
        return self.prediction.guessed_levels - user_planes.keys()

    def is_out_of_view(self, boundary: Boundary) -> bool:
        """Return whether ``boundary`` is known, and lies outside the field of view."""
        point_ras = self.boundaries_ras.get(boundary)
        return point_ras is not None and not self.field_of_view.contains(point_ras)

    def is_unobserved(self, boundary: Boundary) -> bool:
        """Return whether ``boundary`` is guessed or out of view."""
        return boundary in self.guessed_levels or self.is_out_of_view(boundary)

    def is_truncated(self, mask: Mask) -> bool:
        """Return whether the structure of ``mask`` may continue outside the field of view."""
        if not self.prediction.has_landmarks:
            return self.field_of_view.is_near_edge(mask)
        return self.field_of_view.is_near_edge(mask, EDGE_MARGIN_MM) or self._lacks_one_side(mask)

    def _lacks_one_side(self, mask: Mask) -> bool:
        """A bilateral structure can lose one side entirely, without touching an edge."""
        points_ras = sample_points_ras(mask, self.prediction.segmentation.grid, MIRROR_SAMPLE_COUNT)
        right_ras = self.prediction.head_pose.head_to_ras[:3, 0]
        lateral_mm = (points_ras - self.boundaries_ras[Boundary.PALATE_TIP]) @ right_ras
        mirrored_ras = points_ras - 2 * np.outer(lateral_mm, right_ras)
        return bool(
            np.mean(~self.field_of_view.contains(mirrored_ras)) > MAX_HIDDEN_MIRROR_FRACTION
        )
