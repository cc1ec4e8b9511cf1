"""How a prediction was made."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from .flags import FlagCode


class QualityDict(TypedDict):
    """A stored ``QualityEstimate``."""

    confidence: float | None
    artefacts: list[str]
    structure_confidences: NotRequired[dict[str, float]]


class ProvenanceDict(TypedDict, total=False):
    """A stored ``Provenance``. A key that does not apply is absent."""

    models: dict[str, str]
    device: str
    precision: str
    device_fallback: str | None
    quality: QualityDict
    edited: bool


@dataclass(frozen=True, kw_only=True)
class InferenceRun:
    """The networks that ran, and where.

    Attributes
    ----------
    model_checksums
        The SHA-256 of each network's weights, by role.
    device, precision
        Such as ``"cpu"`` and ``"float32"``.
    device_fallback
        The error that made inference move from a GPU to the CPU, or None.
    """

    model_checksums: dict[str, str]
    device: str
    precision: str
    device_fallback: str | None = None


@dataclass(frozen=True, kw_only=True)
class QualityEstimate:
    """The networks' assessment of a static scan.

    Attributes
    ----------
    confidence
        The expected Dice of the pharyngeal airway, or None if a paper's network segmented it.
    artifacts
        Those detected among ``METAL``, ``MOTION`` and ``DEFACED``.
    structure_confidences
        The certainty, from 0 to 1, of each tissue and of the nasal cavity, by name.
    """

    confidence: float | None
    artifacts: tuple[FlagCode, ...] = ()
    structure_confidences: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """How a prediction was made.

    Attributes
    ----------
    inference
        None if no network ran.
    quality
        None for a series, and for labels that the user supplied.
    is_edited
        Whether a person has changed the masks since.
    """

    inference: InferenceRun | None = None
    quality: QualityEstimate | None = None
    is_edited: bool = False

    @classmethod
    def from_dict(cls, data: ProvenanceDict) -> "Provenance":
        """Restore a provenance from the output of ``to_dict``."""
        inference = None
        if "models" in data:
            inference = InferenceRun(
                model_checksums=data["models"],
                device=data["device"],
                precision=data["precision"],
                device_fallback=data["device_fallback"],
            )
        quality = None
        if "quality" in data:
            quality = QualityEstimate(
                confidence=data["quality"]["confidence"],
                artifacts=tuple(map(FlagCode, data["quality"]["artefacts"])),
                structure_confidences=data["quality"].get("structure_confidences", {}),
            )
        return cls(inference=inference, quality=quality, is_edited=data.get("edited", False))

    def to_dict(self) -> ProvenanceDict:
        """Return the provenance as JSON-compatible values."""
        data = ProvenanceDict()
        if self.inference is not None:
            data["models"] = {
                str(role): checksum for role, checksum in self.inference.model_checksums.items()
            }
            data["device"] = str(self.inference.device)
            data["precision"] = self.inference.precision
            data["device_fallback"] = self.inference.device_fallback
        if self.quality is not None:
            data["quality"] = {
                "confidence": self.quality.confidence,
                "artefacts": [code.value for code in self.quality.artifacts],
                "structure_confidences": self.quality.structure_confidences,
            }
        if self.is_edited:
            data["edited"] = True
        return data
