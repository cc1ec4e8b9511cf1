"""Writing a table of cases for ``upper-airway-seg train``, and the files that it refers to."""

import json
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.levels import LandmarkPoints
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.io.sitk_images import to_sitk_image
from UpperAirwaySegLib.io.writers import write_csv

from .sources import Source

CASE_TABLE_COLUMNS = ("scan", "labels", "landmarks", "unlabelled", "roles", "weight")
#: Most scans are IXI, which is a single protocol, so the others are oversampled by this factor.
NON_IXI_WEIGHT = 3.0


def get_sampling_weight(source: Source) -> float:
    """Return the relative frequency with which training samples the static MRI ``source``."""
    return 1.0 if source.is_ixi else NON_IXI_WEIGHT


class CaseWriter:
    """Collects the rows of ``cases.csv``, and writes their files to ``output_directory``.

    The methods that write a file take its ``name`` without suffix, and return its path relative to
    the table.
    """

    def __init__(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self._output_directory = output_directory
        self._rows: list[tuple[object, ...]] = []

    @property
    def case_count(self) -> int:
        """The number of cases added so far."""
        return len(self._rows)

    def add_case(
        self,
        *,
        scan_path: Path,
        label_path: Path,
        landmarks_path: Path,
        ignore_mask_path: Path | None = None,
        roles: Sequence[NetworkRole],
        weight: float,
    ) -> None:
        """Append a row.

        Parameters
        ----------
        scan_path, label_path, landmarks_path, ignore_mask_path
            The case's files, absolute or relative to the table.
        roles
            The networks that the case supervises.
        weight
            Its relative sampling frequency.
        """
        self._rows.append(
            (scan_path, label_path, landmarks_path, ignore_mask_path, " ".join(roles), weight)
        )

    def write_volume(self, name: str, voxels: Array, grid: Grid) -> Path:
        """Write ``voxels`` (k, j, i) on ``grid`` as 3D NIfTI."""
        path = Path(f"{name}.nii.gz")
        sitk.WriteImage(to_sitk_image(voxels, grid), self._output_directory / path)
        return path

    def write_landmarks(self, name: str, landmarks_ras: LandmarkPoints) -> Path:
        """Write ``landmarks_ras`` as JSON, rounded to 0.1 mm."""
        path = Path(f"{name}.json")
        data = {landmark: point.round(1).tolist() for landmark, point in landmarks_ras.items()}
        (self._output_directory / path).write_text(json.dumps(data), encoding="utf-8")
        return path

    def write_table(self) -> None:
        """Write ``cases.csv``."""
        write_csv(self._output_directory / "cases.csv", [CASE_TABLE_COLUMNS, *self._rows])
