"""Shaded views of the airway and its tissues, rendered in software: cluster nodes lack OpenGL."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ..core.anatomy import LATERAL_WALLS, LUMEN, STRUCTURES
from ..core.geometry import Grid, transform_points
from ..core.segmentation import Segmentation, find_bounding_box
from ..core.types import Array
from ..measurement.sampling import sample_points_ras
from .view_geometry import MAX_SAMPLE_POINTS

#: The spacing of the grid on which the lumen is rendered.
RENDER_SPACING_MM = 1.0
PIXELS_PER_VOXEL = 3
MARGIN_MM = 5.0
#: Tissues are large and smooth, so for speed their voxels are this many times larger.
TISSUE_DOWNSAMPLING_FACTOR = 2
#: Tissues are paler than the lumen, which is drawn over them.
TISSUE_OPACITY = 0.6
#: The view from the left omits the left half of these, which would hide the others.
LATERAL_TISSUES = ("mandible", "fat_pads", *LATERAL_WALLS)

AMBIENT_LIGHT = 0.38
DIFFUSE_LIGHT = 0.62
#: A specular highlight adds up to this many of 255 levels.
SPECULAR_LEVELS = 70
SPECULAR_EXPONENT = 12
#: Concavities lose at most this fraction of their brightness.
MAX_AMBIENT_OCCLUSION = 0.25


class SurfaceViews(NamedTuple):
    """RGB images on white, seen from the patient's left and from posterior."""

    left: Image.Image
    posterior: Image.Image


def create_render_grid(
    segmentations: Sequence[Segmentation],
    anterior_ras: Array,
    superior_ras: Array | None = None,
    *,
    includes_tissues: bool = False,
) -> Grid | None:
    """Create a grid for ``render_surface_views``.

    Parameters
    ----------
    segmentations
        The grid contains the lumen of all of them, which share one image grid.
    anterior_ras
        The direction (3,) in which the head faces. Only its horizontal component is used.
    superior_ras
        The unit vector (3,) that points up in the views. The default is the scanner's.
    includes_tissues
        Whether the grid contains the tissues too.

    Returns
    -------
    An isotropic grid whose i, j and k run to the head's right, anteriorly and superiorly, or None
    if there is no lumen.
    """
    if not any(name in LUMEN for segmentation in segmentations for name in segmentation.masks):
        return None
    points_ras = [
        sample_points_ras(mask, segmentation.grid, MAX_SAMPLE_POINTS)
        for segmentation in segmentations
        for name, mask in segmentation.masks.items()
        if includes_tissues or name in LUMEN
    ]
    up_ras = np.array([0.0, 0.0, 1.0]) if superior_ras is None else superior_ras
    right_ras = np.cross(anterior_ras, up_ras)
    right_ras = right_ras / np.linalg.norm(right_ras)
    rotation = np.eye(4)
    rotation[:3, :3] = np.column_stack([right_ras, np.cross(up_ras, right_ras), up_ras])
    points_mm = transform_points(rotation.T, np.concatenate(points_ras))
    margin_mm = MARGIN_MM + segmentations[0].grid.spacing_mm.max() / 2
    lower_mm, upper_mm = points_mm.min(axis=0) - margin_mm, points_mm.max(axis=0) + margin_mm
    size = np.ceil((upper_mm - lower_mm) / RENDER_SPACING_MM) + 1
    size += -size % TISSUE_DOWNSAMPLING_FACTOR  # so that both grids have the same extent
    unrotated = Grid.create_axis_aligned(lower_mm, size, RENDER_SPACING_MM)
    return Grid(unrotated.shape, rotation @ unrotated.ijk_to_ras)


def render_surface_views(
    segmentation: Segmentation, render_grid: Grid, *, includes_tissues: bool = False
) -> SurfaceViews:
    """Render the lumen of ``segmentation``, over its tissues if ``includes_tissues`` is set.

    Both views span the whole of ``render_grid``.
    """
    width, depth, height = (PIXELS_PER_VOXEL * render_grid.size_ijk).tolist()
    views = SurfaceViews(
        left=Image.new("RGB", (depth, height), "white"),
        posterior=Image.new("RGB", (width, height), "white"),
    )
    tissue_names = [name for name in segmentation.masks if name not in LUMEN]
    if includes_tissues and tissue_names:
        tissue_grid = render_grid.downsample(np.full(3, TISSUE_DOWNSAMPLING_FACTOR))
        occupancy, labels = _resample_structures(segmentation, tissue_names, tissue_grid)
        is_lateral = np.isin(labels, [STRUCTURES[name].value for name in LATERAL_TISSUES])
        lumen_ras = [
            sample_points_ras(mask, segmentation.grid, MAX_SAMPLE_POINTS)
            for name, mask in segmentation.masks.items()
            if name in LUMEN
        ]
        midline_index = transform_points(tissue_grid.ras_to_ijk, np.vstack(lumen_ras))[:, 0].mean()
        is_left = np.arange(labels.shape[2]) < midline_index
        cutaway = np.where(is_lateral & is_left, 0, occupancy)
        for view, volumes in zip(
            views, [(cutaway, labels), _orient_from_posterior(occupancy, labels)], strict=True
        ):
            _draw_view(view, *volumes, TISSUE_DOWNSAMPLING_FACTOR, TISSUE_OPACITY)

    lumen_names = [name for name in reversed(LUMEN) if name in segmentation.masks]
    occupancy, labels = _resample_structures(segmentation, lumen_names, render_grid)
    _draw_view(views.left, occupancy, labels)
    _draw_view(views.posterior, *_orient_from_posterior(occupancy, labels))
    return views


def _resample_structures(
    segmentation: Segmentation, names: Sequence[str], grid: Grid
) -> tuple[Array, Array]:
    """Return the smoothed occupancy of the structures ``names`` on ``grid``, and their labels."""
    occupancy = np.zeros(grid.shape, np.float32)
    labels = np.zeros(grid.shape, np.uint8)
    for name in names:
        mask = segmentation.masks[name]
        mask_grid = segmentation.grid.crop(mask.box)
        box = grid.get_covering_box(mask_grid.corners_ras, mask_grid.spacing_mm.max() / 2)
        mask_occupancy = _resample_mask(mask.voxels, mask_grid, grid.crop(box))
        labels[box][mask_occupancy >= np.maximum(occupancy[box], 0.01)] = STRUCTURES[name].value
        occupancy[box] += mask_occupancy

    # Smoothing removes the staircase of the voxels. Bounding it by the original occupancy stops it
    # from disconnecting a narrow lumen or bridging a closure.
    if label_box := find_bounding_box(labels):
        box = tuple(slice(max(extent.start - 2, 0), extent.stop + 2) for extent in label_box)
        original = occupancy[box]
        sigma = max(0.8, 0.4 * segmentation.grid.spacing_mm.max() / grid.spacing_mm[0])
        smoothed = 1.15 * ndimage.gaussian_filter(original, sigma, truncate=2.5)
        occupancy[box] = np.clip(smoothed, 0.7 * original, 0.3 + 1.5 * original)
    return occupancy, labels


def shade_surface(occupancy: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """Shade the 0.5 isosurface of a volume, in orthographic projection.

    Parameters
    ----------
    occupancy
        A 3D array from 0 to 1, whose axes run up, to the viewer's left, and away from the viewer.
    spacing_mm
        The voxel size (3,) along those axes.

    Returns
    -------
    brightness
        From 0 to 1, for each ray (rows, columns).
    hit_indices
        The index of each ray's first voxel inside the surface, or 0 if it has none.
    """
    is_inside = occupancy > 0.5
    hit_indices = is_inside.argmax(axis=2)
    has_hit = is_inside.any(axis=2)
    outer = _take_along_rays(occupancy, np.maximum(hit_indices - 1, 0)).astype(float)
    inner = _take_along_rays(occupancy, hit_indices).astype(float)
    depth_mm = (hit_indices - (inner - 0.5) / np.maximum(inner - outer, 1e-3)) * spacing_mm[2]

    def smooth_depth_mm(sigma: float) -> Array:
        """Apply a normalized convolution, which ignores the rays that miss the surface."""
        weighted_sum = ndimage.gaussian_filter(has_hit * depth_mm, sigma)
        weight = ndimage.gaussian_filter(has_hit.astype(float), sigma)
        return np.asarray(weighted_sum / np.maximum(weight, 1e-6))

    surface_depth_mm = smooth_depth_mm(0.9)
    slope_up, slope_left = np.gradient(surface_depth_mm, *spacing_mm[:2])
    # Lambertian reflection of a light above and to the left of the viewer.
    diffuse = (0.85 + 0.4 * slope_up + 0.3 * slope_left) / np.sqrt(1 + slope_up**2 + slope_left**2)
    occlusion = ((surface_depth_mm - smooth_depth_mm(4.0)) / 16).clip(0, MAX_AMBIENT_OCCLUSION)
    return (AMBIENT_LIGHT + DIFFUSE_LIGHT * diffuse.clip(0, 1)) * (1 - occlusion), hit_indices


def _take_along_rays(volume: Array, indices: Array) -> Array:
    return np.take_along_axis(volume, indices[..., None], axis=2)[..., 0]


def _orient_from_posterior(occupancy: Array, labels: Array) -> tuple[Array, Array]:
    """Convert the array axes from (S, A, R) to (S, L, A), the order of ``shade_surface``."""
    return occupancy[:, :, ::-1].swapaxes(1, 2), labels[:, :, ::-1].swapaxes(1, 2)


def _resample_mask(voxels: Array, source_grid: Grid, target_grid: Grid) -> Array:
    """Interpolate boolean ``voxels`` linearly, giving an occupancy from 0 to 1."""
    target_to_source = source_grid.ras_to_ijk @ target_grid.ijk_to_ras
    affine_kji = target_to_source[np.ix_([2, 1, 0], [2, 1, 0, 3])]
    occupancy = ndimage.affine_transform(
        np.pad(voxels, 1).view(np.uint8),
        affine_kji[:, :3],
        offset=affine_kji[:, 3] + 1,
        output_shape=target_grid.shape,
        output=np.float32,
        order=1,
    )
    return np.asarray(occupancy)


def _draw_view(
    view: Image.Image, occupancy: Array, labels: Array, voxel_scale: int = 1, opacity: float = 1.0
) -> None:
    """Draw a surface over ``view``. Its voxels are ``voxel_scale`` times the render grid's."""
    spacing_mm = np.full(3, voxel_scale * RENDER_SPACING_MM)
    brightness, hit_indices = shade_surface(occupancy, spacing_mm)
    silhouette = occupancy.max(axis=2)
    hit_labels = _take_along_rays(labels, hit_indices) * (silhouette > 0.5)
    # The silhouette has sub-voxel resolution, so the pixels outside it need the nearest label too.
    nearest_indices = ndimage.distance_transform_edt(
        hit_labels == 0, return_distances=False, return_indices=True
    )
    palette = np.zeros((256, 3))
    for structure in STRUCTURES.values():
        palette[structure.value] = structure.color_rgb
    brightness = brightness[..., None]
    highlights = SPECULAR_LEVELS * brightness**SPECULAR_EXPONENT
    colors = palette[hit_labels[tuple(nearest_indices)]] * brightness + highlights

    # A steep ramp around half occupancy gives a sharp but anti-aliased edge.
    ramp = [round(opacity * min(max(127 + 8 * (level - 127), 0), 255)) for level in range(256)]
    scale = voxel_scale * PIXELS_PER_VOXEL
    image = _convert_to_image(colors, scale)
    mask = _convert_to_image(255 * silhouette, scale).point(ramp)
    view.paste(image, mask=mask)


def _convert_to_image(pixels: Array, scale: int) -> Image.Image:
    """Upsample ``pixels`` (0 to 255) by ``scale``. Their rows run up and their columns left."""
    image = Image.fromarray(pixels[::-1, ::-1].clip(0, 255).astype(np.uint8))
    return image.resize((scale * image.width, scale * image.height), Image.Resampling.BICUBIC)
