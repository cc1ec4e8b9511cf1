"""The arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.anatomy import LEVEL_DESCRIPTIONS
from ..core.enums import Device, Mode, MovieView, PlaneOrientation
from ..errors import Parameter

if TYPE_CHECKING:
    from ..core.levels import Levels

#: The return value of ``add_subparsers``, which has no public type.
type Subparsers = Any

#: The flag by which an error message refers to each option.
FLAG_NAMES = {parameter: f"--{parameter.replace('_', '-')}" for parameter in Parameter} | {
    Parameter.FRAME_TIME: "--frame-time",
    Parameter.METHOD: "--recipe",
    Parameter.RANGES: "--range",
    Parameter.ROLES: "--only",
    Parameter.SCAN: "scan",
    Parameter.START_FROM: "--from",
    Parameter.VALIDATION_FRACTION: "--validation",
}
MODE_CHOICES = [mode.value for mode in Mode]


def add_output_argument(parser: ArgumentParser, metavar: str = "OUT") -> None:
    """Add the required ``--output`` to ``parser``, shown as ``metavar``."""
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar=metavar, help="the output directory"
    )


def add_pipeline_arguments(parser: ArgumentParser) -> None:
    """Add the options of ``segment``, ``measure`` and ``batch`` to ``parser``."""
    for level, description in LEVEL_DESCRIPTIONS.items():
        parser.add_argument(
            f"--{level.replace('_', '-')}",
            type=float,
            metavar="MM",
            help=f"height of {description}, along the patient's superior axis",
        )
    parser.add_argument(
        "--planes",
        choices=[orientation.value for orientation in PlaneOrientation],
        default="anatomical",
        help="orient proposed planes and axial sections by the head (default) or the scanner",
    )
    parser.add_argument("--series", metavar="PATTERN", help="a DICOM series number or description")
    parser.add_argument(
        "--fat-threshold",
        type=float,
        metavar="FRACTION",
        help="for V1 and V2, ignore voxels under this fraction of the fat pads' mean (default 0.1)",
    )
    parser.add_argument("--title", metavar="TEXT", help="the heading of the report")
    parser.add_argument(
        "--pdf", action="store_true", help="also write report.pdf and, with --dicom, report.dcm"
    )
    parser.add_argument(
        "--cfd",
        action="store_true",
        help="also write the pharynx's wall, inlet and outlet for a flow simulation",
    )
    parser.add_argument(
        "--dicom",
        action="store_true",
        help="also write a DICOM SEG and a structured report, which identify the patient",
    )
    add_device_argument(parser)
    parser.add_argument("--model", type=Path, metavar="DIR", help="an output directory of train")

    dynamic_group = parser.add_argument_group(
        "dynamic MRI",
        "Frames count from 0, as in 0-99,120. The superior level is the top of the hard palate "
        "in a sagittal cine, and the floor of the sphenoid sinus in 3D+time.",
    )
    dynamic_group.add_argument("--mode", choices=MODE_CHOICES, default="auto")
    dynamic_group.add_argument(
        "--frame-time", type=float, metavar="SECONDS", help="overrides the file's frame times"
    )
    dynamic_group.add_argument(
        "--range",
        action="append",
        default=[],
        metavar="NAME=FRAMES",
        help="frames that get their own statistics, such as asleep=0-99; may be repeated",
    )
    dynamic_group.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="FRAMES",
        help="frames to leave out of all statistics, such as swallows",
    )
    dynamic_group.add_argument(
        "--movie", choices=[view.value for view in MovieView], help="also write movie.gif"
    )


def get_levels(args: Namespace) -> "Levels":
    """Return the levels that are set in ``args``."""
    from ..core.levels import Levels

    return Levels(**{level.value: getattr(args, level) for level in LEVEL_DESCRIPTIONS})


def add_device_argument(parser: ArgumentParser) -> None:
    """Add ``--device`` to ``parser``."""
    parser.add_argument("--device", choices=[device.value for device in Device], default="auto")


def add_label_map_argument(parser: ArgumentParser) -> None:
    """Add ``--label-map`` to ``parser``."""
    parser.add_argument(
        "--label-map",
        metavar="FILE|standard",
        help='a JSON file such as {"1": "tongue"}, or standard for UpperAirwaySeg\'s label values',
    )
