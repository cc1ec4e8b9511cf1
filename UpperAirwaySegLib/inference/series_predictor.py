"""What the predictors of the dynamic modes share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from ..core.anatomy import (
    Boundary,
    Landmark,
)
from ..core.frame_detail import FrameSegmentation
from ..core.head_pose import HeadPose
from ..core.levels import BoundaryPoints, LandmarkPoints
from ..core.options import InferenceOptions
from ..core.prediction import SeriesMetadata
from ..core.provenance import Provenance
from ..core.types import Array
from .baseline_method import BaselineMethod, BaselineRegistry
from .model import Model, NetworkRole
from .session import InferenceSession

#: Landmarks are detected in at most this many frames, evenly spaced over the series.
MAX_LOCATOR_FRAMES = 16
#: A frame is blank if its mean intensity is below this fraction of the typical one.
BLANK_INTENSITY_FRACTION = 0.2
#: A head that is tilted less is within the networks' training range, and is not rotated upright,
#: because that interpolation would blur a slit.
MAX_UNCORRECTED_TILT_DEG = 15.0


class DynamicPredictor(ABC):
    """Detects the landmarks of a series on construction, and segments its frames on request.

    ``create_dynamic_predictor`` builds the right subclass.

    Attributes
    ----------
    proposed_ras
        The proposed boundaries; none for an axial cine. ``segment_frames`` adds ``LUMEN_END``.
    head_pose
        The head's orientation. A sagittal cine shows only its pitch, and an axial cine none.
    metadata
        What was observed. It is complete once ``segment_frames`` has been exhausted.
    """

    def __init__(
        self,
        locator_role: NetworkRole,
        lumen_role: NetworkRole,
        options: InferenceOptions,
        baselines: BaselineRegistry,
    ) -> None:
        self.proposed_ras: BoundaryPoints = {}
        self.head_pose = HeadPose()
        self.metadata = SeriesMetadata()
        self._session = InferenceSession((locator_role, lumen_role), options, baselines)
        self._device = self._session.device
        self._locator = self._session.models[locator_role]
        self._lumen_model = self._session.models[lumen_role]
        # If there is a baseline model, it segments the frames instead of the lumen model.
        self._baseline = _get_first_baseline(self._session)

    @property
    def provenance(self) -> Provenance:
        """The models, and the device on which they have run so far."""
        return Provenance(inference=self._session.describe_run())

    @abstractmethod
    def segment_frames(self, inferior_mm: float) -> Iterator[FrameSegmentation]:
        """Yield each frame's segmentation, with its lumen untrimmed.

        Parameters
        ----------
        inferior_mm
            The S coordinate that the segmentation must reach down to. An axial cine ignores it.

        Raises
        ------
        ScanError
            After the last frame, if no slice of an axial cine crosses the pharynx.
        """

    @property
    def _is_tilted(self) -> bool:
        """Whether the networks' input is rotated upright."""
        pose = self.head_pose
        return (
            max(map(abs, (pose.pitch_deg, pose.roll_deg, pose.yaw_deg))) > MAX_UNCORRECTED_TILT_DEG
        )


def _get_first_baseline(session: InferenceSession) -> tuple[BaselineMethod, Model] | None:
    for method, models in session.baseline_models.items():
        return method, next(iter(models.values()))
    return None


def sample_frame_indices(frame_count: int) -> list[int]:
    positions = np.linspace(0, frame_count - 1, MAX_LOCATOR_FRAMES)
    return sorted({round(position) for position in positions})


def estimate_mean_intensity(frame: Array) -> float:
    return float(np.abs(frame[..., ::3]).mean())


def propose_series_boundaries(
    landmarks_ras: LandmarkPoints, superior_height_mm: float
) -> BoundaryPoints:
    """Return the boundaries at ``landmarks_ras``, up to ``superior_height_mm`` over the palate."""
    return {
        Boundary.SUPERIOR: landmarks_ras[Landmark.HARD_PALATE] + (0, 0, superior_height_mm),
        Boundary.HARD_PALATE: landmarks_ras[Landmark.HARD_PALATE],
        Boundary.PALATE_TIP: landmarks_ras[Landmark.PALATE_TIP],
        Boundary.EPIGLOTTIS_BASE: landmarks_ras[Landmark.EPIGLOTTIS_BASE],
        Boundary.INFERIOR: landmarks_ras[Landmark.VOCAL_FOLDS],
    }
