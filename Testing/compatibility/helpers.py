"""Readers and comparisons that allow added keys, columns and files, but no removed ones."""

import csv
import json
import shlex
from pathlib import Path

import pytest
import SimpleITK as sitk

from support.cli import run_cli

STATIC_OPTIONS = "--inferior -120 --fat inputs/fat.nii.gz --water inputs/water.nii.gz"
#: Keys whose values are prose, or describe the run instead of the labels.
NON_MEASUREMENT_KEYS = ("message", "provenance", "confidence")


def assert_command_status(command_line, expected_status=0):
    assert run_cli(*shlex.split(command_line)) == expected_status


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_measurements(result_directory):
    return read_json(Path(result_directory, "measurements.json"))


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_csv_header(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return next(csv.reader(file))


def read_voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def get_flag_codes(measurements):
    return {flag["code"] for flag in measurements["flags"]}


def list_files(directory):
    paths = Path(directory).rglob("*")
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


def collect_key_paths(value, prefix=""):
    """Return every nested key as a dotted path. The items of a list share one path."""
    if isinstance(value, list):
        return set().union(*(collect_key_paths(item, f"{prefix}[]") for item in value))
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}" for key in value}
    return paths.union(*(collect_key_paths(value[key], f"{prefix}.{key}") for key in value))


def assert_keys_preserved(actual, expected):
    assert not collect_key_paths(expected) - collect_key_paths(actual)


def assert_values_preserved(actual, expected, ignored_keys=NON_MEASUREMENT_KEYS, path=""):
    """Compare recursively. Numbers may differ by 0.1% or 0.001, and ``actual`` may add keys."""
    if isinstance(expected, dict):
        for key in expected.keys() - set(ignored_keys):
            assert key in actual, f"{path}.{key} is missing"
            assert_values_preserved(actual[key], expected[key], ignored_keys, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, expected_item in enumerate(expected):
            assert_values_preserved(actual[index], expected_item, ignored_keys, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-3), path
    else:
        assert actual == expected, path


def assert_layout_preserved(actual_directory, expected_directory):
    """Check file names, CSV columns, and the keys of measurements.json and measurements.csv."""
    expected_files = list_files(expected_directory)
    assert not expected_files - list_files(actual_directory)
    for name in expected_files:
        actual, expected = Path(actual_directory, name), Path(expected_directory, name)
        if expected.suffix == ".csv":
            assert not set(read_csv_header(expected)) - set(read_csv_header(actual)), name
        if expected.name == "measurements.json":
            assert_keys_preserved(read_json(actual), read_json(expected))
        if expected.name == "measurements.csv":
            actual_keys = {row["measure"] for row in read_csv_rows(actual)}
            assert not {row["measure"] for row in read_csv_rows(expected)} - actual_keys, name
