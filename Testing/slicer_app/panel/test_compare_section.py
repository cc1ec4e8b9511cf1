"""Comparing two visits in the panel."""

import csv

import pytest
import slicer

from host.panel_driver import get_tree_rows
from support.panel import use_directory_dialog, use_fake_browser
from support.phantoms import LABEL_VALUES
from support.scenes import add_block_result, make_waist_phantom, paint_segment
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

MIN_AREA_TITLE = "Retropalatal minimum cross-sectional area (mm\u00b2)"


def add_wider_visit():
    """Add a result whose waist has 50 mm2, where the first visit's has 30."""
    scan, labels = make_waist_phantom()
    nodes = add_block_result(addVolume(scan, "Later"))
    labels[24] = labels[23]
    paint_segment(nodes, "retropalatal_airway", labels == LABEL_VALUES["retropalatal_airway"])
    return nodes


def read_changes(panel):
    """Return the heading, both values and the change of each row, by title."""
    return {
        item.text(0): (item.parent().text(0), *map(item.text, (1, 2, 3)))
        for item in get_tree_rows(panel.compare_ui.changesTree)
    }


def test_two_results_are_compared_shown_and_exported(block_panel, tmp_path, monkeypatch):
    panel, ui, before_nodes = block_panel, block_panel.compare_ui, block_panel.nodes
    panel.expand_sections()
    assert not ui.compareButton.enabled
    assert "Two visits are needed" in ui.compareHintLabel.text
    panel.select_scan(add_wider_visit().volumeNode)
    panel.click(ui.compareButton)
    assert read_changes(panel)[MIN_AREA_TITLE] == ("Over the limit", "30.0", "50.0", "+20.0")
    assert panel.nodes == before_nodes
    assert len(panel.app.layout_manager.chart_nodes) == 1

    use_directory_dialog(monkeypatch, tmp_path / "out")
    panel.click(ui.comparisonExportButton)
    with (tmp_path / "out" / "changes.csv").open(encoding="utf-8-sig") as file:
        changes = {row["measure"]: row["change"] for row in csv.DictReader(file)}
    assert float(changes["retropalatal_min_area_mm2"]) == pytest.approx(20, abs=0.1)
    opened_paths = use_fake_browser(monkeypatch)
    panel.click(ui.comparisonReportButton)
    assert [path.name for path in opened_paths if path.is_file()] == ["comparison.html"]

    panel.enter_text(panel.ui.hardPalateHeight, "22.5")
    assert not ui.comparisonBox.visible
    assert not slicer.util.getNodes("*changes*")
    assert panel.ui.show3DButton.checked


def test_exported_result_is_compared_and_other_directory_is_rejected(
    block_panel, tmp_path, monkeypatch
):
    panel, ui = block_panel, block_panel.compare_ui
    later_nodes = add_wider_visit()
    later_nodes.save(tmp_path / "later")
    later_nodes.remove()
    panel.expand_sections()
    use_directory_dialog(monkeypatch, tmp_path)
    panel.click(ui.afterFolderButton)
    panel.click(ui.compareButton)
    assert "measurements.json" in ui.compareStatusLabel.text
    use_directory_dialog(monkeypatch, tmp_path / "later")
    panel.click(ui.afterFolderButton)
    panel.click(ui.compareButton)
    assert read_changes(panel)[MIN_AREA_TITLE][1:] == ("30.0", "50.0", "+20.0")
    assert not ui.compareStatusLabel.visible


def test_console_compares_results(logic, block_node):
    nodes = logic.compare(beforeNodes=add_block_result(block_node), afterNodes=add_wider_visit())
    changes = {change.key: change.change for change in nodes.changes}
    assert changes["retropalatal_min_area_mm2"] == pytest.approx(20, abs=0.1)
