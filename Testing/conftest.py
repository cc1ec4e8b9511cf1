"""Fixtures that all tests share. Library imports are local, so a unit test loads only its own."""

import hashlib
import os
import warnings
from collections import OrderedDict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from support.paths import REPOSITORY_ROOT

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

SLICER_TEST_DIRECTORY = Path(__file__).parent / "slicer_app"
MAX_CACHED_OUTPUTS = 60

# `make test` runs these in a second environment, on Slicer's Python.
collect_ignore = [] if find_spec("slicer") else [SLICER_TEST_DIRECTORY]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(SLICER_TEST_DIRECTORY):
            item.add_marker("slicer")


@pytest.fixture(scope="session")
def network_output_cache():
    return OrderedDict()


@pytest.fixture
def cached_inference(network_output_cache, monkeypatch):
    """Reuse a network's output for an identical input, to speed up tests that repeat a scan.

    A test that compares two runs of the networks must not use this fixture.
    """
    from UpperAirwaySegLib.inference.device import InferenceDevice

    run_uncached = InferenceDevice.run_network

    def run_network(device, network, images, **options):
        if device.backend != "cpu":
            return run_uncached(device, network, images, **options)
        digest = hashlib.sha256(images.contiguous().numpy()).digest()
        key = network, tuple(options.items()), device.precision, images.shape, digest
        if key not in network_output_cache:
            network_output_cache[key] = run_uncached(device, network, images, **options)
        network_output_cache.move_to_end(key)
        if len(network_output_cache) > MAX_CACHED_OUTPUTS:
            network_output_cache.popitem(last=False)
        return network_output_cache[key].clone()

    monkeypatch.setattr(InferenceDevice, "run_network", run_network)


@pytest.fixture(scope="session")
def public_scans_directory():
    """The directory that holds the files of Training/sources.csv."""
    default_directory = REPOSITORY_ROOT.parent / "shared" / "data"
    directory = Path(os.environ.get("UPPER_AIRWAY_SEG_SCANS", default_directory))
    if not (directory / "static").is_dir():
        pytest.skip("the public scans are absent")
    return directory


@pytest.fixture(scope="session")
def atlas():
    from UpperAirwaySegLib.datasets.synthetic import read_atlas

    return read_atlas()


@pytest.fixture(scope="session")
def head_scan(atlas):
    """A synthetic scan in LPS order, with anisotropic spacing that a NIfTI header holds exactly."""
    from UpperAirwaySegLib.core.geometry import Grid
    from UpperAirwaySegLib.datasets.synthetic import synthesize_scan

    affine = atlas.grid.downsample(np.array([1, 1, 2])).ijk_to_ras @ np.diag([1.375, 1.5, 1, 1])
    scan = synthesize_scan(atlas, Grid((83, 118, 105), affine))
    return scan.reorder((0, 1, 2), (True, True, False))


@pytest.fixture(scope="session")
def head_result(head_scan):
    from UpperAirwaySegLib import segment

    return segment(head_scan)


@pytest.fixture(scope="session")
def head_path(head_scan, tmp_path_factory):
    from UpperAirwaySegLib.io.writers import write_scan

    path = tmp_path_factory.mktemp("scan") / "head.nii.gz"
    write_scan(head_scan, path)
    return path


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Ignore highdicom's unclosed databases, which the collector finds during any later test.

    A filter that is added here overrides the markers that turn warnings into errors.
    """
    warnings.filterwarnings("ignore", "unclosed database", ResourceWarning)
