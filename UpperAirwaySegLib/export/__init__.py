"""Writing results: label files, the result directory, and DICOM."""
