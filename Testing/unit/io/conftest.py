"""Fixtures for the tests of readers and writers."""

import pytest

from support.image_files import make_random_frames
from UpperAirwaySegLib.io import lazy_frames


@pytest.fixture
def frames():
    return make_random_frames()


@pytest.fixture
def two_frame_blocks(frames, monkeypatch):
    """Shrink the block size, so that even ``frames`` are read on demand."""
    monkeypatch.setattr(lazy_frames, "BLOCK_BYTES", 2 * frames[0].nbytes)
