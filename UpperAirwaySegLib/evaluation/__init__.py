"""Scoring predicted labels against reference labels, by the methods of Xie and of Bommineni."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..core.types import ProgressCallback, ignore_progress
from ..errors import Parameter
from ..io.labels import LabelMap
from .options import DEFAULT_TOLERANCE_MM, EvaluationOptions
from .runner import run_evaluation
from .tables import Evaluation

__all__ = ["Evaluation", "evaluate"]


def evaluate(
    found: str | Path,
    reference: str | Path,
    output: str | Path,
    *,
    label_map: LabelMap = None,
    second: str | Path | None = None,
    found_label_map: LabelMap = None,
    scans: str | Path | None = None,
    mode: str = "auto",
    structures: Sequence[str] | None = None,
    airway_parts: Sequence[str] | None = None,
    whole_walls: bool = False,
    tolerance_mm: float = DEFAULT_TOLERANCE_MM,
    fat_threshold: float | None = None,
    progress: ProgressCallback = ignore_progress,
    parameter_names: Mapping[Parameter, str] | None = None,
) -> Evaluation:
    """Score predicted labels against reference labels. No network runs.

    Parameters
    ----------
    found, reference
        The predicted and the reference labels. Each is a label file, a result directory, a
        directory tree of either, the output of a batch, or a table of cases.
    output
        The directory for the CSV files and ``evaluation.html``.
    label_map
        The meaning of the values of ``reference`` and ``second``, and of predicted labels that do
        not define their own.
    second
        A second reader's labels, of some or all cases.
    found_label_map
        The meaning of the values of ``found``, if it differs from the reference's.
    scans
        A scan or a directory of scans, for tongue fat where no table or batch names them.
    mode
        The mode of labels for which neither a result nor a table gives one.
    structures
        The structures to score; all by default.
    airway_parts
        The parts that a reference's undivided airway covers; all five by default.
    whole_walls
        Whether the reference has one label for the lateral walls, under either part's name.
    tolerance_mm
        The distance threshold of surface Dice.
    fat_threshold
        As for ``segment``, for both the prediction and the reference.
    progress
        Called after each case, with the completed fraction and the case's name.
    parameter_names
        The names by which the cases' messages refer to options; these keywords by default.

    Returns
    -------
    The rows of each CSV file. A case that was not scored is in ``failed`` or ``unmatched``, unless
    a reviewer excluded it.

    Raises
    ------
    InputError
        If an argument is invalid, ``output`` holds other files of the same names, or no case can
        be scored. Nothing is written.
    """
    options = EvaluationOptions.create(
        label_map=label_map,
        prediction_label_map=found_label_map,
        mode=mode,
        structures=structures,
        airway_parts=airway_parts,
        has_whole_walls=whole_walls,
        tolerance_mm=tolerance_mm,
        fat_threshold=fat_threshold,
        parameter_names=parameter_names,
    )
    return run_evaluation(
        Path(found),
        Path(reference),
        Path(output),
        options,
        second_reader_path=Path(second) if second else None,
        scans_path=Path(scans) if scans else None,
        progress=progress,
    )
