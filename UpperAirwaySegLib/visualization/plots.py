"""Plots as inline SVG, in one style. Sizes are in CSS pixels.

The SVG is written directly, because importing matplotlib takes longer than writing a whole result.
``svg.css`` sets the text's font and outline.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup

from ..core.types import Array
from .colors import BLUE, GRAY, TEXT_COLOR

#: The two ends of an axis, or of an interval on it.
type Limits = tuple[float, float]
#: Coordinates along one axis. None and NaN are missing values.
type Coordinates = Sequence[float | None] | Array


class Margins(NamedTuple):
    """The distances from a figure's edges to its axes, in pixels."""

    left: float
    top: float
    right: float
    bottom: float


DEFAULT_MARGINS = Margins(left=46, top=18, right=8, bottom=32)
#: Ticks are at least this far apart.
TICK_SPACING_PIXELS = 22
MAX_TICK_INTERVALS = 12
#: Automatic limits extend beyond the data by this fraction of its range.
LIMIT_PADDING_FRACTION = 0.05
#: Text is not measured. This is the width of a digit, and slightly more than a mean letter's.
CHARACTER_WIDTH_PIXELS = 5.6
GRID_COLOR = "#ebebeb"

BOX_ROW_HEIGHT_PIXELS = 17
BOX_COLOR = "#edf3f8"
#: The heights of a box and of the band of its points, as fractions of a row.
BOX_HEIGHT = 0.82
JITTER_HEIGHT = 0.6

#: The multiples of this number, modulo 1, are evenly spread for any count.
_GOLDEN_RATIO_CONJUGATE = 0.618
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, kw_only=True)
class Trace:
    """A sequence of points. A missing value leaves a gap.

    Attributes
    ----------
    label
        The legend entry, if any.
    style
        ``solid`` and ``dashed`` join the points by a line, and ``points`` draws only markers.
    tooltips
        For ``points``, either no text or one for each point.
    """

    x: Coordinates
    y: Coordinates
    label: str = ""
    color: str = BLUE
    style: Literal["solid", "dashed", "points"] = "solid"
    tooltips: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Band:
    """Intervals of one axis, shaded across the plot. An interval of zero length is a line."""

    axis: Literal["x", "y"]
    intervals: Sequence[Limits]
    label: str = ""
    color: str = GRAY


@dataclass(frozen=True, kw_only=True)
class Bracket:
    """Intervals of the x axis, marked and labelled along the top of the plot."""

    intervals: Sequence[Limits]
    label: str
    color: str


@dataclass(frozen=True, kw_only=True)
class PlotAxis:
    """The label and extent of one axis.

    Attributes
    ----------
    limits
        None for limits that contain all traces and bands. Descending limits reverse the axis.
    includes_zero
        Whether those automatic limits contain zero too.
    """

    label: str
    limits: Limits | None = None
    includes_zero: bool = False


@dataclass(frozen=True, kw_only=True)
class BoxRow:
    """One row of a box plot.

    Attributes
    ----------
    values
        Missing values are omitted.
    colors, tooltips
        Either none, or one for each value.
    """

    label: str
    values: Coordinates
    colors: Sequence[str] = ()
    tooltips: Sequence[str] = ()


class _Scale(NamedTuple):
    """The linear map of an axis's ``limits`` to its ends in the figure, ``pixels``."""

    limits: Limits
    pixels: Limits

    def to_pixels(self, values: Coordinates | Sequence[Limits]) -> Array:
        (start, stop), (start_pixel, stop_pixel) = self
        fractions = (np.asarray(values, float) - start) / (stop - start)
        return np.asarray(start_pixel + fractions * (stop_pixel - start_pixel))

    def compute_ticks(self, *, is_horizontal: bool) -> list[tuple[float, str]]:
        """Return the position and label of the multiples of 1, 2 or 5 times a power of ten."""
        low, high = sorted(self.limits)
        length = abs(self.pixels[1] - self.pixels[0])
        min_step = (high - low) * max(TICK_SPACING_PIXELS / length, 1 / MAX_TICK_INTERVALS)
        magnitude = 10.0 ** math.floor(math.log10(min_step))
        for step in magnitude * np.array([1, 2, 5, 10, 20, 50]):
            indices = np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
            labels = [f"{value:z.12g}" for value in step * indices]
            label_width = CHARACTER_WIDTH_PIXELS * (max(map(len, labels), default=0) + 1)
            has_overlap = is_horizontal and label_width > length * step / (high - low)
            if step >= min_step and not has_overlap:
                break
        return list(zip(self.to_pixels(step * indices).tolist(), labels, strict=True))


def render_plot(
    traces: Sequence[Trace],
    x_axis: PlotAxis,
    y_axis: PlotAxis,
    *,
    figure_id: str,
    size: tuple[float, float],
    title: str = "",
    bands: Sequence[Band] = (),
    brackets: Sequence[Bracket] = (),
) -> Markup:
    """Render a line or scatter plot.

    Parameters
    ----------
    traces
        Drawn in order, over the ``bands`` and under the ``brackets``. They are not clipped, which
        would hide half of a line that runs along an axis.
    figure_id
        The id of the element, which must be unique in the page.
    size
        The figure's width and height.
    title
        Bold text above the axes. It takes the position of the legend, so use only one of them.

    Returns
    -------
    An ``<svg>`` element.
    """
    width, height = size
    left, top = DEFAULT_MARGINS.left, DEFAULT_MARGINS.top
    right, bottom = width - DEFAULT_MARGINS.right, height - DEFAULT_MARGINS.bottom
    x_values = [trace.x for trace in traces]
    x_values += [np.ravel(band.intervals) for band in bands if band.axis == "x"]
    y_values = [trace.y for trace in traces]
    y_values += [np.ravel(band.intervals) for band in bands if band.axis == "y"]
    x_scale = _Scale(_compute_limits(x_axis, x_values), (left, right))
    y_scale = _Scale(_compute_limits(y_axis, y_values), (bottom, top))

    svg = _create_svg(width, height, f"{y_axis.label} against {x_axis.label}")
    svg.set("id", figure_id)
    for y, label in y_scale.compute_ticks(is_horizontal=False):
        _add_line(svg, [(left, y), (right, y)], GRID_COLOR)
        _add_text(svg, label, left - 4, y + 3.5, text_anchor="end")
    center = f"translate(10 {(top + bottom) / 2:g}) rotate(-90)"
    _add_text(svg, y_axis.label, 0, 0, text_anchor="middle", transform=center)
    _draw_x_axis(svg, x_axis.label, x_scale, top, bottom)
    for band in bands:
        _draw_band(svg, band, x_scale, y_scale)
    for trace in traces:
        _draw_trace(svg, trace, x_scale.to_pixels(trace.x), y_scale.to_pixels(trace.y))
    for bracket in brackets:
        for start, stop in x_scale.to_pixels(bracket.intervals):
            outline = [(start, top + 4), (start, top), (stop, top), (stop, top + 4)]
            _add_line(svg, outline, bracket.color, stroke_width=1.5)
            _add_text(svg, bracket.label, start + 3, top + 11, fill=bracket.color)
    if title:
        _add_text(svg, title, left, top - 7.5, font_weight="bold")
    _draw_legend(svg, [trace for trace in traces if trace.label], left, top - 10)
    return _serialize_svg(svg)


def render_box_plot(
    rows: Sequence[BoxRow], axis: PlotAxis, *, width: float, label_width: float = 175
) -> Markup:
    """Render horizontal rows of jittered points, over their interquartile range and median.

    Parameters
    ----------
    rows, axis
        The rows from the top down, and their common axis.
    width, label_width
        The width of the figure, and of the rows' labels within it. Longer labels are truncated.

    Returns
    -------
    An ``<svg>`` element.
    """
    top, right = 2, width - 2 * DEFAULT_MARGINS.right
    bottom = top + BOX_ROW_HEIGHT_PIXELS * len(rows)
    scale = _Scale(_compute_limits(axis, [row.values for row in rows]), (label_width, right))
    svg = _create_svg(width, bottom + DEFAULT_MARGINS.bottom, f"Box plot of {axis.label}")
    _draw_x_axis(svg, axis.label, scale, top, bottom)
    max_label_length = int(label_width / CHARACTER_WIDTH_PIXELS)
    half_height = BOX_HEIGHT * BOX_ROW_HEIGHT_PIXELS / 2
    for row_index, row in enumerate(rows):
        row_top = top + BOX_ROW_HEIGHT_PIXELS * row_index
        y = row_top + BOX_ROW_HEIGHT_PIXELS / 2
        _add_line(svg, [(label_width, row_top), (right, row_top)], GRID_COLOR)
        label = row.label
        if len(label) > max_label_length:  # the end may be all that distinguishes two rows
            kept_length = (max_label_length - 1) // 2
            label = f"{label[:kept_length]}\u2026{label[-kept_length:]}"
        _add_text(svg, label, label_width - 4, y + 3.5, text_anchor="end")
        x = scale.to_pixels(row.values)
        indices = np.flatnonzero(np.isfinite(x)).tolist()
        if not indices:
            continue
        lower, median, upper = np.percentile(x[indices], (25, 50, 75))
        box_ys = (y - half_height, y + half_height)
        _add_rectangle(svg, (lower, upper), box_ys, fill=BOX_COLOR, stroke=GRAY)
        _add_line(svg, [(median, box_y) for box_y in box_ys], GRAY)
        for index in indices:
            jitter = JITTER_HEIGHT * ((0.5 + _GOLDEN_RATIO_CONJUGATE * index) % 1 - 0.5)
            color = row.colors[index] if row.colors else BLUE
            marker = _add_marker(svg, x[index], y + BOX_ROW_HEIGHT_PIXELS * jitter, 2.2, color)
            marker.set("fill-opacity", "0.75")
            if row.tooltips:
                _add_element(marker, "title").text = row.tooltips[index]
    return _serialize_svg(svg)


def _compute_limits(axis: PlotAxis, coordinates: Sequence[Coordinates]) -> Limits:
    if axis.limits and axis.limits[0] != axis.limits[1]:
        return axis.limits
    arrays = [np.array(values, float) for values in coordinates]
    values = np.concatenate([[0.0] if axis.includes_zero else [], *arrays])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    padding = 1.0
    if not math.isclose(low, high, abs_tol=1e-12):
        padding = LIMIT_PADDING_FRACTION * (high - low)
    if axis.includes_zero and low == 0:
        return 0.0, high + padding
    return low - padding, high + padding


def _draw_x_axis(
    svg: ElementTree.Element, label: str, scale: _Scale, top: float, bottom: float
) -> None:
    """Draw the vertical grid lines, the labels, and the lines of both axes."""
    left, right = scale.pixels
    for x, tick_label in scale.compute_ticks(is_horizontal=True):
        _add_line(svg, [(x, top), (x, bottom)], GRID_COLOR)
        _add_text(svg, tick_label, x, bottom + 13, text_anchor="middle")
    _add_text(svg, label, (left + right) / 2, bottom + 28, text_anchor="middle")
    _add_line(svg, [(left, top), (left, bottom), (right, bottom)], GRAY)


def _draw_trace(svg: ElementTree.Element, trace: Trace, x: Array, y: Array) -> None:
    """Draw points in the style of ``trace``, at the positions ``x`` and ``y`` in pixels."""
    indices = np.flatnonzero(np.isfinite(x + y))
    if trace.style == "points":
        for index in indices.tolist():
            marker = _add_marker(svg, x[index], y[index], 3, trace.color)
            if trace.tooltips:
                _add_element(marker, "title").text = trace.tooltips[index]
        return
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
        points = np.column_stack([x[run], y[run]]).tolist()
        if len(points) == 1:  # it belongs to no line segment, so only a marker can show it
            _add_marker(svg, x[run[0]], y[run[0]], 1, trace.color)
        elif points and trace.style == "dashed":
            _add_line(svg, points, trace.color, stroke_width=1.2, stroke_dasharray="4 2")
        elif points:
            _add_line(svg, points, trace.color, stroke_width=1.5, stroke_linecap="round")


def _draw_band(svg: ElementTree.Element, band: Band, x_scale: _Scale, y_scale: _Scale) -> None:
    scale = x_scale if band.axis == "x" else y_scale
    for interval in band.intervals:
        start, stop = sorted(
            scale.to_pixels(interval).clip(min(scale.pixels), max(scale.pixels)).tolist()
        )
        # An interval narrower than a pixel is visible only by its edge.
        stroke = band.color if stop - start <= 1 else "none"
        xs, ys = (
            ((start, stop), y_scale.pixels) if band.axis == "x" else (x_scale.pixels, (start, stop))
        )
        _add_rectangle(
            svg, xs, ys, fill=band.color, fill_opacity=0.2, stroke=stroke, stroke_opacity=0.7
        )
        if band.label and band.axis == "x":
            _add_text(svg, band.label, start + 3, min(ys) + 10)
        elif band.label:
            y = start + 11 if stop > start else start - 3
            _add_text(svg, band.label, max(xs) - 3, y, text_anchor="end")


def _draw_legend(svg: ElementTree.Element, traces: Sequence[Trace], x: float, y: float) -> None:
    for trace in traces:
        sample_x = x + np.array([7] if trace.style == "points" else [0, 14])
        sample = Trace(x=(), y=(), color=trace.color, style=trace.style)
        _draw_trace(svg, sample, sample_x, np.full(len(sample_x), y))
        _add_text(svg, trace.label, x + 18, y + 3.5)
        x += 24 + 0.9 * CHARACTER_WIDTH_PIXELS * len(trace.label)


def _create_svg(width: float, height: float, description: str) -> ElementTree.Element:
    attributes = {"class": "plot", "role": "img", "aria-label": description}
    attributes |= {"width": f"{width:g}", "height": f"{height:g}"}
    return ElementTree.Element("svg", attributes, viewBox=f"0 0 {width:g} {height:g}")


def _serialize_svg(svg: ElementTree.Element) -> Markup:
    source = ElementTree.tostring(svg, encoding="unicode", short_empty_elements=False)
    return Markup(_INVALID_XML_CHARACTERS.sub("\ufffd", source))


def _add_element(
    parent: ElementTree.Element, tag: str, **attributes: str | float
) -> ElementTree.Element:
    """Append an element. Underscores in the names of ``attributes`` become hyphens."""
    element = ElementTree.SubElement(parent, tag)
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.5g}")
    return element


def _add_text(
    svg: ElementTree.Element, text: str, x: float, y: float, **attributes: str | float
) -> None:
    _add_element(svg, "text", x=x, y=y, **{"fill": TEXT_COLOR} | attributes).text = text


def _add_line(
    svg: ElementTree.Element,
    points: Sequence[Sequence[float]],
    color: str,
    **attributes: str | float,
) -> None:
    text = " ".join(f"{x:.2f},{y:.2f}" for x, y in points)
    _add_element(svg, "polyline", points=text, fill="none", stroke=color, **attributes)


def _add_rectangle(
    svg: ElementTree.Element, xs: Limits, ys: Limits, **attributes: str | float
) -> None:
    """Append a polygon, because a ``rect`` without a width or a height is not drawn."""
    corners = [(xs[0], ys[0]), (xs[1], ys[0]), (xs[1], ys[1]), (xs[0], ys[1])]
    text = " ".join(f"{x:.2f},{y:.2f}" for x, y in corners)
    _add_element(svg, "polygon", points=text, **attributes)


def _add_marker(
    svg: ElementTree.Element, x: float, y: float, radius: float, color: str
) -> ElementTree.Element:
    return _add_element(svg, "circle", cx=x, cy=y, r=radius, fill=color)
