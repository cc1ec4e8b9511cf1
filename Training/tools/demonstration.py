"""The short training runs of ``docs/demonstrations.md``, and the tables of their results."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from UpperAirwaySegLib.core.anatomy import format_title
from UpperAirwaySegLib.inference.model import STATIC_SEGMENTATION_ROLES, NetworkRole
from UpperAirwaySegLib.inference.model_io import CONFIG_FILE_NAME
from UpperAirwaySegLib.training.baselines import BASELINE_RECIPES
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.trainer import WorseModelError, train

from .demonstration_cases import CaseSet, DemonstrationCases
from .demonstration_fine_tuning import print_fine_tuning_tables, run_fine_tuning
from .tables import print_table

#: The rows of a CSV file, as text by column name.
type CsvRows = list[dict[str, str]]


@dataclass(frozen=True, kw_only=True)
class TrainingRun:
    """A table of cases, and the arguments of ``train`` that differ between runs."""

    case_set: CaseSet = CaseSet.TRAIN_TEST
    method: Method = field(default_factory=lambda: Method("default"))
    roles: Sequence[NetworkRole] | None = None
    fold_count: int | None = None
    leave_out_studies: bool = False


#: The cross-validations follow Bommineni, whose structures all lie below the hard palate.
CROSS_VALIDATION_ROLES = (NetworkRole.TISSUES, NetworkRole.LOWER_LUMEN)
TRAINING_RUNS = {
    "default": TrainingRun(roles=STATIC_SEGMENTATION_ROLES),
    "xie": TrainingRun(method=Method("xie")),
    "bommineni": TrainingRun(method=Method("bommineni")),
    "xie-whole-slices": TrainingRun(method=Method("xie", whole_slices=True)),
    "xie-dice": TrainingRun(method=Method("xie", loss="dice")),
    "xie-cross-entropy": TrainingRun(method=Method("xie", loss="cross-entropy")),
    "four-fold": TrainingRun(
        case_set=CaseSet.CROSS_VALIDATION, roles=CROSS_VALIDATION_ROLES, fold_count=4
    ),
    "leave-source-out": TrainingRun(
        case_set=CaseSet.MULTI_SOURCE, roles=CROSS_VALIDATION_ROLES, leave_out_studies=True
    ),
}
FINE_TUNING_RUN = "fine-tune"
RUN_NAMES = (*TRAINING_RUNS, FINE_TUNING_RUN)

XIE_STRUCTURES = ("airway_above_palate", "airway_below_palate", "airway")
BOMMINENI_STRUCTURES = BASELINE_RECIPES[NetworkRole.BOMMINENI].config.labels
#: The titles of the ``scores.csv`` columns that Xie's ablations are compared on.
ABLATION_METRICS = {
    "dice": "Dice",
    "modified_hausdorff_mm": "Modified Hausdorff (mm)",
    "true_positive_rate": "True-positive rate",
    "precision": "Precision",
}


def run_demonstrations(
    run_names: Iterable[str],
    scans_directory: Path,
    output_directory: Path,
    *,
    ixi_count: int,
    minutes: float,
    fine_tuning_minutes: float,
) -> None:
    """Start or resume runs, each on one CPU core. A complete run is skipped.

    Parameters
    ----------
    run_names
        Some of the ``RUN_NAMES``.
    scans_directory
        The directory of the public scans.
    output_directory
        It gets a subdirectory for each run, and one for the cases.
    ixi_count
        The number of IXI training scans to use.
    minutes, fine_tuning_minutes
        The training time of each model that starts from scratch, and of the fine-tuned one.
    """
    torch.set_num_threads(1)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    cases = DemonstrationCases(scans_directory, output_directory / "cases", ixi_count)
    for name in run_names:
        run_directory = output_directory / name
        if name == FINE_TUNING_RUN:
            run_fine_tuning(cases, run_directory, fine_tuning_minutes)
        elif not _get_scores_path(run_directory).exists():
            run = TRAINING_RUNS[name]
            with suppress(WorseModelError):  # the scores are reported either way
                train(
                    cases.write_table(run.case_set),
                    run_directory,
                    method=run.method,
                    roles=run.roles,
                    minutes=minutes,
                    folds=run.fold_count,
                    leave_out_studies=run.leave_out_studies,
                    complete=True,
                )


def print_demonstration_tables(output_directory: Path) -> None:
    """Print the results of the complete runs in ``output_directory``."""
    paths = {name: _get_scores_path(output_directory / name) for name in TRAINING_RUNS}
    scores = {name: _read_csv(path) for name, path in paths.items() if path.exists()}
    print_table(
        "Runs",
        ["Run", "Minutes", "Steps of each network", "Outside the ROI", "Failed scans"],
        [_summarize_run(output_directory / name) for name in scores],
    )
    recipe_names = [name for name in ("default", "xie", "bommineni") if name in scores]
    _print_dice_table("Recipes", {name: scores[name] for name in recipe_names})
    _print_ablation_table({name: rows for name, rows in scores.items() if name.startswith("xie")})

    columns: dict[str, CsvRows] = {}
    if "four-fold" in scores:
        columns["four-fold"] = scores["four-fold"]
    for row in scores.get("leave-source-out", []):
        columns.setdefault(f"without {row['study']}", []).append(row)
    _print_dice_table("Cross-validation", columns)
    print_fine_tuning_tables(output_directory / FINE_TUNING_RUN)


def _get_scores_path(run_directory: Path) -> Path:
    return run_directory / "evaluation" / "scores.csv"


def _read_csv(path: Path) -> CsvRows:
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def _summarize_run(run_directory: Path) -> list[object]:
    config_paths = sorted(run_directory.glob(f"*/*/{CONFIG_FILE_NAME}"))
    provenances = [json.loads(path.read_bytes())["provenance"] for path in config_paths]
    false_negative_rates = [
        provenance["window_false_negative_rate"]["validation"]
        for provenance in provenances
        if "window_false_negative_rate" in provenance
    ]
    matches = _read_csv(run_directory / "evaluation" / "matching.csv")
    return [
        run_directory.name,
        f"{sum(provenance['minutes'] for provenance in provenances):.0f}",
        ", ".join(str(provenance["steps"]) for provenance in provenances),
        ", ".join(map(str, false_negative_rates)),
        sum(match["status"] != "scored" for match in matches),
    ]


def _format_mean_and_sd(rows: CsvRows, structure: str, metric: str = "dice") -> str:
    values = [float(row[metric]) for row in rows if row["structure"] == structure and row[metric]]
    if not values:
        return ""
    standard_deviation = np.std(values, ddof=1) if len(values) > 1 else 0
    return f"{np.mean(values):.2f} ± {standard_deviation:.2f}"


def _print_dice_table(title: str, columns: Mapping[str, CsvRows]) -> None:
    if not columns:
        return
    case_counts = {name: len({row["case"] for row in rows}) for name, rows in columns.items()}
    header = ["Dice", *(f"{name} ({count} scans)" for name, count in case_counts.items())]
    table_rows = [
        [format_title(name), *(_format_mean_and_sd(rows, name) for rows in columns.values())]
        for name in (*XIE_STRUCTURES, *BOMMINENI_STRUCTURES)
    ]
    print_table(title, header, table_rows)


def _print_ablation_table(scores: Mapping[str, CsvRows]) -> None:
    table_rows = [
        [
            run_name,
            format_title(structure),
            *(_format_mean_and_sd(rows, structure, metric) for metric in ABLATION_METRICS),
        ]
        for run_name, rows in scores.items()
        for structure in XIE_STRUCTURES
    ]
    print_table("Xie's ablations", ["Run", "Object", *ABLATION_METRICS.values()], table_rows)
