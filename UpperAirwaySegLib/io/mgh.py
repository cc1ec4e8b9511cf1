"""FreeSurfer's MGH images, which are named MGZ when gzipped. nibabel decodes the header."""

from pathlib import Path

import numpy as np

from ..core.limits import check_size
from ..errors import ScanError
from .lazy_frames import FrameLayout, LazyFrames, read_header_bytes
from .stored_image import StoredImage, make_unreadable_file_error


def read_mgh(path: Path) -> StoredImage:
    """Read the file at ``path``. It has no frame times, since it stores only a repetition time.

    Raises
    ------
    ScanError
        If the file is damaged or too large, or has no geometry.
    """
    from nibabel.freesurfer import mghformat  # Slicer does not bundle nibabel

    data, is_gzipped = read_header_bytes(path, mghformat.header_dtype.itemsize)
    if len(data) < mghformat.header_dtype.itemsize:
        raise make_unreadable_file_error(path)
    # MGHHeader would substitute a default geometry for one that is marked as invalid.
    [fields] = np.frombuffer(data, mghformat.header_dtype)
    is_known_type = fields["type"] in mghformat.data_type_codes.value_set()
    if fields["version"] != 1 or fields["dims"].min() < 1 or not is_known_type:
        raise make_unreadable_file_error(path)
    if fields["goodRASFlag"] <= 0:
        raise ScanError(
            f"{path.name} marks its geometry as invalid (goodRASFlag is not set). "
            "Convert the scan again from DICOM."
        )
    shape = tuple(fields["dims"][::-1].tolist())
    check_size(shape, path.name)
    header = mghformat.MGHHeader(data, check=False)
    layout = FrameLayout(
        shape=shape,
        dtype=header.get_data_dtype(),
        offset=mghformat.DATA_OFFSET,
        gzip_start=0 if is_gzipped else None,
    )
    frames = LazyFrames(path, layout).load_if_small()
    return StoredImage(frames=frames, ijk_to_ras=np.asarray(header.get_affine(), float))
