"""Writing scans and tables. Wrap a call in ``write_atomically`` to protect an existing file."""

__lazy_modules__ = ["SimpleITK"]  # it is slow to import, and few runs need it

import csv
from collections.abc import Iterable
from pathlib import Path

import SimpleITK as sitk

from ..core.image import Scan
from .formats import NIFTI_SUFFIXES
from .nifti import write_nifti
from .nrrd import write_nrrd
from .sitk_images import to_sitk_image


def write_scan(scan: Scan, path: Path) -> None:
    """Write the voxels and geometry of ``scan``, and no other metadata.

    Parameters
    ----------
    path
        The output file. Its suffix selects NIfTI, NRRD or another format that ITK writes.

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    name = path.name.lower()
    if name.endswith(NIFTI_SUFFIXES):
        write_nifti(path, [scan.voxels], scan.grid)
    elif name.endswith(".nrrd"):
        write_nrrd(path, scan.voxels, scan.grid)
    else:
        image = to_sitk_image(scan.voxels, scan.grid)
        try:
            sitk.WriteImage(image, path, useCompression=True, compressionLevel=1)
        except RuntimeError as error:
            raise OSError(
                f"{path.name} could not be written. Check its suffix and the free disk space."
            ) from error


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write ``rows``, the header included, to ``path`` as UTF-8. None becomes an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
