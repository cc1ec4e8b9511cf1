"""The options of the pipeline's three stages: inference, measurement and export.

Each ``create`` method validates and normalizes arguments as the public API takes them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError, Parameter
from .enums import Device, Mode, MovieView, PlaneOrientation, parse_choice
from .frame_sets import FrameSet, format_intervals, parse_frame_set, select_frames


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    """How the networks run.

    Attributes
    ----------
    model_directory
        Trained models that replace the shipped ones, or None.
    """

    device: Device = Device.AUTO
    model_directory: Path | None = None

    @classmethod
    def create(cls, device: str = "auto", model: str | Path | None = None) -> "InferenceOptions":
        """Build the options. Raise ``InputError`` if ``device`` is not a ``Device`` value."""
        return cls(
            device=parse_choice(Device, device, Parameter.DEVICE),
            model_directory=None if model is None else Path(model),
        )


@dataclass(frozen=True, kw_only=True)
class MeasurementOptions:
    """How a prediction is measured.

    Attributes
    ----------
    fat_threshold
        Static scans: V1 and V2 ignore voxels under this fraction of the fat pads' mean intensity.
        None means the default.
    planes
        Static scans: the orientation of the proposed planes and of the axial sections.
    frame_time_s
        Series: the time between frames, which overrides the file's frame times.
    ranges
        Series: frame sets that get their own statistics, by name, as text such as ``"0-99,120"``.
    exclude
        Series: the frames that are left out of all statistics, as such text.
    """

    fat_threshold: float | None = None
    planes: PlaneOrientation = PlaneOrientation.ANATOMICAL
    frame_time_s: float | None = None
    ranges: Mapping[str, str] = field(default_factory=dict)
    exclude: str = ""

    @classmethod
    def create(
        cls,
        *,
        fat_threshold: float | None = None,
        planes: str = "anatomical",
        frame_time_s: float | None = None,
        ranges: Mapping[str, FrameSet] | None = None,
        exclude: FrameSet = "",
    ) -> "MeasurementOptions":
        """Build the options, so that equal choices give equal objects.

        Raises
        ------
        InputError
            If ``fat_threshold`` is outside [0, 1), ``frame_time_s`` is not positive and finite, a
            frame set is malformed, a range lacks a name or frames, or ``planes`` is unknown.
        """
        if fat_threshold is not None and not 0 <= fat_threshold < 1:
            raise InputError(
                f"The tongue-fat threshold {fat_threshold} is out of range.",
                parameter=Parameter.FAT_THRESHOLD,
                remedy="Set {parameter} to a fraction from 0 to below 1.",
            )
        if frame_time_s is not None and not 0 < frame_time_s < math.inf:
            raise InputError(
                f"The frame time {frame_time_s} s is out of range.",
                parameter=Parameter.FRAME_TIME,
                remedy="Set {parameter} to more than zero seconds.",
            )
        normalized_ranges = {
            str(name): format_intervals(parse_frame_set(frames))
            for name, frames in (ranges or {}).items()
        }
        for name, frames in normalized_ranges.items():
            if not name.strip() or not frames:
                raise InputError(
                    f"The range {name}={frames} is incomplete.",
                    parameter=Parameter.RANGES,
                    remedy="Give {parameter} a name and frames, as in asleep=0-99.",
                )
        return cls(
            fat_threshold=None if fat_threshold is None else float(fat_threshold),
            planes=parse_choice(PlaneOrientation, planes, Parameter.PLANES),
            frame_time_s=None if frame_time_s is None else float(frame_time_s),
            ranges=normalized_ranges,
            exclude=format_intervals(parse_frame_set(exclude)),
        )

    @property
    def has_frame_options(self) -> bool:
        """Whether any option that applies only to a series is set."""
        return bool(self.ranges or self.exclude) or self.frame_time_s is not None

    def check_frame_count(self, frame_count: int) -> None:
        """Raise ``InputError`` unless the frame sets fit a series of ``frame_count`` frames."""
        for frames in self.ranges.values():
            select_frames(frames, frame_count)
        if select_frames(self.exclude, frame_count).all():
            raise InputError(
                f"All {frame_count} frames are excluded.",
                parameter=Parameter.EXCLUDE,
                remedy="Remove some from {parameter}.",
            )


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """What a result's files contain.

    Attributes
    ----------
    title
        The heading of ``report.html``, which otherwise identifies nobody.
    movie
        Series: the view of ``movie.gif``, or None for no movie.
    cfd
        Static scans: whether to write the wall, inlet and outlet of a flow simulation.
    pdf
        Whether to write the report as a PDF too.
    """

    title: str | None = None
    movie: MovieView | None = None
    cfd: bool = False
    pdf: bool = False

    @classmethod
    def create(
        cls,
        *,
        title: str | None = None,
        movie: str | None = None,
        cfd: bool = False,
        pdf: bool = False,
    ) -> "ExportOptions":
        """Build the options. Raise ``InputError`` if ``movie`` is not a ``MovieView`` value."""
        view = parse_choice(MovieView, movie, Parameter.MOVIE) if movie else None
        return cls(title=title, movie=view, cfd=bool(cfd), pdf=bool(pdf))

    def check_mode(self, mode: Mode) -> None:
        """Raise ``InputError`` if a requested file cannot be made for an image of ``mode``."""
        if self.cfd and mode != Mode.STATIC:
            raise InputError(
                f"CFD surfaces need a static scan, but the mode is {mode}. "
                "Save the result without them."
            )
        if self.movie is not None and mode == Mode.STATIC:
            raise InputError(
                "The scan is static, so it has no movie.",
                parameter=Parameter.MODE,
                remedy="Set {parameter} if it is a cine.",
            )
        if self.movie == MovieView.SURFACE and mode != Mode.DYNAMIC_3D:
            raise InputError(
                f"A surface movie needs a 3D+time series, but the mode is {mode}.",
                parameter=Parameter.MOVIE,
                remedy="Set {parameter} to overlay.",
            )
