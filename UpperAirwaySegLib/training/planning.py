"""Choosing the networks that the cases can supervise, preparing them and training them in turn."""

import hashlib
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from ..baselines.registry import BASELINES
from ..core.anatomy import IGNORE_LABEL, LUMEN
from ..core.enums import CINE_MODES, Device, Mode
from ..core.image import Scan, Series
from ..errors import InputError, ModelError, Parameter
from ..inference.model import LOCATOR_ROLES, Model, NetworkRole
from ..inference.model_io import CONFIG_FILE_NAME, load_models
from ..io.labels import LabelMap, read_label_map
from .data.inspection import InspectedCase
from .data.loading import iter_annotated_volumes, read_annotated_cine, read_case_image
from .data.partial_labels import is_any_structure, is_outside_extent, separate_nasal_cavity
from .data.prepared import PreparedCase, Split, get_prepared_path, iter_prepared_cases
from .data.preprocessing import Preprocessor
from .prepared_run import PlanProvenanceDict, train_prepared, write_plan
from .recipes import Method
from .splits import assign_splits

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The validated arguments of ``train`` that apply to each model.

    Attributes
    ----------
    roles
        The networks to train, or empty for all that the cases can supervise.
    start_directory
        The models to start from, or None for random weights.
    """

    method: Method
    roles: tuple[NetworkRole, ...]
    start_directory: Path | None
    label_map: LabelMap
    minutes: float | None
    validation_fraction: float
    seed: int
    device: Device


def train_model(
    cases: Sequence[InspectedCase], output_directory: Path, options: TrainingOptions
) -> list[NetworkRole]:
    """Train the networks that ``cases`` supervise and that ``output_directory`` still lacks.

    Each is prepared in ``<role>.unfinished``, which is deleted once the network is saved.

    Returns
    -------
    The roles that were trained.

    Raises
    ------
    InputError
        If the cases supervise no network, or the starting model does not fit the recipe.
    """
    cases = assign_splits(cases, options.validation_fraction, options.seed)
    cases_by_role = select_cases_by_role(cases, options)
    pending_directories = {
        role: output_directory / f"{role}.unfinished"
        for role in cases_by_role
        if not (output_directory / role / CONFIG_FILE_NAME).exists()
    }
    if pending_directories:
        validation_names = [case.name for case in cases if case.split == Split.VALIDATION]
        _logger.info(
            "Training %s. Validation cases: %s",
            ", ".join(pending_directories),
            ", ".join(validation_names) or "none",
        )
    for role, directory in pending_directories.items():
        prepare_role(role, cases_by_role[role], directory, options)

    step_counts = {
        role: options.method.create_recipe(role).step_count or 1 for role in cases_by_role
    }
    for role, directory in pending_directories.items():
        minutes = None
        if options.minutes is not None:
            minutes = options.minutes * step_counts[role] / sum(step_counts.values())
        train_prepared(directory, output_directory / role, minutes=minutes, device=options.device)
        shutil.rmtree(directory)
    return list(pending_directories)


def select_cases_by_role(
    cases: Sequence[InspectedCase], options: TrainingOptions
) -> dict[NetworkRole, list[InspectedCase]]:
    """Return the networks that ``options`` train, each with its training and validation cases.

    Raises
    ------
    InputError
        If no training case among ``cases`` supervises a requested role, or any role.
    """
    method = options.method
    cases_by_role = {}
    for role in options.roles or tuple(NetworkRole):
        role_cases = [
            case
            for case in cases
            if case.split != Split.TEST and _can_supervise(case, role, method)
        ]
        if role in LOCATOR_ROLES:
            role_cases = _select_locator_cases(role_cases, options)
        if any(case.split == Split.TRAIN for case in role_cases):
            cases_by_role[role] = role_cases
        elif options.roles:
            raise InputError(
                f"No training case can supervise {role} in the {method.name} recipe.",
                parameter=Parameter.ROLES,
                remedy="Add such cases, or remove it from {parameter}.",
            )
    if not cases_by_role:
        raise InputError(
            f"No training case has labels that the {method.name} recipe uses. "
            "Check the labels, the mode and the split, or choose another recipe."
        )
    return cases_by_role


def _can_supervise(case: InspectedCase, role: NetworkRole, method: Method) -> bool:
    family = method.family
    if case.source.roles:
        return role in case.source.roles and role in family.recipes
    if role not in family.roles_by_mode.get(case.source.mode, ()):
        return False
    return family.recipes[role].is_supervised_by(case.structures)


def _select_locator_cases(
    cases: list[InspectedCase], options: TrainingOptions
) -> list[InspectedCase]:
    if any(case.source.roles for case in cases):
        return cases
    landmark_cases = [case for case in cases if case.source.landmarks_path is not None]
    # A new locator rarely beats the shipped one, so it must be requested or have all the cases.
    is_automatic = options.method.family.trains_locators and len(landmark_cases) == len(cases)
    return landmark_cases if options.roles or is_automatic else []


def prepare_role(
    role: NetworkRole, cases: Sequence[InspectedCase], directory: Path, options: TrainingOptions
) -> None:
    """Write what ``train_prepared`` needs to train ``role`` on ``cases`` into ``directory``.

    A directory that was prepared from the same cases and ``options`` is kept, with its checkpoint.

    Raises
    ------
    InputError
        If the starting model does not fit the recipe, or the ROI holds no labels.
    """
    start_model = _load_start_model(role, options.start_directory)
    start_checksum = None if start_model is None else start_model.sha256
    fingerprint_path = directory / _compute_fingerprint(cases, start_checksum, options)
    if fingerprint_path.exists():
        return
    _logger.info("%s: preparing %d cases", role, len(cases))
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700, parents=True)  # it holds copies of the images

    recipe = options.method.create_recipe(role)
    training_cases = [case for case in cases if case.split == Split.TRAIN]
    preprocessor = recipe.create_preprocessor(training_cases, start_model, options.device)
    for case_index, case in enumerate(cases):
        split = case.split or Split.TRAIN
        prepared_cases = _preprocess_case(case, preprocessor, options.label_map)
        for frame_index, prepared in enumerate(prepared_cases):
            if len(prepared.annotated_slices) or case.source.roles:
                prepared.save(get_prepared_path(directory, split, case_index, frame_index))

    config = recipe.fit_roi(
        preprocessor.config,
        iter_prepared_cases(directory, Split.TRAIN),
        is_pretrained=start_model is not None,
    )
    provenance = PlanProvenanceDict(
        seed=options.seed, started_from=start_checksum, recipe=options.method.to_dict()
    )
    if false_negative_rates := recipe.evaluate_roi(config, directory):
        provenance["window_false_negative_rate"] = false_negative_rates
        _logger.info("%s: fraction of the airway outside the ROI: %s", role, false_negative_rates)

    torch.manual_seed(options.seed)
    network = BASELINES.create_network(config) if start_model is None else start_model.network
    write_plan(directory, config, network, provenance)
    fingerprint_path.touch()


def _load_start_model(role: NetworkRole, directory: Path | None) -> Model | None:
    if directory is None:
        return None
    default_role = BASELINES.get_default_role(role)
    models = load_models([default_role], directory, BASELINES)
    if role not in models:
        raise ModelError(
            f"{directory} has no {role} network.",
            parameter=Parameter.START_FROM,
            remedy="Omit {parameter}.",
        )
    # Any other model in the directory would replace this one's output at inference.
    if role == default_role and len(models) > 1:
        raise ModelError(
            f"{directory} was trained with a paper's recipe.",
            parameter=Parameter.METHOD,
            remedy="Set {parameter} to that recipe.",
        )
    return models[role]


def _compute_fingerprint(
    cases: Sequence[InspectedCase], start_checksum: str | None, options: TrainingOptions
) -> str:
    """Hash what a prepared directory depends on. A change to the format discards checkpoints."""
    case_texts = ", ".join(case.source.format_fingerprint_text() for case in cases)
    mtimes_ns = [path.stat().st_mtime_ns for case in cases for path in case.source.list_files()]
    inputs = f"([{case_texts}], {mtimes_ns!r}, {read_label_map(options.label_map)!r})"
    settings = (options.method, start_checksum, options.seed)
    return hashlib.sha256(f"({inputs}, {settings!r})".encode()).hexdigest()


def _preprocess_case(
    case: InspectedCase, preprocessor: Preprocessor, label_map: LabelMap
) -> Iterator[PreparedCase]:
    """Yield one item for a scan or a cine, and one for each used frame of a 3D+time series."""
    source = case.source
    _, image = read_case_image(source)
    if source.mode in CINE_MODES:
        yield _preprocess_cine(case, image, preprocessor, label_map)
        return
    for _, scan, labels in iter_annotated_volumes(source, image, label_map):
        if not source.roles:
            labels = separate_nasal_cavity(labels, case.landmarks)
        prepared_image, prepared_labels = preprocessor.preprocess_volume(case, scan, labels)
        yield PreparedCase(
            image=prepared_image,
            labels=prepared_labels,
            landmarks=case.landmarks,
            weight=source.weight,
            unannotated_outputs=preprocessor.find_unannotated_outputs(case),
        )


def _preprocess_cine(
    case: InspectedCase, image: Scan | Series, preprocessor: Preprocessor, label_map: LabelMap
) -> PreparedCase:
    source = case.source
    annotated_cine = read_annotated_cine(source, image, source.mode, label_map)
    labels = annotated_cine.stack_labels(preprocessor.config.spacing_mm)
    if source.mode == Mode.SAGITTAL_CINE and not source.is_complete:
        # The rows above and below the labelled airway are unannotated.
        labels = labels.to_ras_order()
        is_row_labeled = is_any_structure(labels.voxels, LUMEN).any(axis=(0, 2))
        labels.voxels[:, is_outside_extent(is_row_labeled)] = IGNORE_LABEL
    frames = annotated_cine.stack_images(preprocessor.config.spacing_mm)
    prepared_image, prepared_labels = preprocessor.preprocess_cine(frames, labels)
    return PreparedCase(
        image=prepared_image, labels=prepared_labels, landmarks=case.landmarks, weight=source.weight
    )
