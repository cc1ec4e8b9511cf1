"""The JSON sidecar that BIDS defines, and that dcm2niix writes beside each image."""

import json
from collections.abc import Mapping
from pathlib import Path

from .formats import get_image_stem

MAX_SIDECAR_BYTES = 16 << 20

#: A sidecar's values by key. They are not validated, and their text may identify the patient.
type Sidecar = Mapping[str, object]


def get_sidecar_path(image_path: Path) -> Path:
    """Return the path that the sidecar of the image file at ``image_path`` would have."""
    return image_path.with_name(f"{get_image_stem(image_path)}.json")


def read_sidecar(image_path: Path) -> Sidecar:
    """Read the sidecar of ``image_path``. It is empty if it is absent, or not a JSON object."""
    path = get_sidecar_path(image_path)
    try:
        if not path.is_file() or path.stat().st_size > MAX_SIDECAR_BYTES:
            return {}
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
