"""Inference on a static scan."""

from dataclasses import replace

import numpy as np

from ..core.field_of_view import FieldOfView
from ..core.geometry import Grid, transform_points
from ..core.head_pose import HeadPose
from ..core.image import Scan
from ..core.intensity import normalize_scan
from ..core.levels import BoundaryPoints, propose_level_points
from ..core.options import InferenceOptions
from ..core.prediction import StaticPrediction
from ..core.provenance import Provenance, QualityEstimate
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..errors import ScanError
from .baseline_method import NO_BASELINES, BaselineRegistry
from .bias_correction import BiasCorrectedImage
from .fusion import StaticProbabilities, get_airway_range_mm
from .head_frame import HeadFrame, estimate_head_frame, transform_landmarks
from .landmark_detection import NO_AIRWAY_MESSAGE, detect_landmarks
from .level_proposal import BoundaryProposal, propose_boundaries
from .model import STATIC_ROLES, STATIC_SEGMENTATION_ROLES, NetworkRole
from .postprocessing import remove_false_positives, remove_nasal_islands
from .probability_map import ProbabilityMap, predict_probabilities
from .quality import detect_artifacts, estimate_confidence, estimate_structure_confidences
from .roi import VolumeRoi
from .session import InferenceSession


class StaticPredictor:
    """Detects a scan's landmarks and its head frame on construction, and segments it on request.

    The methods' ``inferior_ras`` is a point (3,) on the user's inferior level. The lower lumen
    network's ROI is extended down to it, if it does not already reach that far.

    Parameters
    ----------
    scan
        The image, with any intensity scale and voxel order.
    options
        The device and the model directory.
    baselines
        The methods whose models that directory may hold.
    field_of_view
        The part of the scan that holds signal, if it has been detected already.
    align_head
        Whether to estimate the frame. Otherwise the networks run in RAS.
    full_precision
        Whether to compute in float32 even if the device has a faster type.

    Attributes
    ----------
    session
        The models and the device.
    landmarks_ras
        All landmarks, including those outside the field of view.
    frame
        The coordinates in which the networks run.

    Raises
    ------
    InputError
        If the scan shows no upper airway, or the device or a model is invalid.
    """

    def __init__(
        self,
        scan: Scan,
        options: InferenceOptions,
        baselines: BaselineRegistry = NO_BASELINES,
        *,
        field_of_view: FieldOfView | None = None,
        align_head: bool = True,
        full_precision: bool = False,
    ) -> None:
        roles = (*STATIC_ROLES, NetworkRole.ARTIFACTS)
        self.session = InferenceSession(roles, options, baselines, full_precision=full_precision)
        self._models = self.session.models
        self._device = self.session.device
        self._field_of_view = field_of_view = field_of_view or FieldOfView.detect(scan)
        cropped = Scan(scan.voxels[field_of_view.box], field_of_view.box_grid.ijk_to_ras)
        normalized = normalize_scan(cropped)
        self._image = self._device.run_with_cpu_fallback(
            lambda: BiasCorrectedImage(
                normalized, self._device.array_device, field_of_view.is_filler
            )
        )
        locator = self._models[NetworkRole.LOCATOR]
        self.landmarks_ras = detect_landmarks(self._image, locator, self._device)
        self.frame = HeadFrame(pose=HeadPose(), origin_ras=np.zeros(3), magnification=1.0)
        if align_head:
            self.frame, self.landmarks_ras = estimate_head_frame(
                self._image, field_of_view, self.landmarks_ras, locator, self._device
            )
        self._aligned_image = self._image.transform(self.frame.ras_to_frame)
        self._landmarks_mm = self.frame.convert_landmarks(self.landmarks_ras)

    def propose_levels(self) -> BoundaryPoints:
        """Return the RAS point of each level, from the landmarks alone."""
        points_mm = propose_level_points(self._landmarks_mm)
        return transform_landmarks(self.frame.frame_to_ras, points_mm)

    def predict(
        self, inferior_ras: Array | None = None, *, label_grid: Grid | None = None
    ) -> StaticPrediction:
        """Segment the scan and propose its boundaries. No level is applied yet.

        Parameters
        ----------
        label_grid
            A grid for the masks instead of the scan's. Baseline models then have no effect.

        Returns
        -------
        The masks on the scan's grid, with the whole pharynx as ``airway``.

        Raises
        ------
        ScanError
            If no structure is found.
        """
        labels, quality, proposal = self._device.run_with_cpu_fallback(
            self._run_networks, inferior_ras, label_grid or self._image.scan.grid
        )
        if label_grid is not None:
            segmentation = Segmentation.from_labels(labels, label_grid)
        else:
            scan = self._image.scan
            for method, models in self.session.baseline_models.items():
                method.refine_static_labels(labels, scan, models, self.landmarks_ras, self._device)
                # The confidence describes the default networks' airway, which has been replaced.
                quality = replace(quality, confidence=None, structure_confidences={})
            segmentation = self._create_segmentation(labels)
        if not segmentation.masks:
            raise ScanError("No upper airway was found. Provide an MRI that shows the pharynx.")
        return StaticPrediction(
            segmentation=segmentation,
            trimmed=Segmentation(segmentation.grid, {}),
            proposed_ras=transform_landmarks(self.frame.frame_to_ras, proposal.points_mm),
            guessed_levels=proposal.guessed_levels,
            head_pose=self.frame.pose,
            provenance=Provenance(inference=self.session.describe_run(), quality=quality),
        )

    def compute_probabilities(self, inferior_ras: Array | None = None) -> StaticProbabilities:
        """Run the default segmentation networks in ``frame``, and postprocess their outputs.

        Raises
        ------
        ScanError
            If the tissue network's ROI is outside the field of view.
        """
        maps: dict[NetworkRole, ProbabilityMap] = {}
        for role in STATIC_SEGMENTATION_ROLES:
            bounds_mm = self._get_roi_bounds_mm(role, inferior_ras)
            probability_map = predict_probabilities(
                self._aligned_image,
                self._models[role],
                bounds_mm,
                self._device,
                airway_range_mm=get_airway_range_mm(
                    role, maps.get(NetworkRole.TISSUES), self._landmarks_mm
                ),
            )
            if probability_map is not None:
                maps[role] = probability_map
        if NetworkRole.TISSUES not in maps:
            raise ScanError(NO_AIRWAY_MESSAGE)
        remove_false_positives(maps, self._landmarks_mm)
        return StaticProbabilities(maps, self._landmarks_mm)

    def _run_networks(
        self, inferior_ras: Array | None, label_grid: Grid
    ) -> tuple[Array, QualityEstimate, BoundaryProposal]:
        """Return the label image on ``label_grid``, its quality, and its boundaries."""
        probabilities = self.compute_probabilities(inferior_ras)
        # The artefact network recognizes defacing by its filler.
        artifacts = detect_artifacts(
            self._aligned_image.ignore_filler(),
            self._models[NetworkRole.ARTIFACTS],
            self._landmarks_mm,
            self._device,
        )
        grid = self._aligned_image.scan.grid
        confidence = estimate_confidence(probabilities, grid, artifacts)
        quality = QualityEstimate(
            confidence=confidence,
            artifacts=artifacts,
            structure_confidences=estimate_structure_confidences(probabilities),
        )
        lumen_end_mm = self._get_roi_bounds_mm(NetworkRole.LOWER_LUMEN, inferior_ras)[0, 2]
        proposal = propose_boundaries(probabilities, lumen_end_mm, self._is_in_view)
        labels = probabilities.compute_labels(label_grid.transform(self.frame.ras_to_frame))
        remove_nasal_islands(labels, label_grid.voxel_volume_ml)
        return labels, quality, proposal

    def _is_in_view(self, points_mm: Array) -> Array:
        return self._field_of_view.contains(transform_points(self.frame.frame_to_ras, points_mm))

    def _create_segmentation(self, labels: Array) -> Segmentation:
        """Convert ``labels`` of the cropped and reordered image to masks on the scan's grid."""
        field_of_view = self._field_of_view
        label_image = Scan(labels, self._image.scan.ijk_to_ras)
        reordered = label_image.reorder_like(field_of_view.box_grid).voxels
        if field_of_view.is_filler is not None:
            reordered[field_of_view.is_filler] = 0
        return Segmentation.from_labels(reordered, field_of_view.grid, field_of_view.box)

    def _get_roi_bounds_mm(self, role: NetworkRole, inferior_ras: Array | None) -> Array:
        bounds_mm = self._models[role].config.get_roi(VolumeRoi).get_bounds_ras(self._landmarks_mm)
        if role == NetworkRole.LOWER_LUMEN and inferior_ras is not None:
            inferior_mm = transform_points(self.frame.ras_to_frame, inferior_ras)[2]
            bounds_mm[0, 2] = min(bounds_mm[0, 2], inferior_mm)
        return bounds_mm
