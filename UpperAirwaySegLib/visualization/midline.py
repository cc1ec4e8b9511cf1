"""The outlined midline image that a result directory stores in place of its scan."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

from ..core.geometry import Grid
from ..core.image import Scan
from ..core.segmentation import Segmentation
from .overlays import render_overlay
from .view_geometry import ViewPlane, ViewRegion

MIDLINE_PIXEL_MM = 0.4
#: The PNG text chunk that holds the image's ``ijk_to_ras``, as JSON.
_AFFINE_KEY = "UpperAirwaySeg ijk_to_ras"
_AFFINE_DECIMALS = 5


@dataclass(frozen=True, eq=False)
class MidlineImage:
    """An RGB midsagittal slice with the structures' outlines, cropped to exclude the face.

    Attributes
    ----------
    grid
        The positions of its pixels, of shape (1, rows, columns).
    """

    image: Image.Image
    grid: Grid

    @classmethod
    def render(cls, scan: Scan | None, segmentation: Segmentation) -> "MidlineImage | None":
        """Render ``segmentation`` over ``scan``, or over black if that is None.

        Returns
        -------
        None if there are no labels, because only they locate the face.
        """
        if not segmentation.masks:
            return None
        region = ViewRegion.from_segmentation(segmentation)
        grid = region.create_slice_grid(ViewPlane.SAGITTAL, MIDLINE_PIXEL_MM)
        voxels = scan.voxels if scan else np.broadcast_to(np.uint8(0), segmentation.grid.shape)
        return cls(render_overlay(voxels, segmentation, grid), grid)

    @classmethod
    def read(cls, file: Path | BinaryIO) -> "MidlineImage | None":
        """Read the output of ``write``. Return None for a missing, damaged or different file."""
        try:
            with Image.open(file, formats=["PNG"]) as image:
                affine = np.array(json.loads(image.info[_AFFINE_KEY]), float).reshape(4, 4)
                return cls(image.convert("RGB"), Grid((1, image.height, image.width), affine))
        except (OSError, KeyError, ValueError, SyntaxError):  # Pillow's error for a broken chunk
            return None

    def write(self, path: Path) -> None:
        """Write the image and its geometry to ``path``, as PNG."""
        text_chunks = PngImagePlugin.PngInfo()
        affine = self.grid.ijk_to_ras.round(_AFFINE_DECIMALS) + 0.0  # never -0.0
        text_chunks.add_text(_AFFINE_KEY, json.dumps(affine.tolist()))
        self.image.save(path, "PNG", pnginfo=text_chunks, compress_level=1)

    def resample(self, grid: Grid) -> Image.Image:
        """Project the image onto ``grid``, a nearly parallel slice. Black fills the rest."""
        to_source = (self.grid.ras_to_ijk @ grid.ijk_to_ras)[:2][:, [0, 1, 3]]
        to_source[:, 2] += 0.5 - 0.5 * to_source[:, :2].sum(axis=1)  # Pillow's origin is a corner
        return self.image.transform(
            (grid.shape[2], grid.shape[1]),
            Image.Transform.AFFINE,
            tuple(to_source.ravel()),
            Image.Resampling.BICUBIC,
        )
