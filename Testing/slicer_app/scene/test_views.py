from types import SimpleNamespace

import numpy as np
import slicer

from support.scenes import add_series, make_tube_series
from UpperAirwaySegLib import Scan
from UpperAirwaySegLib.slicer_ui.scene.sequences import getBrowserNode
from UpperAirwaySegLib.slicer_ui.scene.views import showPlayToolbar
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume


def test_play_toolbar_is_shown_only_for_series_in_main_window(app, monkeypatch):
    series, _ = make_tube_series("sagittal-cine")
    proxy_node = add_series(series)
    plain_node = addVolume(Scan(np.ones((4, 4, 4)), np.eye(4)), "Plain")
    shown_browsers = []
    monkeypatch.setattr(
        slicer.modules.sequences, "showSequenceBrowser", shown_browsers.append, raising=False
    )
    monkeypatch.setattr(app, "layoutManager", lambda: None)
    showPlayToolbar(proxy_node)
    monkeypatch.setattr(app, "layoutManager", SimpleNamespace)
    showPlayToolbar(plain_node)
    assert shown_browsers == []
    showPlayToolbar(proxy_node)
    assert shown_browsers == [getBrowserNode(proxy_node)]
