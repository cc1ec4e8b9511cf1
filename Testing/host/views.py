"""Slicer's own slice and 3D rendering, off screen, with synthetic mouse events."""

import os

import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

# VTK would otherwise try X first, and warn that there is no display.
os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")

_SLICE_MANAGER_NAMES = (
    "vtkMRMLSegmentationsDisplayableManager2D",
    "vtkMRMLColorLegendDisplayableManager",
    "vtkMRMLMarkupsDisplayableManager",
)
_3D_MANAGER_NAMES = (
    "vtkMRMLCameraDisplayableManager",
    "vtkMRMLSegmentationsDisplayableManager3D",
    "vtkMRMLModelDisplayableManager",
    "vtkMRMLColorLegendDisplayableManager",
    "vtkMRMLMarkupsDisplayableManager",
)


def _capture_window(window):
    """Render ``window``, and return its RGB pixels (row, column, channel), top row first."""
    window.Render()
    image_filter = vtk.vtkWindowToImageFilter()
    image_filter.SetInput(window)
    image_filter.ReadFrontBufferOff()
    image_filter.Update()
    pixels = vtk_to_numpy(image_filter.GetOutput().GetPointData().GetScalars())
    return pixels.reshape(*window.GetSize()[::-1], 3)[::-1].copy()


class View:
    """A square render window that shows ``node``, a view node, through displayable managers."""

    def __init__(self, node, factory, manager_names, size_pixels):
        self.node, self.renderer, self.window = node, vtk.vtkRenderer(), vtk.vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetSize(size_pixels, size_pixels)
        self.window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)
        self.interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        self.interactor.Enable()
        factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        for name in manager_names:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.manager_group = slicer.vtkMRMLDisplayableManagerGroup()
        self.manager_group.Initialize(factory, self.renderer)
        self.manager_group.SetMRMLDisplayableNode(node)

    def render_image(self):
        return _capture_window(self.window)

    def close(self):
        self.manager_group.SetMRMLDisplayableNode(None)
        self.window.Finalize()


class SliceView(View):
    def __init__(self, logic, size_pixels):
        self.logic = logic
        logic.ResizeSliceNode(size_pixels, size_pixels)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        super().__init__(logic.GetSliceNode(), factory, _SLICE_MANAGER_NAMES, size_pixels)
        self.renderer.GetActiveCamera().ParallelProjectionOn()
        self.mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        actor.SetMapper(self.mapper)
        actor.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(actor)
        self.style = slicer.vtkMRMLSliceViewInteractorStyle()
        self.style.SetSliceLogic(logic)
        self.style.SetDisplayableManagers(self.manager_group)
        self.style.SetInteractor(self.interactor)

    def render_image(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        return super().render_image()

    def drag_mouse(self, start_ras, end_ras):
        ras_to_xy = vtk.vtkMatrix4x4()
        vtk.vtkMatrix4x4.Invert(self.node.GetXYToRAS(), ras_to_xy)
        self.render_image()
        for point, event in (
            (start_ras, "MouseMoveEvent"),
            (start_ras, "LeftButtonPressEvent"),
            (end_ras, "MouseMoveEvent"),
            (end_ras, "LeftButtonReleaseEvent"),
        ):
            x, y, *_ = ras_to_xy.MultiplyPoint([*point, 1])
            self.interactor.SetEventInformation(round(x), round(y))
            self.interactor.InvokeEvent(event)


class ThreeDView(View):
    def __init__(self, size_pixels):
        self.logic = slicer.vtkMRMLViewLogic()
        self.logic.SetMRMLScene(slicer.mrmlScene)
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        super().__init__(self.logic.AddViewNode("1"), factory, _3D_MANAGER_NAMES, size_pixels)
        self.renderer.SetBackground(0.45, 0.47, 0.65)

    def set_camera_direction(self, direction_ras):
        """View the whole scene from ``direction_ras``, with superior up."""
        camera = self.renderer.GetActiveCamera()
        camera.SetFocalPoint(0, 0, 0)
        camera.SetPosition(direction_ras)
        camera.SetViewUp(0, 0, 1)
        self.renderer.ResetCamera()
        camera.Zoom(1.25)


class PlotView:
    """Draws a chart node with ``vtkChartXY``, like Slicer's plot view, which the wheel lacks."""

    def __init__(self, node, size_pixels):
        self.view, chart = vtk.vtkContextView(), vtk.vtkChartXY()
        self.view.GetRenderWindow().SetOffScreenRendering(True)
        self.view.GetRenderWindow().SetSize(*size_pixels)
        self.view.GetScene().AddItem(chart)
        chart.SetTitle(node.GetTitle())
        chart.SetShowLegend(node.GetLegendVisibility())
        chart.GetAxis(vtk.vtkAxis.BOTTOM).SetTitle(node.GetXAxisTitle())
        chart.GetAxis(vtk.vtkAxis.LEFT).SetTitle(node.GetYAxisTitle())
        if not node.GetYAxisRangeAuto():
            chart.GetAxis(vtk.vtkAxis.LEFT).SetRange(*node.GetYAxisRange())
            chart.GetAxis(vtk.vtkAxis.LEFT).SetBehavior(vtk.vtkAxis.FIXED)
        for index in range(node.GetNumberOfPlotSeriesNodes()):
            series, plot = node.GetNthPlotSeriesNode(index), chart.AddPlot(vtk.vtkChart.LINE)
            table = series.GetTableNode().GetTable()
            plot.SetInputData(table, series.GetXColumnName(), series.GetYColumnName())
            plot.SetLabel(series.GetName())
            plot.SetColorF(*series.GetColor())
            plot.SetWidth(series.GetLineWidth())
            plot.SetMarkerStyle(vtk.vtkPlotPoints.CIRCLE)
            plot.SetMarkerSize(series.GetMarkerSize())

    def render_image(self):
        return _capture_window(self.view.GetRenderWindow())
