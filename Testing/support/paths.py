"""Locations in the checkout."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
LIBRARY_DIRECTORY = REPOSITORY_ROOT / "UpperAirwaySegLib"
