"""The scans and series that the benchmarks time."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import search_path  # noqa: F401
from processes import call_in_subprocess
from scipy import ndimage

from support.series import make_series, write_series
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.datasets.synthetic import synthesize_scan
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.pipeline.factory import create_pipeline

#: The centre of a resampled scan, relative to the posterior nasal spine.
CENTER_OFFSET_RAS = (0, -10, -18)
#: The value of a resampled scan's 99th percentile, and the standard deviation of its noise.
BRIGHT_INTENSITY = 1000
NOISE_SIGMA = 15
#: The occluded fraction of the retropalatal lumen in each frame of one breath.
BREATH_OCCLUSIONS = (0, 0.2, 0.4, 0.6, 1, 0.4)


@dataclass(frozen=True, kw_only=True)
class ScanInput:
    """A static scan of ``size`` voxels at ``spacing_mm``, both along R, A and S."""

    size: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]

    @property
    def name(self):
        return " x ".join(map(str, self.size))

    def create_grid(self, center_ras):
        """Return the axis-aligned RAS grid around ``center_ras``."""
        ijk_to_ras = np.diag([*self.spacing_mm, 1])
        ijk_to_ras[:3, 3] = center_ras - np.multiply(self.size, self.spacing_mm) / 2
        return Grid(self.size[::-1], ijk_to_ras)

    def create_image(self, source_path=None):
        """Resample the head in ``source_path``, or the synthetic one, around its airway.

        Rician noise is added, so that the file decompresses as slowly as a real scan.
        """
        source = read_scan(source_path) if source_path else synthesize_scan()
        hard_palate = create_pipeline(source).propose_levels()[Boundary.HARD_PALATE]
        grid = self.create_grid(np.add(hard_palate.point_ras, CENTER_OFFSET_RAS))
        to_source = source.grid.ras_to_ijk @ grid.ijk_to_ras
        offset = transform_points(to_source, (0, 0, 0))[::-1]
        scaled = source.voxels * (BRIGHT_INTENSITY / np.percentile(source.voxels, 99))
        signal = ndimage.affine_transform(
            scaled, to_source[2::-1, 2::-1], offset, grid.shape, order=1
        )
        noise = np.random.default_rng(0).normal(0, NOISE_SIGMA, (2, *grid.shape))
        return Scan(np.hypot(signal + noise[0], noise[1]).astype(np.int16), grid.ijk_to_ras)

    def write_file(self, path, source_path=None):
        """Write the result of ``create_image(source_path)`` to ``path``."""
        write_scan(self.create_image(source_path), path)


@dataclass(frozen=True, kw_only=True)
class SeriesInput:
    """A synthetic series whose airway closes periodically. ``grid_options`` size a cine."""

    name: str
    mode: Mode
    frame_count: int
    grid_options: dict[str, float] = field(default_factory=dict)

    def create_image(self):
        """Render the series."""
        occlusions = np.resize(BREATH_OCCLUSIONS, self.frame_count).tolist()
        return make_series(self.mode, occlusions, **self.grid_options)

    def write_file(self, path, source_path=None):
        """Write the series to ``path``. It is always synthetic, so ``source_path`` is ignored."""
        write_series(self.create_image(), path)


LARGE_SCAN = ScanInput(size=(512, 512, 58), spacing_mm=(0.508, 0.508, 3.0))
SMALL_SCAN = ScanInput(size=(128, 128, 88), spacing_mm=(2.0, 2.0, 2.0))
SCANS = (LARGE_SCAN, SMALL_SCAN)

SAGITTAL_CINE = SeriesInput(
    name="sagittal cine, 300 x 192 x 192",
    mode=Mode.SAGITTAL_CINE,
    frame_count=300,
    grid_options={"pixel_count": 192, "pixel_mm": 1.1},
)
AXIAL_CINE = SeriesInput(
    name="axial cine, 300 x 192 x 192",
    mode=Mode.AXIAL_CINE,
    frame_count=300,
    grid_options={"pixel_count": 192, "pixel_mm": 1.1},
)
SMALL_CINE = SeriesInput(
    name="sagittal cine, 30 x 68 x 68",
    mode=Mode.SAGITTAL_CINE,
    frame_count=30,
    grid_options={"pixel_count": 68, "pixel_mm": 2.9},
)
SHORT_VOLUME_SERIES = SeriesInput(
    name="3D+time, 20 x 133 x 113 x 46", mode=Mode.DYNAMIC_3D, frame_count=20
)
LONG_VOLUME_SERIES = SeriesInput(
    name="3D+time, 960 x 133 x 113 x 46", mode=Mode.DYNAMIC_3D, frame_count=960
)


def prepare_file(benchmark_input, work_directory, source_path):
    """Return the NIfTI file of ``benchmark_input`` in ``work_directory``, written if absent."""
    path = work_directory / f"{re.sub(r'[^a-zA-Z0-9]+', '-', benchmark_input.name)}.nii.gz"
    if not path.exists():
        staging_path = work_directory / "partial.nii.gz"
        call_in_subprocess(benchmark_input.write_file, staging_path, source_path)
        staging_path.rename(path)
    return path


@contextmanager
def open_work_directory(path):
    """Yield the directory ``path``, created if necessary, or a temporary one if it is None."""
    with TemporaryDirectory() as name:
        directory = (path or Path(name)).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        yield directory


def add_work_arguments(parser):
    """Add the options ``work`` and ``prepare`` to ``parser``."""
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep and reuse the inputs here")
    parser.add_argument("--prepare", action="store_true", help="only write the inputs")


def add_scan_argument(parser):
    """Add the optional positional argument ``source_path`` to ``parser``."""
    parser.add_argument(
        "source_path",
        nargs="?",
        type=Path,
        metavar="SCAN",
        help="a head MRI to resample, instead of the synthetic scan",
    )
