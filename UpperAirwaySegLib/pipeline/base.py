"""The interface that static and dynamic inputs share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from ..core.enums import Mode
from ..core.geometry import Grid
from ..core.image import Scan, Series
from ..core.levels import BoundaryPlanes, Levels
from ..core.options import InferenceOptions, MeasurementOptions
from ..core.prediction import Prediction, PredictionDict
from ..core.segmentation import FrameMasks, Segmentation
from ..core.types import ProgressCallback, ignore_progress
from ..io.labels import LabelMap
from .results import Result, SeriesResult

#: A label file, or masks in memory: a static scan's structures or each frame's airway.
type LabelSource = str | Path | Segmentation | FrameMasks


@dataclass(frozen=True, kw_only=True)
class Pipeline[ImageType: Scan | Series, PredictionType: Prediction](ABC):
    """The processing steps for one image. ``create_pipeline`` builds the right subclass.

    A prediction comes from ``predict``, ``load_labels`` or ``restore_prediction``, and ``measure``
    turns it into a result.

    Attributes
    ----------
    image
        The input, with any frame-time override applied.
    mode
        Its resolved mode, never ``AUTO``.
    """

    image: ImageType
    mode: Mode
    inference_options: InferenceOptions
    measurement_options: MeasurementOptions

    @property
    def grid(self) -> Grid:
        """The geometry of the scan, or of one frame."""
        return self.image.grid

    @abstractmethod
    def propose_levels(self) -> BoundaryPlanes:
        """Run only the locator, and return each level's plane, through a point of the airway.

        Raises
        ------
        ScanError
            If the image shows no upper airway.
        """

    @abstractmethod
    def predict(
        self, levels: Levels, progress: ProgressCallback = ignore_progress
    ) -> PredictionType:
        """Run the networks, and cut their masks at ``levels`` or at the proposed levels.

        Raises
        ------
        InputError
            If the image shows no upper airway, or the levels, device or model are invalid.
        """

    @abstractmethod
    def load_labels(
        self, labels: LabelSource, levels: Levels, label_map: LabelMap = None
    ) -> PredictionType:
        """Wrap the user's ``labels`` as a prediction. Only the ``levels`` that are set cut them.

        Parameters
        ----------
        label_map
            The meaning of a label file's values.

        Raises
        ------
        LabelsError
            If the labels cannot be read, or do not belong to the image.
        """

    @abstractmethod
    def restore_prediction(self, data: PredictionDict) -> PredictionType:
        """Restore a prediction of this image from the output of ``Prediction.to_dict``."""

    @abstractmethod
    def apply_edited_labels(self, prediction: PredictionType, path: Path) -> PredictionType:
        """Return ``prediction`` with the masks of ``path``, a result file that was edited."""

    @abstractmethod
    def measure(self, prediction: PredictionType) -> Result | SeriesResult:
        """Measure the masks of ``prediction`` as they are. No network runs."""
