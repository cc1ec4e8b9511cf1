"""Preparing the training of the dynamic networks, from real cines and simulated series.

The cases are written as prepared arrays, because a label file cannot hold their air fractions.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from UpperAirwaySegLib.core.anatomy import CINE_LANDMARKS, IGNORE_LABEL, STRUCTURES, Landmark
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.image import Scan, Series
from UpperAirwaySegLib.core.levels import LandmarkPoints
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.cine import Cine, SlicePlane
from UpperAirwaySegLib.inference.model import CINE_ROLES, Model, NetworkRole
from UpperAirwaySegLib.inference.model_io import load_model
from UpperAirwaySegLib.inference.resampling import get_downsampling_factors
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.networks.unet import UNet
from UpperAirwaySegLib.training.data.prepared import PreparedCase, Split, get_prepared_path
from UpperAirwaySegLib.training.prepared_run import PlanProvenanceDict, write_plan
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.standard_recipes import STANDARD_RECIPES

from .annotation import CINE_TISSUES, CineAnnotation, read_cine_annotation
from .landmarks import read_training_landmarks
from .motion_events import MotionFamily, MotionOptions
from .simulation import SeriesSimulator, SimulatedSeries, remove_epiglottis_stem
from .sources import Source, SourceSplit, SourceType, create_named_rng, read_sources

DYNAMIC_ROLES = (
    *CINE_ROLES[Mode.SAGITTAL_CINE],
    *CINE_ROLES[Mode.AXIAL_CINE],
    NetworkRole.VOLUME_LUMEN,
)
# The series simulated from a coarse static scan that ends above the larynx.
SAGITTAL_CLIP_COUNT = 15
AXIAL_CLIP_COUNT = 15
VOLUME_COUNT = 6
#: Axial slices superior to the pharynx, which supervise only the locator.
SUPERIOR_SLICE_COUNT = 3
#: A scan that shows the larynx gets one more such set, and so does one with voxels under this size.
MAX_FINE_VOXEL_ML = 0.003
CLIP_FRAME_COUNT = 3
EVENT_PROBABILITY = 0.55
#: The lumen networks see only the pharynx, so most series have this fraction of the field of view.
REDUCED_VIEW_FRACTION = 0.78
#: A simulated series is dropped if this fraction of it is outside the static scan.
MAX_IGNORED_FRACTION = 0.6
#: This fraction of the clips also give the other plane's locator a negative case.
NEGATIVE_CASE_FRACTION = 0.1
#: The total weight of the real sagittal frames, with 1 for each simulated clip.
REAL_FRAMES_WEIGHT = 1300.0
#: The weight of a static scan as a 3D frame, with 1 for each simulated volume.
STATIC_SCAN_WEIGHT = 2.0
#: A real frame is stored with this many of its neighbours on either side.
REAL_CONTEXT_FRAME_COUNT = 4
CINE_LABEL_SPACING_MM = 0.8
#: The initial logit of an output that the starting model lacks, relative to the background's.
NEW_OUTPUT_LOGIT = -3.0

type RoleCase = tuple[NetworkRole, PreparedCase]


@dataclass(frozen=True, kw_only=True)
class _SimulationRequest:
    """A series to simulate, and the networks that it supervises."""

    mode: Mode
    roles: tuple[NetworkRole, ...]
    frame_count: int = 1
    height_mm: float | None = None
    view_fraction: float = 1.0


@dataclass(frozen=True, kw_only=True)
class _FrameLabels:
    """Standard label values and air fractions (t, k, j, i) on ``grid``."""

    grid: Grid
    values: Array
    air_fractions: Array


def get_prepared_directory(output_directory: Path, role: NetworkRole) -> Path:
    """Return the directory in ``output_directory`` from which ``role`` is trained."""
    return output_directory / f"{role}.unfinished"


def assemble_dynamic_cases(
    scans_directory: Path, output_directory: Path, roles: Collection[NetworkRole]
) -> None:
    """Write the cases of ``roles`` from ``scans_directory`` to ``output_directory``."""
    save_cases(iter_real_cine_cases(scans_directory), output_directory, 0, roles)
    for index, (source, landmarks_ras) in enumerate(read_training_landmarks().items(), 1):
        scan = read_volume(source.get_scan_path(scans_directory))
        cases = iter_static_scan_cases(source, scan, landmarks_ras, roles)
        save_cases(cases, output_directory, index, roles)


def write_plans(
    output_directory: Path,
    roles: Collection[NetworkRole],
    method: Method,
    start_directory: Path | None,
) -> None:
    """Write the ``method`` and the initial weights of ``roles`` to ``output_directory``.

    The weights are those of the models in ``start_directory``, or random if that is None.
    """
    for role in roles:
        directory = get_prepared_directory(output_directory, role)
        directory.mkdir(parents=True, exist_ok=True)
        config = STANDARD_RECIPES[role].config
        torch.manual_seed(0)
        network, checksum = UNet(config.architecture), None
        if start_directory is not None:
            start_model = load_model(start_directory / role)
            network.load_state_dict(_extend_head(start_model, config.architecture.output_count))
            checksum = start_model.sha256
        provenance = PlanProvenanceDict(seed=0, started_from=checksum, recipe=method.to_dict())
        write_plan(directory, config, network, provenance)


def _extend_head(model: Model, output_count: int) -> dict[str, torch.Tensor]:
    """Return the weights of ``model``. Each added output is a small part of its background."""
    weights = model.network.state_dict()
    old_count = model.config.architecture.output_count
    rows = [*range(old_count), *[0] * (output_count - old_count)]
    weights |= {name: weights[name][rows] for name in ("head.weight", "head.bias")}
    weights["head.bias"][old_count:] += NEW_OUTPUT_LOGIT
    return weights


def save_cases(
    cases: Iterator[RoleCase], output_directory: Path, index: int, roles: Collection[NetworkRole]
) -> None:
    """Write those ``cases`` that are for ``roles`` to ``output_directory``, as source ``index``."""
    for case_index, (role, case) in enumerate(cases):
        if role in roles:
            directory = get_prepared_directory(output_directory, role)
            case.save(get_prepared_path(directory, Split.TRAIN, index, case_index))


def iter_real_cine_cases(scans_directory: Path) -> Iterator[RoleCase]:
    """Yield a case for each outlined frame of the training cines in ``scans_directory``.

    A speaker's weight is proportional to the square root of the number of their frames.
    """
    cines = {
        source: read_cine_annotation(source.get_scan_path(scans_directory), CINE_LABEL_SPACING_MM)
        for source in read_sources(SourceSplit.TRAIN, SourceType.CINE)
    }
    frame_counts: Counter[str] = Counter()
    for source, cine in cines.items():
        frame_counts[source.subject] += len(cine.airway_masks)
    unit_weight = REAL_FRAMES_WEIGHT / np.sqrt(list(frame_counts.values())).sum()
    for source, cine in cines.items():
        weight = unit_weight / np.sqrt(frame_counts[source.subject])
        for frame_index in cine.airway_masks:
            for role in CINE_ROLES[Mode.SAGITTAL_CINE]:
                yield role, replace(_prepare_real_frame(cine, frame_index, role), weight=weight)
        rng = create_named_rng(source.name)
        role, case = _create_negative_case(cine.series, Mode.SAGITTAL_CINE, rng)
        yield role, replace(case, weight=weight)


def iter_static_scan_cases(
    source: Source, scan: Scan, landmarks_ras: LandmarkPoints, roles: Collection[NetworkRole]
) -> Iterator[RoleCase]:
    """Yield the series that are simulated from the ``scan`` of ``source``, and the scan itself.

    Parameters
    ----------
    landmarks_ras
        The scan's landmarks.
    roles
        A series that supervises none of these is not simulated.
    """
    labels = remove_epiglottis_stem(read_volume(source.label_path), landmarks_ras)
    simulator = SeriesSimulator(scan, labels, landmarks_ras)
    set_count = 1 + int(scan.grid.contains(landmarks_ras[Landmark.EPIGLOTTIS_BASE] - (0, 0, 8)))
    set_count += scan.grid.voxel_volume_ml < MAX_FINE_VOXEL_ML
    requests = _iter_simulation_requests(landmarks_ras, set_count)
    for index, request in enumerate(requests):
        if set(request.roles).isdisjoint(roles):
            continue
        rng = create_named_rng(f"{source.name} {index}")
        options = MotionOptions(
            family=MotionFamily.TRAINING,
            event_probability=EVENT_PROBABILITY,
            site_height_mm=request.height_mm,
        )
        simulated = simulator.simulate(
            request.mode, request.frame_count, options, rng, request.view_fraction
        )
        if simulated.ignore_mask.mean() >= MAX_IGNORED_FRACTION:
            continue
        try:
            for role in request.roles:
                yield role, _prepare_simulation(simulated, request.mode, role)
            if request.frame_count > 1 and rng.random() < NEGATIVE_CASE_FRACTION:
                yield _create_negative_case(simulated.series, request.mode, rng)
        except ScanError:  # a slice that is mostly outside the head is rejected as noise
            continue
    role = NetworkRole.VOLUME_LUMEN
    yield (
        role,
        PreparedCase(
            image=_downsample_image(BiasCorrectedImage(scan), role),
            labels=labels.to_ras_order(),
            landmarks=landmarks_ras,
            weight=STATIC_SCAN_WEIGHT * set_count,
        ),
    )


def _iter_simulation_requests(
    landmarks_ras: LandmarkPoints, set_count: int
) -> Iterator[_SimulationRequest]:
    palate_mm = landmarks_ras[Landmark.HARD_PALATE][2]
    base_mm = landmarks_ras[Landmark.EPIGLOTTIS_BASE][2]
    clips = [(Mode.SAGITTAL_CINE, None)] * SAGITTAL_CLIP_COUNT * set_count + [
        (Mode.AXIAL_CINE, height_mm)
        for height_mm in np.linspace(base_mm - 14, palate_mm + 10, AXIAL_CLIP_COUNT * set_count)
    ]
    for index, (mode, height_mm) in enumerate(clips):
        is_whole = index % 2 == 0
        yield _SimulationRequest(
            mode=mode,
            roles=CINE_ROLES[mode] if is_whole else (CINE_ROLES[mode].lumen,),
            frame_count=CLIP_FRAME_COUNT,
            height_mm=height_mm,
            view_fraction=1.0 if is_whole else REDUCED_VIEW_FRACTION,
        )
    # One slice inferior to the pharynx, and several superior to it.
    superior_heights_mm = palate_mm + np.linspace(25, 130, SUPERIOR_SLICE_COUNT * set_count)
    for height_mm in (base_mm - 30, *superior_heights_mm):
        yield _SimulationRequest(
            mode=Mode.AXIAL_CINE, roles=(NetworkRole.AXIAL_LOCATOR,), height_mm=height_mm
        )
    for _ in range(VOLUME_COUNT * set_count):
        yield _SimulationRequest(
            mode=Mode.DYNAMIC_3D,
            roles=(NetworkRole.VOLUME_LUMEN,),
            view_fraction=REDUCED_VIEW_FRACTION,
        )


def _prepare_simulation(simulated: SimulatedSeries, mode: Mode, role: NetworkRole) -> PreparedCase:
    is_lumen = (simulated.air_fractions > 0.5) & (simulated.tissue_labels == 0)
    values = np.where(is_lumen, np.uint8(STRUCTURES["airway"].value), simulated.tissue_labels)
    values[simulated.ignore_mask] = IGNORE_LABEL
    air_fractions = np.rint(255 * simulated.air_fractions.astype(np.float32)).astype(np.uint8)
    series, grid = simulated.series, simulated.truth_grid
    if mode != Mode.DYNAMIC_3D:
        labels = _FrameLabels(grid=grid, values=values, air_fractions=air_fractions)
        return _prepare_cine(series, range(len(series)), labels, simulated.landmarks_ras, role)
    image = BiasCorrectedImage(Scan(series.frames[0], series.ijk_to_ras))
    return PreparedCase(
        image=_downsample_image(image, role),
        labels=Scan(values[0], grid.ijk_to_ras),
        landmarks=simulated.landmarks_ras,
        air_fractions=air_fractions[0],
    )


def _prepare_real_frame(cine: CineAnnotation, frame_index: int, role: NetworkRole) -> PreparedCase:
    frame_indices = range(
        max(frame_index - REAL_CONTEXT_FRAME_COUNT, 0),
        min(frame_index + REAL_CONTEXT_FRAME_COUNT + 1, len(cine.series)),
    )
    tissue_masks = {
        name: masks[frame_index]
        for name, masks in cine.tissue_masks.items()
        if frame_index in masks
    }
    values = np.full((len(frame_indices), *cine.grid.shape), IGNORE_LABEL, np.uint8)
    frame_values = values[frame_indices.index(frame_index)]
    frame_values[:] = 0
    for name, mask in {**tissue_masks, "airway": cine.airway_masks[frame_index]}.items():
        frame_values[mask] = STRUCTURES[name].value
    air_fractions = np.uint8(255) * (values == STRUCTURES["airway"].value)
    frame_values[cine.ignore_masks[frame_index]] = IGNORE_LABEL
    labels = _FrameLabels(grid=cine.grid, values=values, air_fractions=air_fractions)
    case = _prepare_cine(cine.series, frame_indices, labels, cine.landmarks_ras, role)
    unannotated = tuple(name for name in CINE_TISSUES if name not in tissue_masks)
    return replace(case, unannotated_outputs=unannotated)


def _prepare_cine(
    series: Series,
    frame_indices: range,
    labels: _FrameLabels,
    landmarks_ras: LandmarkPoints,
    role: NetworkRole,
) -> PreparedCase:
    """Return the case of ``role`` for the frames at ``frame_indices``, which ``labels`` cover."""
    mode = next(mode for mode, roles in CINE_ROLES.items() if role in roles)
    spacing_mm = STANDARD_RECIPES[role].config.spacing_mm
    plane, label_plane = SlicePlane(series.grid, mode), SlicePlane(labels.grid, mode)
    cine = Cine(plane, [plane.extract_pixels(series.frames[index]) for index in range(len(series))])

    def stack_frames(frames: Array) -> Scan:
        pixels = [label_plane.extract_pixels(frame) for frame in frames]
        return label_plane.stack_pixels(pixels, spacing_mm)

    ras_to_plane = np.linalg.inv(plane.plane_to_ras)
    return PreparedCase(
        image=_downsample_image(cine.stack_frames(frame_indices, spacing_mm), role),
        labels=stack_frames(labels.values),
        landmarks={
            name: transform_points(ras_to_plane, landmarks_ras[name]) for name in CINE_LANDMARKS
        },
        air_fractions=stack_frames(labels.air_fractions).voxels,
    )


def _create_negative_case(series: Series, mode: Mode, rng: np.random.Generator) -> RoleCase:
    """Return a frame of a ``mode`` cine with the other plane's header, for that plane's locator.

    The landmarks are far from the slice, so the locator learns to reject a wrong orientation.
    """
    rotated = np.rot90(series.frames[0][0], int(rng.integers(4)))
    pixels = np.ascontiguousarray(rotated[None, None, :, :: rng.choice((-1, 1))])
    pixel_mm, _, thickness_mm = series.grid.spacing_mm
    affine = np.diag([pixel_mm, pixel_mm, thickness_mm, 1])
    role = NetworkRole.AXIAL_LOCATOR
    if mode == Mode.AXIAL_CINE:
        affine = affine[[2, 0, 1, 3]]  # i along A, j along S and k along R
        role = NetworkRole.SAGITTAL_LOCATOR
    misoriented = Series(pixels, affine, np.zeros(1))
    distant_ras = transform_points(affine, misoriented.grid.size_ijk / 2 + (0, 0, 100))
    empty = np.zeros(pixels.shape, np.uint8)
    labels = _FrameLabels(grid=misoriented.grid, values=empty, air_fractions=empty)
    landmarks_ras = dict.fromkeys(CINE_LANDMARKS, distant_ras)
    return role, _prepare_cine(misoriented, range(1), labels, landmarks_ras, role)


def _downsample_image(image: BiasCorrectedImage, role: NetworkRole) -> Scan:
    spacing_mm = STANDARD_RECIPES[role].config.spacing_mm
    grid = image.scan.grid.downsample(get_downsampling_factors(image.scan.grid, spacing_mm))
    return Scan(image.resample(grid, spacing_mm).numpy(), grid.ijk_to_ras)
