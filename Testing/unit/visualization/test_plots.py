import numpy as np
import pytest
from hypothesis import given, settings, strategies

from support.reports import MARKUP_TEXT, ParsedPage
from UpperAirwaySegLib.visualization.plots import (
    DEFAULT_MARGINS,
    Band,
    BoxRow,
    PlotAxis,
    Trace,
    render_box_plot,
    render_plot,
)

pytestmark = pytest.mark.filterwarnings("error")

TRACE_COLOR = "#123456"
BAND_COLOR = "#654321"
AXES_SIZE = (100, 50)


def render_example_plot(label="", y_limits=(0, 10), **options):
    """Plot a line segment and an isolated point, on axes from (0, 0) to (4, 10)."""
    left, top, right, bottom = DEFAULT_MARGINS
    return render_plot(
        [Trace(x=[0, 1, 2, 3, 4], y=[0, 10, None, 5, np.nan], label=label, color=TRACE_COLOR)],
        PlotAxis(label="x", limits=(0, 4)),
        PlotAxis(label="y", limits=y_limits),
        figure_id="example",
        size=(left + AXES_SIZE[0] + right, top + AXES_SIZE[1] + bottom),
        **options,
    )


def find_by_color(page, tag, color):
    return [element for element in page.find_elements(tag) if color in element.values()]


def get_marker_positions(page, color):
    markers = find_by_color(page, "circle", color)
    return np.array([(marker["cx"], marker["cy"]) for marker in markers], float).reshape(-1, 2)


def parse_vertices(element):
    return np.array([point.split(",") for point in element["points"].split()], float)


def convert_to_data(pixels):
    """Convert SVG coordinates (n, 2) in the example plot to data coordinates."""
    origin = (DEFAULT_MARGINS.left, DEFAULT_MARGINS.top + AXES_SIZE[1])
    return (pixels - origin) / AXES_SIZE * (4, -10)


def test_a_line_passes_through_its_points_and_has_gaps_at_missing_values():
    page = ParsedPage(render_example_plot())
    (line,) = find_by_color(page, "polyline", TRACE_COLOR)
    assert np.allclose(convert_to_data(parse_vertices(line)), [(0, 0), (1, 10)])
    assert np.allclose(convert_to_data(get_marker_positions(page, TRACE_COLOR)), [(3, 5)])
    assert {"0", "4", "10"} <= set(page.texts)


@pytest.mark.parametrize(
    ("axis", "expected_corners"), [("x", [(1, 0), (4, 10)]), ("y", [(0, 1), (4, 6)])]
)
def test_a_band_spans_the_plot_and_is_clipped_to_the_limits(axis, expected_corners):
    band = Band(axis=axis, intervals=[(1, 6)], color=BAND_COLOR)
    page = ParsedPage(render_example_plot(bands=[band]))
    (rectangle,) = find_by_color(page, "polygon", BAND_COLOR)
    vertices = convert_to_data(parse_vertices(rectangle))
    assert np.allclose([vertices.min(axis=0), vertices.max(axis=0)], expected_corners)


@settings(max_examples=25)
@given(strategies.lists(strategies.none() | strategies.floats(-1e6, 1e6), max_size=5))
def test_automatic_limits_keep_all_points_inside_the_figure(values):
    trace = Trace(x=values, y=values, color=TRACE_COLOR, style="points")
    svg = render_plot(
        [trace], PlotAxis(label="x"), PlotAxis(label="y"), figure_id="a", size=(99, 99)
    )
    positions = get_marker_positions(ParsedPage(svg), TRACE_COLOR)
    assert len(positions) == sum(value is not None for value in values)
    assert np.all((positions > 0) & (positions < 99))


def test_user_text_is_displayed_literally():
    page = ParsedPage(render_example_plot(label=MARKUP_TEXT, title="a\x00b\udc80"))
    assert {MARKUP_TEXT, "a\ufffdb\ufffd"} <= set(page.texts)
    assert not page.find_elements("script")


def test_descending_limits_reverse_an_axis():
    page = ParsedPage(render_example_plot(y_limits=(10, 0)))
    (line,) = find_by_color(page, "polyline", TRACE_COLOR)
    assert np.allclose(convert_to_data(parse_vertices(line)), [(0, 10), (1, 0)])


@pytest.mark.parametrize(
    ("limits", "expected_labels"),
    [
        ((0, 1), ["0", "0.2", "0.4", "0.6", "0.8", "1"]),
        ((-0.31, 0.25), ["-0.3", "-0.2", "-0.1", "0", "0.1", "0.2"]),
        ((10000, 10600), ["10000", "10200", "10400", "10600"]),
    ],
)
def test_ticks_are_round_numbers_whose_labels_do_not_overlap(limits, expected_labels):
    svg = render_box_plot([], PlotAxis(label="x", limits=limits), width=200, label_width=20)
    assert ParsedPage(svg).texts == [*expected_labels, "x"]


def test_a_box_spans_the_quartiles_and_each_point_keeps_its_tooltip():
    values = [10, None, 20, 30, 40, 90]
    tooltips = [MARKUP_TEXT, "missing", "b", "c", "d", "e"]
    rows = [
        BoxRow(label="empty", values=[]),
        BoxRow(label="full", values=values, colors=[TRACE_COLOR] * 6, tooltips=tooltips),
    ]
    axis = PlotAxis(label="x", limits=(0, 100))
    page = ParsedPage(render_box_plot(rows, axis, width=216, label_width=100))
    (box,) = page.find_elements("polygon")
    assert set(parse_vertices(box)[:, 0]) == {120, 140}
    assert get_marker_positions(page, TRACE_COLOR)[:, 0].tolist() == [110, 120, 130, 140, 190]
    assert page.texts[-5:] == [MARKUP_TEXT, "b", "c", "d", "e"]
