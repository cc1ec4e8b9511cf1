"""Frames of a pharynx with a soft palate and an epiglottis, whose three gaps are known.

The posterior wall is flat, at A = ``WALL_MM``. The levels are those of ``BOUNDARY_HEIGHTS_MM``.
"""

from dataclasses import dataclass

import numpy as np

from support.measuring import BOUNDARY_HEIGHTS_MM
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.frame_detail import FractionMap, FrameDetail
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.prediction import DynamicPrediction
from UpperAirwaySegLib.core.segmentation import Mask

WALL_MM = 9.6
LUMEN_DEPTH_MM = 18.0
#: The lumen's width from left to right in 3D.
LUMEN_WIDTH_MM = 18.0
FIELD_OF_VIEW_MM = (36, 96)
SAMPLE_MM = 0.1
SITES = ("retropalatal", "retroglossal", "epiglottic")


@dataclass(frozen=True, kw_only=True)
class Pharynx:
    """One frame. The palate hangs from S = 72 mm to its tip, with air in front of the uvula.

    The tongue bulges at S = 36 to 42 mm, and the epiglottis stands at S = 18 to 30 mm.
    """

    palate_gap_mm: float = 6.0
    tongue_gap_mm: float = 12.0
    epiglottis_gap_mm: float = 9.0
    tip_height_mm: float = 54.0

    def rasterize(self, pixel_mm):
        """Return the fractions (S, A) of air, soft palate and epiglottis in each pixel."""
        depth_mm, height_mm = (
            np.arange(SAMPLE_MM / 2, size_mm, SAMPLE_MM) for size_mm in FIELD_OF_VIEW_MM
        )
        depth_mm, height_mm = depth_mm - WALL_MM, height_mm[:, None]

        def create_block(back_mm, thickness_mm, bottom_mm, top_mm):
            is_in_depth = (depth_mm > back_mm) & (depth_mm < back_mm + thickness_mm)
            return is_in_depth & (height_mm > bottom_mm) & (height_mm < top_mm)

        palate = create_block(self.palate_gap_mm, 6, self.tip_height_mm, 72)
        palate |= create_block(self.palate_gap_mm, LUMEN_DEPTH_MM, 60, 72)
        tongue = create_block(self.tongue_gap_mm, LUMEN_DEPTH_MM, 36, 42)
        epiglottis = create_block(self.epiglottis_gap_mm, 3, 18, 30)
        air = create_block(0, LUMEN_DEPTH_MM, 0, 96) & ~palate & ~tongue & ~epiglottis
        factor = round(pixel_mm / SAMPLE_MM)
        return [
            mask.reshape(len(mask) // factor, factor, -1, factor).mean(axis=(1, 3))
            for mask in (air, palate, epiglottis)
        ]


def make_pharynx_prediction(frames, pixel_mm=3.0, mode=Mode.SAGITTAL_CINE, **detail_fields):
    """Return the prediction that perfect networks would give for the ``Pharynx`` ``frames``.

    Each of ``detail_fields`` is a list of one field of each frame's ``FrameDetail``.
    """
    slice_count = 1 if mode == Mode.SAGITTAL_CINE else round(LUMEN_WIDTH_MM / pixel_mm)
    padding = ((0, 0), (0, 0), (0, 0) if mode == Mode.SAGITTAL_CINE else (1, 1))
    fractions_by_frame = {
        frame: [
            np.pad(fractions[..., None].repeat(slice_count, axis=2), padding)
            for fractions in frame.rasterize(pixel_mm)
        ]
        for frame in set(frames)
    }
    masks, details = [], []
    for index, frame in enumerate(frames):
        air, palate, epiglottis = fractions_by_frame[frame]
        masks.append(Mask.from_array(air > 0.5))
        fields = {
            "air_fraction": FractionMap.from_array(air),
            "soft_palate": Mask.from_array(palate >= 0.5),
            "epiglottis": Mask.from_array(epiglottis >= 0.5),
        }
        fields |= {name: values[index] for name, values in detail_fields.items()}
        details.append(FrameDetail(**fields))
    grid = Grid.create_axis_aligned((0, pixel_mm / 2, pixel_mm / 2), air.shape[::-1], pixel_mm)
    prediction = DynamicPrediction(
        mode=mode,
        grid=grid,
        masks=masks,
        trimmed=[None] * len(masks),
        details=details,
        proposed_ras={
            boundary: np.array([0.0, 20, height_mm])
            for boundary, height_mm in BOUNDARY_HEIGHTS_MM.items()
        },
    )
    return prediction.apply_levels(Levels())


def get_gaps_mm(frame_entry):
    return [frame_entry[f"{site}_gap_mm"] for site in SITES]
