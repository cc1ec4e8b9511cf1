"""The published volumes that a report shows beside its own. They are not normal ranges.

The source is the manual tracings in Table 4 of Bommineni et al., Academic Radiology 2023.
"""

from typing import NamedTuple


class CohortVolume(NamedTuple):
    """One structure's mean and standard deviation in 206 adults, of whom 59% had sleep apnoea."""

    mean_ml: float
    standard_deviation_ml: float


BOMMINENI_VOLUMES = {
    "retropalatal_airway": CohortVolume(3.5, 1.8),
    "retroglossal_airway": CohortVolume(6.7, 3.3),
    "mandible": CohortVolume(55.8, 12.6),
    "tongue": CohortVolume(84.1, 18.4),
    "other_tongue": CohortVolume(29.5, 10.7),
    "soft_palate": CohortVolume(8.6, 2.8),
    "epiglottis": CohortVolume(1.5, 0.8),
    "fat_pads": CohortVolume(4.4, 1.8),
    "retropalatal_walls": CohortVolume(11.1, 4.2),
    "retroglossal_walls": CohortVolume(9.7, 3.8),
}
