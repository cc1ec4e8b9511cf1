"""The choices that users make by name. The values are part of the public API."""

from enum import StrEnum

from ..errors import InputError, Parameter


class Mode(StrEnum):
    """The type of acquisition. ``resolve_mode`` replaces ``AUTO`` with one of the others."""

    AUTO = "auto"
    STATIC = "static"
    SAGITTAL_CINE = "sagittal-cine"
    AXIAL_CINE = "axial-cine"
    DYNAMIC_3D = "dynamic-3d"


CINE_MODES = (Mode.SAGITTAL_CINE, Mode.AXIAL_CINE)


class Device(StrEnum):
    """The hardware that runs the networks."""

    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    MPS = "mps"


class PlaneOrientation(StrEnum):
    """Whether a static scan's proposed planes and axial sections follow the head or the scanner."""

    ANATOMICAL = "anatomical"
    SCANNER = "scanner"


class MovieView(StrEnum):
    """What a movie shows: the labels over the images, or the airway's 3D surface."""

    OVERLAY = "overlay"
    SURFACE = "surface"


def parse_choice[Choice: StrEnum](choices: type[Choice], text: str, parameter: Parameter) -> Choice:
    """Return the member of ``choices`` whose value is ``text``.

    Raises
    ------
    InputError
        If there is none. The error refers to ``parameter``.
    """
    try:
        return choices(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not a valid {parameter}.",
            parameter=parameter,
            remedy=f"Set {{parameter}} to one of: {', '.join(choices)}.",
        ) from None
