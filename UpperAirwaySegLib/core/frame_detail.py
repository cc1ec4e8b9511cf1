"""What the networks estimate in one frame of a series, besides the lumen's mask."""

import base64
import zlib
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np
from scipy import ndimage

from .geometry import Grid
from .segmentation import Mask, MaskDict, get_enclosing_box
from .types import Array, Box

#: The stored value of a fraction of 1.
FRACTION_SCALE = 255
#: A smaller fraction is stored as zero, which keeps the map's box small.
MIN_STORED_FRACTION = 0.03
#: Labels that differ from the networks' lumen in a larger fraction of their voxels are measured
#: without the networks' air fractions.
MAX_LOCAL_EDIT_FRACTION = 0.05


class FractionMapDict(TypedDict):
    """A stored ``FractionMap``. ``values`` is the base64 of its zlib-compressed values."""

    support: MaskDict
    values: str


class FrameDetailDict(TypedDict, total=False):
    """A stored ``FrameDetail``. The shift is in voxel coordinates, like the proposed points."""

    air_fraction: FractionMapDict
    soft_palate: MaskDict
    epiglottis: MaskDict
    confidence: float
    head_shift_ijk: list[float]


@dataclass(frozen=True, eq=False)
class FractionMap:
    """A sparse image of fractions. None stands for one that is zero everywhere.

    Attributes
    ----------
    support
        The voxels whose fraction is not zero.
    values
        Their fractions (n,) in array order, as uint8 multiples of ``1 / FRACTION_SCALE``.
    """

    support: Mask
    values: Array

    @classmethod
    def from_array(cls, fractions: Array, box: Box | None = None) -> "FractionMap | None":
        """Quantize ``fractions`` (k, j, i), from 0 to 1, that cover ``box`` or the whole grid."""
        is_stored = fractions >= MIN_STORED_FRACTION
        support = Mask.from_array(is_stored, box) if box else Mask.from_array(is_stored)
        if support is None:
            return None
        values = np.rint(FRACTION_SCALE * np.minimum(fractions[is_stored], 1.0))
        return cls(support, values.astype(np.uint8))

    @classmethod
    def from_dict(cls, data: FractionMapDict) -> "FractionMap":
        """Restore a map from the output of ``to_dict``."""
        values = np.frombuffer(zlib.decompress(base64.b64decode(data["values"])), np.uint8)
        return cls(Mask.from_dict(data["support"]), values)

    def to_dict(self) -> FractionMapDict:
        """Return the map as JSON-compatible values."""
        return {
            "support": self.support.to_dict(),
            "values": base64.b64encode(zlib.compress(self.values.tobytes())).decode(),
        }

    def to_array(self, box: Box) -> Array:
        """Return the fractions as float32 over ``box``, which must contain the support."""
        is_stored = self.support.to_array(box)
        fractions = np.zeros(is_stored.shape, np.float32)
        fractions[is_stored] = self.values / np.float32(FRACTION_SCALE)
        return fractions


@dataclass(frozen=True, kw_only=True)
class FrameDetail:
    """The estimates of one frame, on the series' grid. Each is None if it is not available.

    Attributes
    ----------
    air_fraction
        The fraction of each voxel that is lumen, whatever the levels.
    soft_palate, epiglottis
        The tissues that the calibres are measured against.
    confidence
        The expected Dice of the lumen.
    head_shift_ras
        The skull's displacement in millimetres from where the levels were proposed.
    """

    air_fraction: FractionMap | None = None
    soft_palate: Mask | None = None
    epiglottis: Mask | None = None
    confidence: float | None = None
    head_shift_ras: tuple[float, ...] | None = None

    @classmethod
    def from_dict(cls, data: FrameDetailDict, grid: Grid) -> "FrameDetail":
        """Restore the output of ``to_dict`` onto the series' ``grid``."""
        air, shift_ijk = data.get("air_fraction"), data.get("head_shift_ijk")
        palate, epiglottis = data.get("soft_palate"), data.get("epiglottis")
        return cls(
            air_fraction=FractionMap.from_dict(air) if air else None,
            soft_palate=Mask.from_dict(palate) if palate else None,
            epiglottis=Mask.from_dict(epiglottis) if epiglottis else None,
            confidence=data.get("confidence"),
            head_shift_ras=tuple(grid.ijk_to_ras[:3, :3] @ shift_ijk) if shift_ijk else None,
        )

    def to_dict(self, grid: Grid) -> FrameDetailDict:
        """Return the estimates on the series' ``grid`` as JSON-compatible values."""
        data = FrameDetailDict()
        if self.air_fraction:
            data["air_fraction"] = self.air_fraction.to_dict()
        if self.soft_palate:
            data["soft_palate"] = self.soft_palate.to_dict()
        if self.epiglottis:
            data["epiglottis"] = self.epiglottis.to_dict()
        if self.confidence is not None:
            data["confidence"] = float(self.confidence)
        if self.head_shift_ras is not None:
            data["head_shift_ijk"] = (grid.ras_to_ijk[:3, :3] @ self.head_shift_ras).tolist()
        return data

    def apply_edit(self, previous: Mask | None, edited: Mask | None) -> Self:
        """Return the estimates once a person has changed the untrimmed lumen.

        The labels replace the air fractions within one voxel of each change, and in the whole
        frame after a large edit. No tissue remains where lumen was added.

        Parameters
        ----------
        previous, edited
            The lumen that these estimates belong to, and the person's.
        """
        if edited is previous or (edited and edited.equals(previous)):
            return self
        if edited is None:
            return replace(self, air_fraction=None, confidence=None)
        support = self.air_fraction.support if self.air_fraction else None
        masks = (previous, edited, support, self.soft_palate, self.epiglottis)
        box = get_enclosing_box(filter(None, masks))
        is_lumen = edited.to_array(box)
        is_changed = is_lumen ^ previous.to_array(box) if previous else is_lumen

        def remove_added_lumen(tissue: Mask | None) -> Mask | None:
            return tissue and Mask.from_array(tissue.to_array(box) & ~(is_changed & is_lumen), box)

        air_fraction = None
        if self.air_fraction and is_changed.sum() <= MAX_LOCAL_EDIT_FRACTION * is_lumen.sum():
            is_near_change = ndimage.maximum_filter(is_changed, size=3)
            fractions = np.where(is_near_change, is_lumen, self.air_fraction.to_array(box))
            air_fraction = FractionMap.from_array(fractions, box)
        return replace(
            self,
            air_fraction=air_fraction,
            soft_palate=remove_added_lumen(self.soft_palate),
            epiglottis=remove_added_lumen(self.epiglottis),
            confidence=None,
        )


@dataclass(frozen=True)
class FrameSegmentation:
    """The networks' output for one frame: its untrimmed ``lumen``, if any, and its ``detail``."""

    lumen: Mask | None
    detail: FrameDetail = FrameDetail()
