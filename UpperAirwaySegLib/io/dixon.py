"""Reading the Dixon fat and water images that accompany a scan."""

from pathlib import Path

from ..core.image import Scan, Series
from .formats import is_image_file
from .readers import read_scan


def read_dixon_image(path: Path, image_type: str, scan_path: Path) -> Scan | Series:
    """Read a Dixon image. In DICOM, prefer the series whose ImageType is ``image_type``.

    Parameters
    ----------
    path
        An image as for ``read_scan``. If it does not exist, it is a pattern that selects a series
        in ``scan_path``.
    image_type
        ``fat`` or ``water``.
    scan_path
        The file or directory of the scan that is segmented.

    Returns
    -------
    The image, on its own grid.

    Raises
    ------
    ScanError
        If the image cannot be read, is ambiguous, or is marked as another Dixon type.
    """
    if path.exists():
        source_path, pattern = path, None
    else:
        source_path, pattern = scan_path, str(path)
    if is_image_file(source_path):
        # A pattern cannot select from these formats, so it is reported as a missing file.
        return read_scan(path)

    from .dicom.reader import read_dicom_dixon_image  # pydicom is slow to import

    return read_dicom_dixon_image(source_path, pattern, image_type)
