"""Exporting a static result as DICOM. highdicom is slow to import, so import this package late."""

from .writer import check_dicom_export, write_dicom_result

__all__ = ["check_dicom_export", "write_dicom_result"]
