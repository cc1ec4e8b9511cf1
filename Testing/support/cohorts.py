"""Small cohorts that need no network, and faults to inject into their workers."""

import csv
import os
import sys
import threading
from dataclasses import replace

import numpy as np
from scipy import ndimage

from support.phantoms import LABEL_VALUES, make_block_phantom
from UpperAirwaySegLib import Scan
from UpperAirwaySegLib.batch import job, run_batch
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.io.atomic import StagingArea
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.pipeline.static import StaticPipeline
from UpperAirwaySegLib.report import static

TONGUE_VOLUME_ML = 8.0
PROPOSED_HEIGHTS_MM = {
    Boundary.SUPERIOR: 38,
    Boundary.HARD_PALATE: 29.6,
    Boundary.PALATE_TIP: 19.6,
    Boundary.EPIGLOTTIS_BASE: 9.6,
    Boundary.INFERIOR: 1.6,
}


def make_test_labels():
    """Return the block phantom's labels, with walls that end at the hard palate."""
    _, labels = make_block_phantom()
    labels[30:][labels[30:] == LABEL_VALUES["retropalatal_walls"]] = 0
    return labels


def make_halved_tongue_labels():
    labels = make_test_labels()
    labels[24:][labels[24:] == LABEL_VALUES["tongue"]] = 0
    return labels


def write_test_scan(path, seed=0):
    """Write the block phantom, with enough texture not to be taken for a cine."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scan, _ = make_block_phantom()
    noise = np.random.default_rng(seed).normal(0, 40, scan.voxels.shape)
    voxels = scan.voxels + 20 + ndimage.gaussian_filter(noise, 1)
    write_scan(Scan(voxels.astype(np.int16), scan.ijk_to_ras), path)
    return path


def write_test_labels(path, labels=None):
    write_scan(Scan(make_test_labels() if labels is None else labels, np.eye(4)), path)
    return path


def write_labeled_table(directory, case_count):
    """Write a table of cases c0, c1, ... that have labels, so that any process can run them."""
    write_test_scan(directory / "scan.nii")
    write_test_labels(directory / "labels.nii")
    rows = "".join(f"c{index},scan.nii,labels.nii\n" for index in range(case_count))
    table_path = directory / "cases.csv"
    table_path.write_text(f"case,scan,labels\n{rows}")
    return table_path


def make_fake_prediction(grid, levels):
    """Return ``make_test_labels`` as if the networks had predicted them."""
    proposed_ras = {
        boundary: np.array([24, 8, height_mm], float)
        for boundary, height_mm in PROPOSED_HEIGHTS_MM.items()
    }
    segmentation = Segmentation.from_labels(make_test_labels(), grid)
    return StaticPrediction.from_segmentation(segmentation, proposed_ras).apply_levels(levels)


def use_fake_predictor(monkeypatch):
    """Replace this process's static networks. Return a list that gains each call's pipeline."""
    calls = []

    def predict(pipeline, levels, progress=None):
        calls.append(pipeline)
        prediction = make_fake_prediction(pipeline.grid, levels)
        return replace(prediction, plane_orientation=pipeline.measurement_options.planes)

    monkeypatch.setattr(StaticPipeline, "predict", predict)
    return calls


def use_empty_reports(monkeypatch):
    """Skip the figures of this process's static reports, which take half of a phantom's time."""
    monkeypatch.setattr(static, "render_static_report", lambda *_arguments: "<!doctype html>")


def run_batch_in_process(source, output_directory, levels=None, **options):
    return run_batch(source, output_directory, levels, workers=0, **options)


def read_cohort_table(output_directory):
    """Return the rows of ``cohort.csv`` by case name."""
    with (output_directory / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def read_long_table(output_directory):
    with (output_directory / "cohort_long.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_tongue_volumes_ml(output_directory):
    """Return each case's tongue volume by name. It is so small that ``cohort.csv`` omits it."""
    rows = read_long_table(output_directory)
    return {
        row["case"]: float(row["value"]) for row in rows if row["measure"] == "tongue_volume_ml"
    }


def read_private_table(output_directory):
    """Return the rows of ``private_sources.csv`` by case name, after checking its first line."""
    with (output_directory / "private_sources.csv").open(encoding="utf-8", newline="") as file:
        assert file.readline().startswith("PRIVATE")
        return {row["case"]: row for row in csv.DictReader(file)}


def find_files_containing(directory, text):
    """Return the relative paths of the files whose path or content has ``text``."""
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*"))
    return {
        name
        for name in names
        if (directory / name).is_file()
        and (text in name or text.encode() in (directory / name).read_bytes())
    }


def get_label_mtimes(output_directory):
    """Return the modification time of each case's label image, by directory name."""
    paths = output_directory.glob("*/labels.nii.gz")
    return {path.parent.name: path.stat().st_mtime_ns for path in paths}


def inject_commit_hang(case_names, marker_directory):
    """Make this process hang just before it moves the results of ``case_names`` into place.

    It first writes its pid to ``<case>.pid`` in ``marker_directory``. A case hangs only once.
    """
    commit = StagingArea.commit

    def commit_or_hang(staging_area, *arguments):
        case_name = staging_area.output_directory.name
        marker_path = marker_directory / f"{case_name}.pid"
        if case_name in case_names and not marker_path.exists():
            marker_path.with_suffix(".tmp").write_text(str(os.getpid()))
            marker_path.with_suffix(".tmp").replace(marker_path)
            threading.Event().wait()
        commit(staging_area, *arguments)

    StagingArea.commit = commit_or_hang


def inject_crash(case_name, stderr_line):
    """Make this process print ``stderr_line`` and exit when it starts the case ``case_name``."""
    create_case_pipeline = job.create_case_pipeline

    def create_pipeline_or_crash(case, inference_options):
        if case.name == case_name:
            print(stderr_line, file=sys.stderr, flush=True)
            os._exit(9)
        return create_case_pipeline(case, inference_options)

    job.create_case_pipeline = create_pipeline_or_crash
