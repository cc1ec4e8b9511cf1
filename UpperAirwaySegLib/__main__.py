"""``python -m UpperAirwaySegLib`` is the command line."""

from .cli import run

raise SystemExit(run())
