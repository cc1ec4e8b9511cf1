"""Reading DICOM. pydicom is slow to import, so import all modules but ``detection`` late."""
