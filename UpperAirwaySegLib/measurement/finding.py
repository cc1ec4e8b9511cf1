"""One sentence that says where the airway is closed or narrowest."""

from .dynamic_finding import describe_series_finding
from .quality import Quality
from .schema import Measurements
from .tables import get_rows

#: Each region's phrase, by the first word of its row keys, from the top.
_REGION_PHRASES = {
    "nasopharynx": "in the nasopharynx",
    "retropalatal": "behind the soft palate",
    "retroglossal": "behind the tongue",
}
_LOWER_REGIONS = ("retropalatal", "retroglossal")


def describe_finding(measurements: Measurements) -> str:
    """Return where the airway of ``measurements`` is closed or narrowest, from valid rows only.

    The sentence names a retropalatal or retroglossal region that has no valid minimum, since the
    airway may be narrower there.
    """
    if measurements["mode"] != "static":
        return describe_series_finding(measurements)
    values = {
        row.key: row.value
        for row in get_rows(measurements)
        if row.value is not None and row.quality == Quality.VALID
    }
    regions = [region for region in _REGION_PHRASES if f"{region}_min_area_mm2" in values]
    missing_regions = [region for region in _LOWER_REGIONS if region not in regions]
    if len(missing_regions) == len(_LOWER_REGIONS) and "airway_min_area_mm2" in values:
        regions, missing_regions = ["airway"], []  # The lumen is undivided.
    if not regions:
        return "The airway's narrowest point was not measured reliably."

    areas_mm2 = {region: values[f"{region}_min_area_mm2"] for region in regions}
    closed_regions = [region for region in regions if not areas_mm2[region]]
    region = min(regions, key=lambda region: areas_mm2[region])
    depth_mm = values.get(f"{region}_min_area_below_palate_mm")
    locations = [_join_phrases(closed_regions or [region])]
    if depth_mm is not None and len(closed_regions) < 2:
        locations.append(f"{depth_mm:.0f} mm below the hard palate")
    location = ", ".join(filter(None, locations))
    if closed_regions:
        length_mm = sum(values.get(f"{name}_closure_length_mm", 0) for name in closed_regions)
        has_length = length_mm and "nasopharynx" not in closed_regions
        clauses = ["is closed", f"for {length_mm:.1f} mm" if has_length else "", location]
    else:
        # Where a region is missing, this is not known to be the narrowest point of the airway.
        area = f"{areas_mm2[region]:.0f}" if areas_mm2[region] >= 1 else "under 1"
        clauses = ["is narrowest", location, f"({area} mm\u00b2)"]
        if missing_regions:
            clauses = [f"narrows to {area} mm\u00b2", location]
    sentence = " ".join(filter(None, ["The airway", *clauses]))
    if missing_regions:
        sentence += f"; it was not measured reliably {_join_phrases(missing_regions, 'or')}"
    return f"{sentence}."


def _join_phrases(regions: list[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(_REGION_PHRASES.get(region, "") for region in regions)
