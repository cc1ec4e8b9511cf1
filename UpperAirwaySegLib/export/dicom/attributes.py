"""The codes and series attributes that the Segmentation and the structured report share."""

from typing import TypedDict

import highdicom as hd
from pydicom.sr.coding import Code

from ...core.anatomy import Structure
from ...version import VERSION
from ..result_directory import GENERATOR_NAME

PRIVATE_CODING_SCHEME = "99UASEG"


class InstanceArguments(TypedDict):
    """The keyword arguments that highdicom's Segmentation and ComprehensiveSR both take."""

    series_instance_uid: str
    series_number: int
    series_description: str
    sop_instance_uid: str
    instance_number: int
    manufacturer: str
    manufacturer_model_name: str
    software_versions: str
    device_serial_number: str
    coding_schemes: list[hd.coding_schemes.CodingSchemeIdentificationItem]


def create_instance_arguments(series_number: int, series_description: str) -> InstanceArguments:
    """Return the arguments for the only instance of a new series with this number and text."""
    scheme = hd.coding_schemes.CodingSchemeIdentificationItem(
        PRIVATE_CODING_SCHEME, name=GENERATOR_NAME
    )
    return InstanceArguments(
        series_instance_uid=hd.UID(),
        series_number=series_number,
        series_description=series_description,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer=GENERATOR_NAME,
        manufacturer_model_name=GENERATOR_NAME,
        software_versions=VERSION,
        device_serial_number="none",
        coding_schemes=[scheme],
    )


def get_structure_code(structure: Structure) -> Code:
    """Return the DICOM code of ``structure``."""
    scheme, value, meaning = structure.code.split("^")
    return Code(value, scheme, meaning)
