"""Loading Slicer's MRHead through its SampleData module."""

import pytest

from host import sample_data
from support.cohorts import write_test_scan

pytestmark = pytest.mark.panel


def test_failed_download_is_explained_and_can_be_repeated(panel, tmp_path, monkeypatch):
    panel.click(panel.ui.mrHeadButton)
    assert "internet connection" in panel.status
    assert panel.scan_node is None
    monkeypatch.setitem(sample_data.server_paths, "MRHead", write_test_scan(tmp_path / "a.nii.gz"))
    panel.click(panel.ui.mrHeadButton)
    assert (panel.scan_node.GetName(), panel.status) == ("MRHead", "")
    assert panel.ui.applyButton.enabled
