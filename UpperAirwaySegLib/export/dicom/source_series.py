"""The DICOM series that was segmented, which the exported objects reference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset
from pydicom.uid import MRImageStorage

from ...core.geometry import GRID_MATCH_TOLERANCE, RAS_TO_LPS, Grid, transform_points
from ...core.image import Scan
from ...core.types import Array
from ...errors import ScanError
from ...io.dicom.frames import DicomFrame
from ...io.dicom.reader import DicomLocation, find_dicom_files, format_location, read_dicom_image

#: A converted copy of a scan exceeds this correlation, even in 8 bits. A repeated scan does not.
MIN_SAME_IMAGE_CORRELATION = 0.999

#: The in-plane stride of the voxels that are correlated.
_CORRELATION_STRIDE = 3
_REQUIRED_UID_KEYWORDS = (
    "SOPClassUID",
    "SOPInstanceUID",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
)
_PATIENT_AND_STUDY_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


@dataclass(frozen=True)
class SourceSeries:
    """A static DICOM series: its ``grid``, and the frame of each slice in ``slice_frames``."""

    grid: Grid
    slice_frames: list[DicomFrame]

    @cached_property
    def grid_positions_lps(self) -> Array:
        """The centre (k, 3) of the first voxel of each slice of ``grid``."""
        first_voxels_ijk = np.outer(range(self.grid.shape[0]), (0, 0, 1))
        return transform_points(RAS_TO_LPS @ self.grid.ijk_to_ras, first_voxels_ijk)

    @cached_property
    def is_on_source_pixels(self) -> bool:
        """Whether ``grid`` has the frames' own geometry, which a corrected shear changes."""
        header = self.slice_frames[0].header
        last_pixel_ij = np.array([header.Columns, header.Rows]) - 1
        steps_lps = (RAS_TO_LPS @ self.grid.ijk_to_ras)[:3, :2].T
        errors_mm = [
            [frame.position_lps for frame in self.slice_frames] - self.grid_positions_lps,
            last_pixel_ij @ (self.slice_frames[0].steps_lps - steps_lps),
        ]
        tolerance_mm = GRID_MATCH_TOLERANCE * self.grid.spacing_mm.min() / 2
        return self.grid.shape[1:] == (header.Rows, header.Columns) and all(
            np.abs(error_mm).max() < tolerance_mm for error_mm in errors_mm
        )

    def reorder_voxels(self, voxels: Array, grid: Grid) -> Array:
        """Return a view of ``voxels`` on ``grid``, indexed by this series' (slice, row, column)."""
        return Scan(voxels, grid.ijk_to_ras).reorder_like(self.grid).voxels

    def copy_patient_and_study(self, dataset: Dataset) -> None:
        """Copy this series' patient and study attributes to ``dataset``, even if invalid."""
        header = Dataset({element.tag: element for element in self.slice_frames[0].header})
        header.add_new("SOPClassUID", "UI", MRImageStorage)  # highdicom rejects private classes
        dataset.copy_patient_and_study_information(header)
        if header.get("SpecificCharacterSet"):
            dataset.SpecificCharacterSet = header.SpecificCharacterSet


def read_source_series(
    source: DicomLocation, pattern: str | None, grid: Grid, voxels: Array | None = None
) -> SourceSeries:
    """Read a DICOM series, and check that it is the scan that was segmented.

    Parameters
    ----------
    source, pattern
        As in ``read_dicom_image``.
    grid, voxels
        The segmented scan, in any voxel order. Without ``voxels``, only the grid is compared.

    Raises
    ------
    ScanError
        If the series is another image, is dynamic, or lacks a slice or a required UID.
    """
    if not find_dicom_files(source):
        raise ScanError(
            f"There is no DICOM file in {format_location(source)}. DICOM results reference their "
            "source images, so provide the DICOM series that was segmented."
        )
    image, slice_frames = read_dicom_image(source, pattern)
    if len(slice_frames) < image.grid.shape[0]:
        raise ScanError(
            "A slice of the series is missing, so DICOM results cannot reference it. "
            "Export the whole series again, or save the result without DICOM."
        )
    if not isinstance(image, Scan):
        raise ScanError(
            f"DICOM export supports only static scans, but the source has {len(image)} frames "
            "over time. Provide the static series that was segmented."
        )
    if not _is_same_image(image, grid, voxels):
        raise ScanError(
            f"The series in {format_location(source)} is not the scan that was segmented. "
            "Provide that scan's series."
        )
    for frame in slice_frames:
        _check_required_uids(frame.header)
    return SourceSeries(image.grid, slice_frames)


def create_image_reference(frame: DicomFrame) -> Dataset:
    """Return a dataset with the UIDs of ``frame``'s image, and empty patient and study attributes.

    highdicom rejects the invalid dates and codes that anonymisers leave, so
    ``SourceSeries.copy_patient_and_study`` adds those to the finished object.
    """
    reference = Dataset()
    for keyword in _PATIENT_AND_STUDY_KEYWORDS:
        setattr(reference, keyword, None)
    for keyword in _REQUIRED_UID_KEYWORDS:
        setattr(reference, keyword, frame.header.get(keyword))
    return reference


def _check_required_uids(header: Dataset) -> None:
    for keyword in _REQUIRED_UID_KEYWORDS:
        if not header.get(keyword):
            # The message names no file, because scanners name files after the patient.
            raise ScanError(
                f"A file of the series has no {keyword}, so DICOM results cannot reference it. "
                "Export the series again with its UIDs kept or replaced, not removed."
            )


def _is_same_image(source_scan: Scan, grid: Grid, voxels: Array | None) -> bool:
    steps = np.abs((source_scan.grid.ras_to_ijk @ grid.ijk_to_ras)[:3, :3])
    if len(set(steps.argmax(axis=0))) < 3:
        return False  # The rotation between the grids is far from any permutation of the axes.
    source_scan = source_scan.reorder_like(grid)
    if not source_scan.grid.matches(grid):
        return False
    if voxels is None:
        return True
    samples = _sample_centered_intensities(voxels)
    source_samples = _sample_centered_intensities(source_scan.voxels)
    norm_product = np.linalg.norm(samples) * np.linalg.norm(source_samples)
    is_correlated = samples @ source_samples > MIN_SAME_IMAGE_CORRELATION * norm_product
    # Constant images have no correlation, but their centred samples are equal.
    return bool(is_correlated or np.array_equal(samples, source_samples))


def _sample_centered_intensities(voxels: Array) -> Array:
    samples = voxels[:, ::_CORRELATION_STRIDE, ::_CORRELATION_STRIDE].astype(float).ravel()
    return np.asarray(samples - samples.mean())
