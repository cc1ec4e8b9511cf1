"""The boundary of a flow simulation: the pharynx's wall, a planar inlet and a planar outlet."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from ..core.anatomy import PHARYNX_LUMEN
from ..core.flags import FlagCode
from ..core.geometry import transform_points
from ..core.head_pose import HeadPose
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..errors import InputError
from ..measurement.airway.lumen_topology import FULL_CONNECTIVITY
from ..measurement.schema import StaticMeasurements
from ..visualization.mesh import Surface
from ..visualization.pharynx_mesh import MIN_VERTEX_OFFSET, LumenBody

if TYPE_CHECKING:
    from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData

#: An end is cut where its area first reaches this fraction of the area one slab further in...
MIN_END_AREA_FRACTION = 0.8
#: ...but no further in than this. A slab is one voxel thick, or this thick if that is more.
MAX_END_DEPTH_MM = 10.0
MIN_SLAB_MM = 2.0
#: A cutting plane moves by up to this distance, to avoid the vertices and thus tiny triangles.
PLANE_TOLERANCE_MM = 0.2
#: The inlet is behind this percentage of the lumen that touches the nasal cavity.
CHOANAE_PERCENTILE = 95


class FlowDomainError(InputError):
    """The airway has no flow domain. Unlike other input errors, it leaves the result saved."""


class FlowDomain(NamedTuple):
    """Three surfaces that share their boundary vertices, and together are watertight."""

    wall: Surface
    inlet: Surface
    outlet: Surface


@dataclass(frozen=True, kw_only=True)
class _EndCut:
    """The removal of one end of the lumen.

    Attributes
    ----------
    normal_ras, offset_mm
        The plane, beyond which a point's dot product with the outward normal exceeds the offset.
    seeds_ras
        Voxel centres (n, 3) in the end. Other lumen that crosses the plane is not cut.
    """

    normal_ras: Array
    offset_mm: float
    seeds_ras: Array


def build_flow_domain(
    bodies: list[LumenBody], segmentation: Segmentation, measurements: StaticMeasurements
) -> FlowDomain:
    """Cut the ends off the pharynx, and close them with planar caps.

    The inlet is coronal, just behind the choanae, or axial at the top of a lumen that touches no
    nasal cavity. The outlet is axial, at the bottom. Both are in the head's frame.

    Parameters
    ----------
    bodies
        The pharynx of ``segmentation``, from ``extract_pharynx_bodies``.

    Raises
    ------
    FlowDomainError
        If the airway is closed, absent, or too short to have two ends.
    """
    for flag in measurements["flags"]:
        if (
            flag["code"] in (FlagCode.CLOSED, FlagCode.CLOSURE)
            and flag["structure"] in PHARYNX_LUMEN
        ):
            raise _create_error(f"the airway is closed ({flag['message'].rstrip('.')})")
    bodies = [body for body in bodies if not body.is_detached]
    if len(bodies) != 1:
        raise _create_error(f"the pharyngeal lumen has {len(bodies)} pieces instead of one")
    (body,) = bodies
    pose = segmentation.head_pose or HeadPose()
    inlet = _locate_choanae(body, segmentation, pose.anterior_ras)
    inlet = inlet or _locate_axial_end(body, pose.superior_ras)
    outlet = _locate_axial_end(body, -pose.superior_ras)

    triangles = body.surface.triangles
    inlet_distances_mm, outlet_distances_mm = (
        _compute_distances_mm(body, cut) for cut in (inlet, outlet)
    )
    at_inlet, at_outlet = (
        np.isin(np.arange(len(distances_mm)), triangles[(distances_mm[triangles] > 0).any(axis=1)])
        for distances_mm in (inlet_distances_mm, outlet_distances_mm)
    )
    if (at_inlet & at_outlet).any() or not at_inlet.any() or not at_outlet.any():
        raise _create_error("the pharyngeal lumen is too short for an inlet and an outlet")
    wall = _clip_surface(body.surface, np.where(at_inlet, inlet_distances_mm, outlet_distances_mm))

    edges = _find_boundary_edges(wall)
    inlet_errors_mm, outlet_errors_mm = (
        np.abs(wall.points[edges] @ cut.normal_ras - cut.offset_mm).max(axis=1)
        for cut in (inlet, outlet)
    )
    is_inlet_edge = inlet_errors_mm < outlet_errors_mm
    domain = FlowDomain(
        wall=wall,
        inlet=_create_cap(wall.points, edges[is_inlet_edge], inlet.normal_ras),
        outlet=_create_cap(wall.points, edges[~is_inlet_edge], outlet.normal_ras),
    )
    all_triangles = np.vstack([surface.triangles for surface in domain])
    if len(_find_boundary_edges(Surface(wall.points, all_triangles))):
        raise _create_error("the inlet or the outlet could not be triangulated")
    return domain


def _create_error(cause: str) -> FlowDomainError:
    return FlowDomainError(
        f"The result is saved without CFD surfaces, because {cause}. "
        "A flow simulation needs one patent lumen. Check the labels."
    )


def _compute_voxel_thickness_mm(body: LumenBody, normal_ras: Array) -> float:
    """Return the extent of one voxel along ``normal_ras``."""
    return float(np.abs(normal_ras @ body.grid.ijk_to_ras[:3, :3]).sum())


def _create_cut(body: LumenBody, normal_ras: Array, offset_mm: float, seeds_ras: Array) -> _EndCut:
    """Return a cut near ``offset_mm``, in the widest gap between the vertices."""
    limits_mm = (offset_mm - PLANE_TOLERANCE_MM, offset_mm + PLANE_TOLERANCE_MM)
    offsets_mm = np.unique(
        np.append((body.surface.points @ normal_ras).clip(*limits_mm), limits_mm)
    )
    index = np.diff(offsets_mm).argmax()
    offset_mm = float(offsets_mm[index : index + 2].mean())
    return _EndCut(normal_ras=normal_ras, offset_mm=offset_mm, seeds_ras=seeds_ras)


def _locate_choanae(
    body: LumenBody, segmentation: Segmentation, anterior_ras: Array
) -> _EndCut | None:
    """Return the cut behind the nasal cavity, or None if ``body`` does not touch that."""
    nasal_mask = segmentation.masks.get("nasal_cavity")
    if nasal_mask is None:
        return None
    nasal_ijk = transform_points(body.grid.ras_to_ijk, segmentation.get_points_ras(nasal_mask))
    nasal_ijk = nasal_ijk.round().astype(int)
    nasal_ijk = nasal_ijk[((nasal_ijk >= 0) & (nasal_ijk < body.grid.size_ijk)).all(axis=1)]
    is_nasal = np.zeros_like(body.voxels)
    is_nasal[tuple(nasal_ijk.T[::-1])] = True
    seeds_ras = body.grid.get_points_ras(ndimage.binary_dilation(is_nasal) & body.voxels)
    if not len(seeds_ras):
        return None
    offset_mm = float(np.percentile(seeds_ras @ anterior_ras, 100 - CHOANAE_PERCENTILE))
    offset_mm -= max(_compute_voxel_thickness_mm(body, anterior_ras), MIN_SLAB_MM) / 2
    return _create_cut(body, anterior_ras, offset_mm, seeds_ras)


def _locate_axial_end(body: LumenBody, normal_ras: Array) -> _EndCut:
    """Return the cut of the end that ``normal_ras`` points to, past any oblique or rounded tip."""
    points_ras = body.grid.get_points_ras(body.voxels)
    offsets_mm = points_ras @ normal_ras
    slab_mm = max(_compute_voxel_thickness_mm(body, normal_ras), MIN_SLAB_MM)
    tip_mm = float(offsets_mm.max())
    # A section's area is the signed projection of the triangles beyond it.
    triangle_offsets_mm = (body.surface.points @ normal_ras)[body.surface.triangles].mean(axis=1)
    projected_areas_mm2 = body.surface.compute_area_vectors() @ normal_ras
    for offset_mm in tip_mm - np.arange(MIN_SLAB_MM / 2, MAX_END_DEPTH_MM):
        area_mm2 = projected_areas_mm2[triangle_offsets_mm > offset_mm].sum()
        inner_area_mm2 = projected_areas_mm2[triangle_offsets_mm > offset_mm - slab_mm].sum()
        if area_mm2 >= MIN_END_AREA_FRACTION * inner_area_mm2:
            break
    # A recess, such as a piriform sinus, may cross the plane too.
    labels = _label_end_voxels(body, normal_ras, offset_mm)[body.voxels]
    main_label = np.bincount(labels[offsets_mm > offset_mm]).argmax()
    return _create_cut(body, normal_ras, offset_mm, points_ras[labels == main_label])


def _label_end_voxels(body: LumenBody, normal_ras: Array, offset_mm: float) -> Array:
    """Label the connected components of the voxels that may have a vertex beyond a plane."""
    margin_mm = np.abs(normal_ras @ body.grid.ijk_to_ras[:3, :3]).max()
    is_end = body.voxels.copy()
    is_end[body.voxels] = body.grid.get_points_ras(body.voxels) @ normal_ras > offset_mm - margin_mm
    return np.asarray(ndimage.label(is_end, FULL_CONNECTIVITY)[0])


def _compute_distances_mm(body: LumenBody, cut: _EndCut) -> Array:
    """Return each vertex's distance from the plane of ``cut``, positive only if it is cut off."""
    labels = _label_end_voxels(body, cut.normal_ras, cut.offset_mm)
    seeds_ijk = transform_points(body.grid.ras_to_ijk, cut.seeds_ras).round().astype(int)
    is_end = np.isin(labels, labels[tuple(seeds_ijk.T[::-1])]) & (labels > 0)
    # A vertex lies between two voxel centres, of which one is lumen.
    points_ijk = transform_points(body.grid.ras_to_ijk, body.surface.points)
    end_weights = ndimage.map_coordinates(is_end.astype(float), points_ijk.T[::-1], order=1)
    distances_mm = body.surface.points @ cut.normal_ras - cut.offset_mm
    return np.asarray(
        np.where(end_weights > MIN_VERTEX_OFFSET / 2, distances_mm, -np.abs(distances_mm))
    )


def _clip_surface(surface: Surface, distances_mm: Array) -> Surface:
    """Return the largest connected part of ``surface`` in which ``distances_mm`` is negative."""
    from vtkmodules.util.numpy_support import numpy_to_vtk  # VTK is slow to import
    from vtkmodules.vtkFiltersCore import (
        vtkClipPolyData,
        vtkPolyDataConnectivityFilter,
        vtkTriangleFilter,
    )

    poly_data = _create_poly_data(surface.points)
    poly_data.SetPolys(_create_cells(surface.triangles))
    poly_data.GetPointData().SetScalars(numpy_to_vtk(-distances_mm, deep=True))
    clipper = vtkClipPolyData()
    clipper.SetInputData(poly_data)
    triangulator = vtkTriangleFilter()
    triangulator.SetInputConnection(clipper.GetOutputPort())
    connectivity = vtkPolyDataConnectivityFilter()
    connectivity.SetInputConnection(triangulator.GetOutputPort())
    connectivity.SetExtractionModeToLargestRegion()
    connectivity.Update()
    return Surface.from_poly_data(connectivity.GetOutput())


def _find_boundary_edges(surface: Surface) -> Array:
    """Return the directed edges (n, 2) whose reverse belongs to no triangle of ``surface``."""
    starts, stops = surface.triangles.ravel(), np.roll(surface.triangles, -1, axis=1).ravel()
    point_count = len(surface.points)
    has_reverse = np.isin(stops * point_count + starts, starts * point_count + stops)
    return np.column_stack([starts, stops])[~has_reverse]


def _create_cap(points_ras: Array, edges: Array, normal_ras: Array) -> Surface:
    """Triangulate the planar loops of a wall's boundary ``edges``, facing ``normal_ras``."""
    from vtkmodules.vtkCommonDataModel import vtkCellArray
    from vtkmodules.vtkFiltersGeneral import vtkContourTriangulator

    contours = _create_poly_data(points_ras)
    contours.SetLines(_create_cells(edges[:, ::-1]))
    triangles = vtkCellArray()
    vtkContourTriangulator.TriangulateContours(contours, 0, len(edges), triangles, normal_ras)
    contours.SetPolys(triangles)
    return Surface.from_poly_data(contours)


def _create_poly_data(points: Array) -> "vtkPolyData":
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import vtkPoints
    from vtkmodules.vtkCommonDataModel import vtkPolyData

    poly_data = vtkPolyData()
    poly_data.SetPoints(vtkPoints())
    poly_data.GetPoints().SetData(numpy_to_vtk(points, deep=True))
    return poly_data


def _create_cells(indices: Array) -> "vtkCellArray":
    """Convert the vertex ``indices`` of cells of one size, shaped (cells, vertices)."""
    from vtkmodules.util.numpy_support import numpy_to_vtkIdTypeArray
    from vtkmodules.vtkCommonDataModel import vtkCellArray

    cells = vtkCellArray()
    cells.SetData(
        indices.shape[1], numpy_to_vtkIdTypeArray(indices.astype(np.int64).ravel(), deep=True)
    )
    return cells
