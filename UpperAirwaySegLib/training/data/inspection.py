"""Reading every case before any training, to validate it and to record what it holds."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ...baselines.preprocessing import compute_intensity_landmarks
from ...core.anatomy import (
    CINE_LANDMARKS,
    IGNORE_LABEL,
    STRUCTURE_NAME_BY_VALUE,
    Boundary,
    Landmark,
)
from ...core.enums import CINE_MODES, Device, Mode
from ...core.geometry import transform_points
from ...core.image import Scan
from ...core.levels import LandmarkPoints, propose_level_points, resolve_boundaries
from ...core.types import Array
from ...errors import InputError, LabelsError, ScanError
from ...inference.bias_correction import BiasCorrectedImage
from ...inference.cine import Cine
from ...inference.device import InferenceDevice
from ...inference.landmark_detection import detect_cine_landmarks, detect_landmarks
from ...inference.model import CINE_ROLES, NetworkRole
from ...inference.model_io import load_inference_models
from ...io.labels import LabelMap, read_label_map
from .cases import InvalidCasesError, TrainingCase
from .loading import iter_annotated_volumes, read_annotated_cine, read_case_image
from .partial_labels import separate_nasal_cavity
from .prepared import Split

#: A cine's landmarks are the median of those detected in this many frames.
LOCATOR_FRAME_COUNT = 8
CASES_PER_LOG_MESSAGE = 20

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class InspectedCase:
    """A case that can be trained on.

    Attributes
    ----------
    source
        The case's files and settings, with its mode resolved.
    landmarks
        In RAS or, for a cine, in the coordinates of its plane.
    structures
        The structures that it has labels of.
    checksum
        The SHA-256 of its voxels, which detects a scan that is listed twice.
    pixel_mm, intensity_landmarks
        Its smallest in-plane spacing, and Nyul's landmarks of its intensities.
    """

    source: TrainingCase
    landmarks: LandmarkPoints
    structures: frozenset[str]
    checksum: str
    pixel_mm: float
    intensity_landmarks: Array

    @property
    def name(self) -> str:
        """The case's name."""
        return self.source.name

    @property
    def split(self) -> Split | None:
        """The case's split, or None if it has none yet."""
        return self.source.split

    @property
    def subject_key(self) -> str:
        """The case-folded subject. A scan without one is its own subject."""
        return self.get_metadata_key("subject") or self.checksum

    def get_metadata_key(self, column: str) -> str:
        """Return the case-folded metadata in ``column``, or an empty string."""
        return self.source.metadata.get(column, "").casefold()

    def replace_split(self, split: Split | None) -> Self:
        """Return a copy of the case that is in ``split``."""
        return replace(self, source=replace(self.source, split=split))


def inspect_cases(
    cases: Sequence[TrainingCase], label_map: LabelMap, device: Device
) -> list[InspectedCase]:
    """Read ``cases`` with ``label_map``, and detect any missing landmarks on ``device``.

    Raises
    ------
    LabelsError
        If ``label_map`` is invalid.
    InvalidCasesError
        If any case is invalid. It names all of them.
    """
    read_label_map(label_map)  # an invalid map is reported once, not for every case
    inference_device = InferenceDevice(device)
    inspected_cases = []
    errors = []
    for index, case in enumerate(cases):
        if index % CASES_PER_LOG_MESSAGE == 0:
            _logger.info("Checking case %d of %d", index + 1, len(cases))
        if case.error is not None:
            errors.append((case.name, case.error))
            continue
        try:
            inspected_cases.append(_inspect_case(case, label_map, inference_device))
        except InputError as error:
            # A copy has no traceback, which would keep the case's voxels in memory.
            errors.append((case.name, InputError.from_error(error)))
    if errors:
        raise InvalidCasesError(errors)
    return inspected_cases


def _inspect_case(
    case: TrainingCase, label_map: LabelMap, device: InferenceDevice
) -> InspectedCase:
    mode, image = read_case_image(case)
    if mode in CINE_MODES:
        annotated_cine = read_annotated_cine(case, image, mode, label_map)
        stack = annotated_cine.stack_images(1.0).scan
        landmarks = _find_cine_landmarks(case, annotated_cine.cine, device)
        structures = frozenset({"airway"})
    else:
        _, scan, labels = next(iter_annotated_volumes(case, image, label_map))
        stack = scan.to_ras_order()
        if mode == Mode.DYNAMIC_3D:  # its slices are sagittal
            stack = stack.reorder((1, 2, 0), (False, False, False))
        landmarks = _find_volume_landmarks(case, scan, device)
        structures = _list_structures(separate_nasal_cavity(labels, landmarks))
    return InspectedCase(
        source=replace(case, mode=mode),
        landmarks=landmarks,
        structures=structures,
        checksum=hashlib.sha256(np.ascontiguousarray(stack.voxels, np.float32).data).hexdigest(),
        pixel_mm=float(stack.grid.spacing_mm[:2].min()),
        intensity_landmarks=compute_intensity_landmarks(stack.voxels[:, ::2, ::2]),
    )


def _list_structures(labels: Scan) -> frozenset[str]:
    counts = np.bincount(labels.voxels.ravel(), minlength=IGNORE_LABEL + 1)
    structures = frozenset(name for value, name in STRUCTURE_NAME_BY_VALUE.items() if counts[value])
    if not structures:
        raise LabelsError("The unlabelled mask covers all labels. Mark only unannotated voxels.")
    return structures


def _find_volume_landmarks(
    case: TrainingCase, scan: Scan, device: InferenceDevice
) -> LandmarkPoints:
    """Read or detect the landmarks, and move them vertically to the case's levels."""
    image = BiasCorrectedImage(scan)  # this rejects a blank image, even if it has landmarks
    if case.landmarks_path is not None:
        landmarks_ras = _read_landmarks(case.landmarks_path, Landmark)
    else:
        locator = load_inference_models([NetworkRole.LOCATOR])[NetworkRole.LOCATOR]
        try:
            landmarks_ras = detect_landmarks(image, locator, device)
        except ScanError as error:
            raise ScanError(
                f"{error} If the scan is valid, provide its landmarks in the table."
            ) from error
    if not case.levels.get_planes():
        return landmarks_ras
    proposed_ras = propose_level_points(landmarks_ras)
    _, levels_ras = resolve_boundaries(proposed_ras, case.levels)
    globe_shift_mm = levels_ras[Boundary.SUPERIOR] - proposed_ras[Boundary.SUPERIOR]
    return landmarks_ras | {
        Landmark.RIGHT_GLOBE: landmarks_ras[Landmark.RIGHT_GLOBE] + globe_shift_mm,
        Landmark.LEFT_GLOBE: landmarks_ras[Landmark.LEFT_GLOBE] + globe_shift_mm,
        Landmark.HARD_PALATE: levels_ras[Boundary.HARD_PALATE],
        Landmark.VOCAL_FOLDS: levels_ras[Boundary.INFERIOR],
    }


def _find_cine_landmarks(case: TrainingCase, cine: Cine, device: InferenceDevice) -> LandmarkPoints:
    """Read or detect the landmarks, in the coordinates of the cine's plane."""
    if case.landmarks_path is not None:
        ras_to_plane = np.linalg.inv(cine.plane.plane_to_ras)
        landmarks_ras = _read_landmarks(case.landmarks_path, CINE_LANDMARKS)
        return {name: transform_points(ras_to_plane, ras) for name, ras in landmarks_ras.items()}
    role = CINE_ROLES[cine.plane.mode].locator
    locator = load_inference_models([role])[role]
    frame_indices = np.unique(np.linspace(0, len(cine) - 1, LOCATOR_FRAME_COUNT).astype(int))
    frames = cine.stack_frames(frame_indices.tolist(), locator.config.spacing_mm)
    detections = detect_cine_landmarks(frames, locator, device)
    return {
        name: np.median([detection[name] for detection in detections], axis=0)
        for name in detections[0]
    }


def _read_landmarks(path: Path, landmarks: Iterable[Landmark]) -> LandmarkPoints:
    try:
        points = json.loads(path.read_bytes())
        return {name: np.asarray_chkfinite(points[name], float).reshape(3) for name in landmarks}
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path.name} must be JSON that gives [R, A, S] for each of {', '.join(landmarks)}."
        ) from error
