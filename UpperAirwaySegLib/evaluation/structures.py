"""Which structures can be scored, when a prediction and its reference label different ones."""

from collections.abc import Sequence

from ..core.anatomy import LATERAL_WALLS, LUMEN, PHARYNX_PARTS, STATIC_STRUCTURES, STRUCTURES
from ..core.segmentation import Segmentation

#: The five parts of a divided airway, from superior to inferior.
AIRWAY_PARTS = ("nasal_cavity", *PHARYNX_PARTS)
#: Unions that are scored too. The airways above and below the hard palate are Xie's two objects.
STRUCTURE_GROUPS: dict[str, tuple[str, ...]] = {
    "airway_pharynx": PHARYNX_PARTS,
    "airway_above_palate": ("nasal_cavity", "nasopharynx"),
    "airway_below_palate": ("retropalatal_airway", "retroglossal_airway", "laryngeal_airway"),
    "lateral_walls": LATERAL_WALLS,
}
#: In the order of the tables' rows.
SCORED_STRUCTURES = (*STRUCTURES, *STRUCTURE_GROUPS)


def find_comparable_structures(
    prediction: Segmentation,
    reference: Segmentation,
    airway_parts: Sequence[str],
    *,
    has_whole_walls: bool,
) -> dict[str, tuple[str, ...]]:
    """Find the ``SCORED_STRUCTURES`` that ``reference`` annotates and ``prediction`` can resolve.

    Parameters
    ----------
    airway_parts
        The parts that the reference's undivided airway covers.
    has_whole_walls
        Whether either wall label of the reference covers both parts of the lateral walls.

    Returns
    -------
    For each structure, the names of the masks whose union it is in both segmentations.
    """
    annotated = _find_annotated_structures(reference)
    predicted_parts = prediction.masks.keys() & AIRWAY_PARTS
    resolved = annotated
    if "airway" in prediction.masks:
        # A part that the prediction lacks may be inside its undivided airway.
        resolved = annotated - (set(AIRWAY_PARTS) - predicted_parts)

    components: dict[str, tuple[str, ...]] = {
        name: (name,) for name in STATIC_STRUCTURES if name in resolved
    }
    if has_whole_walls and not annotated.isdisjoint(LATERAL_WALLS):
        for name in LATERAL_WALLS:
            components.pop(name, None)
        components["lateral_walls"] = LATERAL_WALLS
    if "airway" in reference.masks:
        components["airway"] = ("airway", *airway_parts)
    elif not annotated.isdisjoint(AIRWAY_PARTS) and predicted_parts <= annotated:
        components["airway"] = LUMEN
    for name, members in STRUCTURE_GROUPS.items():
        if resolved.issuperset(members):
            components[name] = members
    return components


def _find_annotated_structures(reference: Segmentation) -> set[str]:
    """Return the ``STATIC_STRUCTURES`` that ``reference`` labels, or shows to be closed."""
    annotated = reference.masks.keys() & STATIC_STRUCTURES
    indices = [index for index, part in enumerate(PHARYNX_PARTS) if part in annotated]
    if indices and "airway" not in reference.masks:
        # An empty part between two labelled parts is closed, not unannotated.
        annotated.update(PHARYNX_PARTS[min(indices) : max(indices)])
    return annotated
