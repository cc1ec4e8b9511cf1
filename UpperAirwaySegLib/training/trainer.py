"""``train``: from labelled cases to a model directory.

Importing this module must need only torch, numpy and scipy, for the sake of ``train_prepared``.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.enums import Mode, parse_choice
from ..errors import InputError, OutputConflictError, Parameter
from ..inference.device import select_device
from ..inference.model import NetworkRole
from ..io.ownership import check_writable_directory
from ..resources import SHIPPED_MODELS_DIRECTORY
from .prepared_run import train_prepared
from .recipes import Method

if TYPE_CHECKING:
    from ..evaluation import Evaluation
    from ..io.labels import LabelMap

__all__ = ["WorseModelError", "train", "train_prepared"]

DEFAULT_VALIDATION_FRACTION = 0.2
MAX_SEED = 2**32 - 1


class WorseModelError(RuntimeError):
    """The trained model scores below the shipped one. All of the run's files were written."""


def train(
    cases: str | Path,
    output: str | Path,
    *,
    method: Method | None = None,
    roles: Sequence[str] | None = None,
    label_map: "LabelMap" = None,
    start_from: str | Path | None = None,
    minutes: float | None = None,
    validation_fraction: float = DEFAULT_VALIDATION_FRACTION,
    folds: int | None = None,
    leave_out_studies: bool = False,
    complete: bool = False,
    only_drawn_slices: bool = False,
    any_grid: bool = False,
    mode: str = "auto",
    seed: int = 0,
    device: str = "auto",
) -> "Evaluation | None":
    """Train each network that the cases can supervise. Repeating the call resumes it.

    Each model is then scored beside the shipped one. The scores are logged, and written with the
    learning curves to the model's ``report`` subdirectory.

    Parameters
    ----------
    cases
        A table of cases, or a directory of scans and labels.
    output
        The directory to write. It gets a subdirectory for each network or, if cases are held out,
        for each model.
    method
        By default ``Method("fine-tune")``.
    roles
        The networks to train; by default all of the recipe's that the cases can supervise.
    label_map
        The meaning of the label files' values, as for ``measure``.
    start_from
        A model directory, or ``"shipped"``, whose weights the training starts from. By default
        these are the shipped ones for the ``fine-tune`` recipe, and random for the others.
    minutes
        The training time of each model, divided among its networks in proportion to their steps.
    validation_fraction
        The fraction of the subjects that are held out, to select the best checkpoint and to score
        the model.
    folds, leave_out_studies
        Cross-validate with this many folds of subjects, or with one fold for each study.
    complete
        Every voxel without a label is background.
    only_drawn_slices
        Every slice or frame without labels is unannotated. By default this is detected.
    any_grid
        Accept labels on another grid than their scan's.
    mode
        The mode of the cases that do not state one.
    seed
        For the split, the initial weights and the augmentation.
    device
        ``auto``, ``cpu``, ``cuda`` or ``mps``.

    Returns
    -------
    The evaluation of the held-out cases, if there are folds, studies to leave out or rows in the
    ``test`` split. Otherwise None.

    Raises
    ------
    InputError
        If an argument or a case is invalid, or ``output`` already holds all of the networks.
    WorseModelError
        If the model scores below the shipped one. A paper's baseline, or a model of a
        cross-validation, is trained for comparison and only logs a warning.
    """
    # These modules import the image readers.
    from .comparison import compare_with_shipped_model, find_regressions, format_regressions
    from .cross_validation import cross_validate
    from .data.cases import discover_training_cases
    from .data.inspection import inspect_cases
    from .planning import TrainingOptions, train_model
    from .run_report import report_run
    from .splits import select_test_sets

    _check_numbers(minutes, validation_fraction, seed)
    method = method or Method()
    default_mode = parse_choice(Mode, mode, Parameter.MODE)
    options = TrainingOptions(
        method=method,
        roles=tuple(parse_choice(NetworkRole, role, Parameter.ROLES) for role in roles or ()),
        start_directory=_resolve_start_directory(start_from, method),
        label_map=label_map,
        minutes=minutes,
        validation_fraction=validation_fraction,
        seed=seed,
        device=select_device(device),
    )
    output_directory = Path(output)
    check_writable_directory(output_directory)

    sources = [
        replace(
            case,
            mode=default_mode if case.mode == Mode.AUTO else case.mode,
            is_complete=case.is_complete or complete,
            only_drawn_slices=only_drawn_slices,
            allow_any_grid=case.allow_any_grid or any_grid,
        )
        for case in discover_training_cases(Path(cases), output_directory)
        if case.allows_any_role(options.roles)
    ]
    inspected_cases = inspect_cases(sources, label_map, options.device)
    test_sets = select_test_sets(
        inspected_cases, fold_count=folds, leave_out_studies=leave_out_studies, seed=seed
    )
    evaluation = None
    if test_sets:
        evaluation, scores = cross_validate(inspected_cases, test_sets, output_directory, options)
    elif train_model(inspected_cases, output_directory, options):
        scores = compare_with_shipped_model(inspected_cases, output_directory, options)
        report_run(scores, output_directory)
    else:
        raise OutputConflictError(
            f"{output_directory} already holds a trained model. Choose another output."
        )
    regressions = find_regressions(scores)
    if regressions and len(test_sets) < 2 and not method.family.is_baseline:
        raise WorseModelError(
            f"{format_regressions(regressions)} Do not use the model in {output_directory}. "
            "Check the labels, add cases, or train for longer with the fine-tune recipe."
        )
    return evaluation


def _check_numbers(minutes: float | None, validation_fraction: float, seed: int) -> None:
    if minutes is not None and not minutes > 0:
        raise InputError(
            f"The training time {minutes} min is out of range.",
            parameter=Parameter.MINUTES,
            remedy="Set {parameter} to more than zero.",
        )
    if not 0 <= validation_fraction < 1:
        raise InputError(
            f"The validation fraction {validation_fraction} is out of range.",
            parameter=Parameter.VALIDATION_FRACTION,
            remedy="Set {parameter} to a fraction from 0 to below 1.",
        )
    if not 0 <= seed <= MAX_SEED:
        raise InputError(
            f"The seed {seed} is out of range.",
            parameter=Parameter.SEED,
            remedy=f"Set {{parameter}} to an integer from 0 to {MAX_SEED}.",
        )


def _resolve_start_directory(start_from: str | Path | None, method: Method) -> Path | None:
    if not start_from:
        return SHIPPED_MODELS_DIRECTORY if method.family.requires_start_model else None
    return SHIPPED_MODELS_DIRECTORY if str(start_from) == "shipped" else Path(start_from)
