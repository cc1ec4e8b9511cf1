"""The coil's shading around the tongue, fitted to muscle."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from ...core.anatomy import LATERAL_WALLS
from ...core.geometry import find_voxels_ijk, transform_points
from ...core.types import Array, Box
from ..box_filters import sum_lattice_windows
from .region import TongueRegion

#: The labelled muscles, which initialize the field and give the intensity of lean muscle.
REFERENCE_MUSCLES = ("other_tongue", *LATERAL_WALLS)
SAMPLE_SPACING_MM = 3.0
#: A sample of labelled muscle is the mean over this width, so that noise adds little to its spread.
MUSCLE_WINDOW_MM = 5.0
#: With fewer samples of labelled muscle than this, no bias field is corrected.
MIN_MUSCLE_SAMPLE_COUNT = 20
LINEAR_FIT_ITERATIONS = 10
QUADRATIC_FIT_ITERATIONS = 15
#: The smallest log-intensity residual or spread by which a weight is divided.
MIN_LOG_RESIDUAL = 0.003
#: Tissue is weighted as muscle by a Gaussian of its log-intensity residual, with this sigma.
MUSCLE_LOG_SIGMA = 0.15
#: Labelled muscle that is brighter than the field holds fat, so its sigma is smaller.
BRIGHT_MUSCLE_LOG_SIGMA = 0.1
#: Samples are weighted by a Gaussian of their distance from the field's centre, with this sigma.
DISTANCE_SIGMA_MM = 40.0
#: Unlabelled tissue includes glands and mucosa. Its weight is the spread of labelled muscle over
#: its own, to this power, so it counts only where the labelled muscle is no more uniform.
SPREAD_RATIO_EXPONENT = 4
#: The ridge penalty on the quadratic terms, relative to the total weight of labelled muscle.
CURVATURE_PENALTY = 0.003
#: Positions are divided by this length, to condition the normal equations.
POSITION_SCALE_MM = 50.0

_LINEAR_TERM_COUNT = 4
_QUADRATIC_TERM_COUNT = 10
#: The normal equations are summed over blocks that fit in the processor's cache.
_BLOCK_SAMPLE_COUNT = 4096


@dataclass(frozen=True)
class BiasField:
    """A gain whose logarithm is a quadratic in the offset from ``center_ras``."""

    center_ras: Array
    coefficients: Array

    def evaluate(self, points_ras: Array) -> Array:
        """Return the gain (n,) at ``points_ras`` (n, 3)."""
        linear = (points_ras.T - self.center_ras[:, None]) / POSITION_SCALE_MM
        quadratic_form = np.zeros((3, 3))
        quadratic_form[np.triu_indices(3)] = self.coefficients[_LINEAR_TERM_COUNT:]
        slopes = quadratic_form @ linear + self.coefficients[1:_LINEAR_TERM_COUNT, None]
        return np.asarray(np.exp(self.coefficients[0] + (slopes * linear).sum(axis=0)))


def fit_bias_field(region: TongueRegion, signal: Array) -> BiasField:
    """Fit a field to ``signal`` (k, j, i), the intensities of ``region`` above that of air.

    A linear fit to the labelled muscles initializes an iteratively reweighted quadratic fit to all
    tissue of similar intensity. The tongue is excluded, and the other tongue muscles and the
    unlabelled tissue have their own intercepts, so that fat is never attributed to the field.
    """
    tongue_center_ijk = find_voxels_ijk(region.masks["tongue"]).mean(axis=0)
    pad_center_ijk = find_voxels_ijk(region.masks["fat_pads"]).mean(axis=0)
    center_ras = transform_points(
        region.grid.ijk_to_ras, (2 * tongue_center_ijk + pad_center_ijk) / 3
    )
    is_sampled, log_signal, is_muscle = _sample_tissue(region, signal, tongue_center_ijk)
    if is_muscle.sum() < MIN_MUSCLE_SAMPLE_COUNT:
        return BiasField(center_ras, np.zeros(_QUADRATIC_TERM_COUNT))
    offsets_ras = region.grid.get_points_ras(is_sampled) - center_ras
    intercepts = [region.masks["other_tongue"][is_sampled], ~is_muscle]
    design = np.array([*_create_quadratic_terms(offsets_ras), *intercepts]).T

    linear_design = design[:, :_LINEAR_TERM_COUNT]
    muscle_design, muscle_log_signal = linear_design[is_muscle], log_signal[is_muscle]
    weights = np.ones(len(muscle_design))
    for _ in range(LINEAR_FIT_ITERATIONS):
        coefficients = _solve_least_squares(muscle_design, muscle_log_signal, weights)
        residuals = muscle_log_signal - muscle_design @ coefficients
        weights = 1 / np.maximum(np.abs(residuals), MIN_LOG_RESIDUAL)
    residuals = log_signal - linear_design @ coefficients

    proximities = np.exp(-0.5 * np.square(offsets_ras / DISTANCE_SIGMA_MM).sum(axis=1))
    penalties = np.zeros(design.shape[1])
    for _ in range(QUADRATIC_FIT_ITERATIONS):
        weights = _compute_weights(residuals, is_muscle, proximities)
        penalty = CURVATURE_PENALTY * weights[is_muscle].sum()
        penalties[_LINEAR_TERM_COUNT:_QUADRATIC_TERM_COUNT] = penalty
        coefficients = _solve_least_squares(design, log_signal, weights, np.diag(penalties))
        residuals = log_signal - design @ coefficients
    # Without the constant term the gain is 1 at the centre, whatever the intercepts are.
    coefficients[0] = 0
    return BiasField(center_ras, coefficients[:_QUADRATIC_TERM_COUNT])


def _compute_weights(residuals: Array, is_muscle: Array, proximities: Array) -> Array:
    sigmas = np.where(is_muscle & (residuals > 0), BRIGHT_MUSCLE_LOG_SIGMA, MUSCLE_LOG_SIGMA)
    weights = proximities * np.exp(-0.5 * (residuals / sigmas) ** 2)

    deviations = np.abs(residuals)

    def compute_spread(is_member: Array) -> float:
        member_weights = weights * is_member
        spread = deviations @ member_weights / (member_weights.sum() or 1)
        return max(float(spread), MIN_LOG_RESIDUAL)

    spread_ratio = min(compute_spread(is_muscle) / compute_spread(~is_muscle), 1)
    return np.asarray(np.where(is_muscle, weights, weights * spread_ratio**SPREAD_RATIO_EXPONENT))


def _create_quadratic_terms(offsets_ras: Array) -> list[Array]:
    """Return the ten constant, linear and quadratic terms (n,) of ``offsets_ras`` (n, 3)."""
    linear = offsets_ras.T / POSITION_SCALE_MM
    quadratic = [first * second for first, second in combinations_with_replacement(linear, 2)]
    return [np.ones(len(offsets_ras)), *linear, *quadratic]


def _solve_least_squares(
    design: Array, observations: Array, weights: Array, penalty: Array | float = 0.0
) -> Array:
    normal_matrix, moments = np.zeros((design.shape[1],) * 2) + penalty, np.zeros(design.shape[1])
    for start in range(0, len(design), _BLOCK_SAMPLE_COUNT):
        block = slice(start, start + _BLOCK_SAMPLE_COUNT)
        weighted = design[block].T * weights[block]
        normal_matrix += weighted @ design[block]
        moments += weighted @ observations[block]
    return np.asarray(np.linalg.lstsq(normal_matrix, moments, rcond=None)[0])


def _sample_tissue(
    region: TongueRegion, signal: Array, tongue_center_ijk: Array
) -> tuple[Array, Array, Array]:
    """Sample the interior of the reference muscles, and the unlabelled tissue.

    Returns
    -------
    The sampled voxels (k, j, i), their log intensities (n,), and whether each is labelled muscle.
    """
    muscle = region.get_interior(region.get_union(REFERENCE_MUSCLES))
    unlabeled = ~region.get_union(region.masks) & (signal > 0)
    strides = region.get_window_shape(SAMPLE_SPACING_MM)
    # A lattice through the tongue's centre is the same for every voxel order, crop and padding.
    starts = tongue_center_ijk[::-1].round().astype(int) % strides
    lattice = tuple(map(slice, starts, signal.shape, strides))
    muscle_window_shape = region.get_window_shape(MUSCLE_WINDOW_MM)
    means = np.where(
        muscle[lattice],
        _compute_lattice_means(signal, muscle, muscle_window_shape, lattice),
        _compute_lattice_means(signal, unlabeled, strides, lattice),
    )
    is_valid = (muscle[lattice] | unlabeled[lattice]) & (means > 0)
    is_sampled = np.zeros(signal.shape, bool)
    is_sampled[lattice] = is_valid
    return is_sampled, np.log(means[is_valid]), muscle[lattice][is_valid]


def _compute_lattice_means(values: Array, mask: Array, window_shape: Array, lattice: Box) -> Array:
    """Average ``values`` over ``mask`` in a window around each voxel of the strided ``lattice``."""
    terms = np.where(mask, values, 0.0)  # float32 would overflow at extreme intensity scales
    weights = mask.astype(np.min_scalar_type(window_shape.prod()))
    totals = sum_lattice_windows(terms, window_shape, lattice)
    return np.asarray(
        totals / np.maximum(sum_lattice_windows(weights, window_shape, lattice), 1), float
    )
