"""The sequence parameters that determine an image's contrast. None of them is free text."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """What DICOM attributes or a BIDS sidecar state about a scan. None means not stated.

    Attributes
    ----------
    repetition_time_ms, echo_time_ms, inversion_time_ms, flip_angle_deg
        The timing and the flip angle. Only an inversion recovery has an inversion time.
    is_gradient_echo
        True for a gradient echo, and False for a spin echo.
    is_steady_state_free_precession
        Whether transverse coherence is kept, as in TrueFISP, FIESTA, CISS or a balanced FFE.
    is_contrast_enhanced
        Whether a contrast agent was given.
    is_fat_suppressed
        Whether fat was saturated or not excited, or the image is a Dixon water image.
    has_magnetization_transfer
        Whether a magnetization-transfer pulse was applied.
    """

    repetition_time_ms: float | None = None
    echo_time_ms: float | None = None
    inversion_time_ms: float | None = None
    flip_angle_deg: float | None = None
    is_gradient_echo: bool | None = None
    is_steady_state_free_precession: bool | None = None
    is_contrast_enhanced: bool | None = None
    is_fat_suppressed: bool | None = None
    has_magnetization_transfer: bool | None = None
