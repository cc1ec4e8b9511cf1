"""Fakes of the main window's parts, which record what they are asked to show."""

from types import SimpleNamespace

import vtk


class RecordingLayoutManager:
    """``slicer.app.layoutManager()``, with the real slice logics and one fake 3D view.

    Attributes
    ----------
    layout_ids, chart_nodes, toolbar_browser_nodes, view_axes
        The arguments of the calls that set the layout, the plot, the Sequences toolbar and the
        direction of the 3D view.
    focal_point_reset_count
        How often the 3D view has been centred.
    """

    threeDViewCount = 1

    def __init__(self, slice_logics):
        self._slice_logics = vtk.vtkCollection()
        for logic in slice_logics:
            self._slice_logics.AddItem(logic)
        self.clear_records()

    def clear_records(self):
        self.layout_ids = []
        self.chart_nodes = []
        self.toolbar_browser_nodes = []
        self.view_axes = []
        self.focal_point_reset_count = 0

    def setLayout(self, layout_id):
        self.layout_ids.append(layout_id)

    def mrmlSliceLogics(self):
        return self._slice_logics

    def threeDWidget(self, index):
        assert index < self.threeDViewCount
        view = SimpleNamespace(
            resetFocalPoint=self._record_focal_point_reset, rotateToViewAxis=self.view_axes.append
        )
        return SimpleNamespace(threeDView=lambda: view)

    def record_chart(self, chart_node):
        """Replace the plots logic's ``ShowChartInLayout``, which needs a real layout."""
        self.chart_nodes.append(chart_node)

    def record_toolbar_browser(self, browser_node):
        """Replace the Sequences module's ``showSequenceBrowser``, which the wheel lacks."""
        self.toolbar_browser_nodes.append(browser_node)

    def _record_focal_point_reset(self):
        self.focal_point_reset_count += 1
