"""The roles of the networks, and the configuration that is stored with each one's weights."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, NotRequired, TypedDict

from ..core.enums import Mode
from ..core.flags import FlagCode
from ..core.geometry import Grid
from ..core.types import Array
from ..networks.unet import Architecture, ArchitectureDict, Network
from .bias_correction import BiasCorrectedImage
from .roi import (
    CineRoi,
    CineRoiDict,
    SliceRoi,
    SliceRoiDict,
    VolumeRoi,
    VolumeRoiDict,
    create_covering_grid,
)


class NetworkRole(StrEnum):
    """What a network is for. The value is stored in ``model.json``, and names its directory."""

    LOCATOR = "locator"
    TISSUES = "tissues"
    UPPER_LUMEN = "upper_lumen"
    LOWER_LUMEN = "lower_lumen"
    ARTIFACTS = "artefacts"
    SAGITTAL_LOCATOR = "sagittal_locator"
    SAGITTAL_LUMEN = "sagittal_lumen"
    AXIAL_LOCATOR = "axial_locator"
    AXIAL_LUMEN = "axial_lumen"
    VOLUME_LUMEN = "volume_lumen"
    # The remaining roles have no shipped model. A ``BaselineMethod`` defines their behaviour.
    XIE_UPPER = "xie_upper"
    XIE_LOWER = "xie_lower"
    XIE_SAGITTAL = "xie_sagittal"
    XIE_AXIAL = "xie_axial"
    XIE_VOLUME = "xie_volume"
    BOMMINENI = "bommineni"


class CineRoles(NamedTuple):
    """The two default networks of a cine mode."""

    locator: NetworkRole
    lumen: NetworkRole


#: The networks whose probabilities are fused into a static scan's labels.
STATIC_SEGMENTATION_ROLES = (NetworkRole.TISSUES, NetworkRole.UPPER_LUMEN, NetworkRole.LOWER_LUMEN)
STATIC_ROLES = (NetworkRole.LOCATOR, *STATIC_SEGMENTATION_ROLES)
CINE_ROLES = {
    Mode.SAGITTAL_CINE: CineRoles(NetworkRole.SAGITTAL_LOCATOR, NetworkRole.SAGITTAL_LUMEN),
    Mode.AXIAL_CINE: CineRoles(NetworkRole.AXIAL_LOCATOR, NetworkRole.AXIAL_LUMEN),
}
LOCATOR_ROLES = (NetworkRole.LOCATOR, NetworkRole.SAGITTAL_LOCATOR, NetworkRole.AXIAL_LOCATOR)
#: The labels of the artefact network.
ARTIFACT_LABELS = (FlagCode.METAL, FlagCode.MOTION, FlagCode.DEFACED)


class ModelConfigDict(TypedDict):
    """A stored ``ModelConfig``. At most one of the last three keys holds its ``roi``."""

    role: str
    architecture: ArchitectureDict
    spacing_mm: float
    labels: list[str]
    region: VolumeRoiDict | None
    window: NotRequired[CineRoiDict | None]
    slicing: NotRequired[SliceRoiDict | None]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """What is needed to build a network and to prepare its input.

    Attributes
    ----------
    spacing_mm
        The voxel size of the network's input.
    labels
        The names of the classes after the background or, for a locator, of the landmarks.
    roi
        Where the network runs. A locator has None, because it runs on the whole image.
    """

    role: NetworkRole
    architecture: Architecture
    spacing_mm: float
    labels: tuple[str, ...]
    roi: VolumeRoi | CineRoi | SliceRoi | None = None

    @classmethod
    def from_dict(cls, data: ModelConfigDict) -> "ModelConfig":
        """Restore a configuration from the output of ``to_dict``.

        Raises
        ------
        ValueError
            If a role or landmark is unknown, or there is more than one ROI.
        """
        if data["role"] not in list(NetworkRole):
            raise ValueError(f"role={data['role']!r} is not one of {', '.join(NetworkRole)}")
        rois: list[VolumeRoi | CineRoi | SliceRoi] = []
        if volume_roi := data["region"]:
            rois.append(VolumeRoi.from_dict(volume_roi))
        if cine_roi := data.get("window"):
            rois.append(CineRoi.from_dict(cine_roi))
        if slice_roi := data.get("slicing"):
            rois.append(SliceRoi.from_dict(slice_roi))
        if len(rois) > 1:
            raise ValueError(f"{' and '.join(roi.STORED_KEY for roi in rois)} exclude each other")
        return cls(
            role=NetworkRole(data["role"]),
            architecture=Architecture.from_dict(data["architecture"]),
            spacing_mm=float(data["spacing_mm"]),
            labels=tuple(data["labels"]),
            roi=rois[0] if rois else None,
        )

    def to_dict(self) -> ModelConfigDict:
        """Return the configuration as JSON-compatible values."""
        return {
            "role": str(self.role),
            "architecture": self.architecture.to_dict(),
            "spacing_mm": self.spacing_mm,
            "labels": [str(label) for label in self.labels],
            "region": self.roi.to_dict() if isinstance(self.roi, VolumeRoi) else None,
            "window": self.roi.to_dict() if isinstance(self.roi, CineRoi) else None,
            "slicing": self.roi.to_dict() if isinstance(self.roi, SliceRoi) else None,
        }

    @property
    def is_locator(self) -> bool:
        """Whether the network detects landmarks instead of classifying voxels."""
        return self.role in LOCATOR_ROLES

    @property
    def context_slices(self) -> int:
        """The number of extra input slices on either side of the output; zero for a 3D network."""
        return self.architecture.context_slices or 0

    def get_roi[Roi: (VolumeRoi, CineRoi, SliceRoi)](self, roi_type: type[Roi]) -> Roi:
        """Return ``roi``. Raise ``ValueError`` if it is not of ``roi_type``."""
        if not isinstance(self.roi, roi_type):
            raise ValueError(f"{roi_type.STORED_KEY} is null, but role={self.role} requires it")
        return self.roi

    def create_input_grid(self, bounds_ras: Array, image: BiasCorrectedImage) -> Grid | None:
        """Return the network's grid over ``bounds_ras`` (2, 3), or None if outside ``image``."""
        return create_covering_grid(
            bounds_ras,
            image.scan.grid,
            self.spacing_mm,
            self.architecture.size_multiples_ras,
            image.lattice_origin_ras,
        )


@dataclass(frozen=True)
class Model:
    """A trained network, with its configuration and the SHA-256 of its weights file."""

    config: ModelConfig
    network: Network
    sha256: str


type ModelsByRole = dict[NetworkRole, Model]
