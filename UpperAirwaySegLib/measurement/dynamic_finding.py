"""The finding of a series, in one sentence."""

from ..core.anatomy import AirwayRegion
from .airway.dynamic_sites import Site
from .dynamic_schema import (
    DynamicMeasurements,
    get_caliber_keys,
    get_frame_values,
    get_position_key,
)
from .dynamic_tables import format_percentage, get_dynamic_rows
from .quality import Quality
from .rows import Row

_LOCATIONS: dict[str | None, str] = {
    AirwayRegion.NASOPHARYNGEAL: "in the nasopharynx",
    Site.RETROPALATAL: "behind the soft palate",
    Site.RETROGLOSSAL: "behind the tongue",
    Site.EPIGLOTTIC: "behind the epiglottis",
    AirwayRegion.LARYNGEAL: "in the larynx",
}


def describe_series_finding(measurements: DynamicMeasurements) -> str:
    """Return one sentence on where the airway closes or, if it does not, where it is narrowest.

    It rests only on the calibres of ``measurements`` that are valid, and names those that are not.
    """
    rows = {row.key: row for row in get_dynamic_rows(measurements)}
    minima = {key: _get_min_row(rows, key) for key in get_caliber_keys(measurements)}
    valid_keys = [key for key, row in minima.items() if row.quality == Quality.VALID]
    if not valid_keys:
        return "No finding is stated, because no site has a valid calibre."

    curves = measurements["curves"]
    closed_keys = [key for key in valid_keys if curves[key]["closures"]]
    if closed_keys:
        closed_keys.sort(key=lambda key: -(curves[key]["closed_fraction"] or 0))
        clauses = [_describe_closures(measurements, key) for key in closed_keys]
        verb = "is closed" if len(measurements["frames"]) == 1 else "closes"
        sentence = f"The airway {verb} {_join_phrases(clauses)}"
    else:
        key = min(valid_keys, key=lambda key: minima[key].value or 0)
        sentence = _describe_minimum(measurements, key, minima[key])

    unresolved_keys = [key for key in valid_keys if curves[key]["unresolved_fraction"]]
    if unresolved_keys and not closed_keys:
        locations = _list_locations(measurements, unresolved_keys)
        sentence += f"; the pixels cannot rule out a closure {locations}"
    if invalid_keys := [key for key in minima if key not in valid_keys]:
        sentence += f"; it has no valid calibre {_list_locations(measurements, invalid_keys)}"
    return f"{sentence}."


def _get_min_row(rows: dict[str, Row], curve_key: str) -> Row:
    curve_name, _, unit_suffix = curve_key.rpartition("_")
    return rows[f"{curve_name}_min_{unit_suffix}"]


def _join_phrases(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _list_locations(measurements: DynamicMeasurements, curve_keys: list[str]) -> str:
    return _join_phrases([_describe_location(measurements, key) for key in curve_keys])


def _describe_location(measurements: DynamicMeasurements, curve_key: str) -> str:
    slices = measurements.get("slices")
    if slices is None:
        return _LOCATIONS[curve_key.partition("_")[0]]
    index = [entry["curve"] for entry in slices].index(curve_key)
    location = _LOCATIONS.get(slices[index]["part"], "")
    if len(slices) == 1:
        return location or "in this slice"
    return f"{location} in slice {index}".strip()


def _describe_position(position_mm: float) -> str:
    direction = "above" if round(position_mm) < 0 else "below"
    return f"{abs(position_mm):.0f} mm {direction} the hard palate"


def _describe_closures(measurements: DynamicMeasurements, curve_key: str) -> str:
    statistics = measurements["curves"][curve_key]
    closures = statistics["closures"] or []
    longest = max(closures, key=lambda closure: (closure["duration_s"] or 0, closure["frames"]))
    text, details = _describe_location(measurements, curve_key), []
    if len(measurements["frames"]) > 1:
        if statistics["closed_fraction"] is not None:
            text += f" for {format_percentage(statistics['closed_fraction'])} of the time"
        details.append({1: "once", 2: "twice"}.get(len(closures), f"{len(closures)} times"))
    if longest["position_mm"] is not None:
        details.append(_describe_position(longest["position_mm"]))
    return f"{text} ({', '.join(details)})" if details else text


def _describe_minimum(measurements: DynamicMeasurements, curve_key: str, minimum: Row) -> str:
    details = [f"{minimum.value_text} {minimum.unit}"]
    frames = zip(
        get_frame_values(measurements, curve_key),
        get_frame_values(measurements, get_position_key(curve_key)),
        strict=True,
    )
    position_mm = next((position for value, position in frames if value == minimum.value), None)
    if position_mm is not None:
        details.append(_describe_position(position_mm))
    location = _describe_location(measurements, curve_key)
    return f"No closure is seen, and the airway is narrowest {location} ({', '.join(details)})"
