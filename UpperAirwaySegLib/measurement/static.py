"""The measurements of a static scan."""

from collections.abc import Callable

from ..core.anatomy import (
    LATERAL_WALLS,
    LUMEN,
    OROPHARYNX_PARTS,
    PHARYNX_LUMEN,
    PHARYNX_PARTS,
    SOFT_TISSUES,
    WHOLE_TONGUE,
    AirwayRegion,
)
from ..core.field_of_view import FieldOfView
from ..core.flags import Flag, FlagCode
from ..core.head_pose import PoseSource
from ..core.image import Scan
from ..core.options import MeasurementOptions
from ..core.prediction import StaticPrediction
from ..core.segmentation import Segmentation
from .airway.nasopharynx import measure_nasopharynx
from .airway.profile import measure_profile
from .airway.static_caliber import (
    get_profile_flags,
    measure_caliber,
    measure_tenths,
    serialize_profile,
)
from .cache import MeasurementCache
from .checks import (
    get_device_flags,
    get_lumen_end_flags,
    get_quality_flags,
    get_resolution_flags,
    get_sharpness_flags,
    measure_levels,
    serialize_plane,
    serialize_provenance,
)
from .coverage import Coverage
from .dimensions import measure_dimensions
from .dixon import DIXON_STRUCTURES, DixonImages, measure_dixon
from .protocol import serialize_protocol
from .schema import (
    MEASUREMENTS_FORMAT,
    NasopharynxMeasurements,
    StaticMeasurements,
    round_measurement,
)
from .sharpness import measure_sharpness
from .tables import serialize_qualities
from .tongue_fat.measures import TongueFat, get_tongue_fat_inputs, measure_tongue_fat
from .unmeasured import create_unmeasured_nasopharynx
from .volumes import measure_custom_structures, measure_volumes


def measure_static(
    scan: Scan,
    field_of_view: FieldOfView,
    prediction: StaticPrediction,
    options: MeasurementOptions,
    dixon: DixonImages | None = None,
    cache: MeasurementCache | None = None,
    on_preview: Callable[[StaticMeasurements], None] | None = None,
) -> StaticMeasurements:
    """Measure the volumes, the airway's calibre, the tissues' dimensions and tongue fat.

    Parameters
    ----------
    scan, field_of_view
        The image as it was read, and the part of it that holds signal.
    prediction
        The masks on its grid, which are measured as they are.
    options
        The tongue-fat threshold.
    dixon
        Fat and water images for the fat fractions, if any.
    cache
        Earlier results for the same scan, options and Dixon images, if any.
    on_preview
        If ``cache`` holds outdated tongue fat, which takes longest to measure, this is first called
        with that and the other new measurements. They are for display only.

    Returns
    -------
    The content of ``measurements.json``.
    """
    segmentation, boundaries_ras = prediction.segmentation, prediction.boundaries_ras
    quality = prediction.provenance.quality
    anterior_ras = prediction.head_pose.anterior_ras

    cache = cache or MeasurementCache()
    coverage = Coverage(prediction, field_of_view)
    levels_mm, level_flags = measure_levels(boundaries_ras, field_of_view, coverage.guessed_levels)
    volumes_ml, volume_flags = measure_volumes(coverage)
    custom_structures, custom_flags = measure_custom_structures(coverage)
    flags = get_quality_flags(quality)
    flags += get_resolution_flags(scan.grid, segmentation.get_all_masks())
    flags += get_sharpness_flags(measure_sharpness(scan, segmentation))
    flags += [*_get_pose_flags(prediction), *level_flags, *volume_flags, *custom_flags]
    flags += get_lumen_end_flags(boundaries_ras, scan.grid, "laryngeal_airway")

    profile = measure_profile(coverage)
    if profile is not None:
        flags += get_profile_flags(profile)
    nasopharynx, nasopharynx_flags = _measure_nasopharynx(prediction, volumes_ml, cache)
    flags += nasopharynx_flags
    retropalatal = measure_caliber(profile, AirwayRegion.RETROPALATAL)
    dimensions, lines_ras = measure_dimensions(prediction, retropalatal["min_axial_section"], cache)

    dixon_measurements = None
    if dixon is not None:
        dixon_measurements, dixon_flags = cache.get_or_compute(
            "dixon",
            [segmentation.masks.get(name) for name in DIXON_STRUCTURES],
            prediction.head_pose,
            lambda: measure_dixon(dixon, segmentation, anterior_ras),
        )
        flags += dixon_flags
    final_flags = [*_get_overlap_flags(segmentation), *get_device_flags(prediction.provenance)]
    final_flags += scan.flags
    if dixon is not None:
        final_flags += dixon.flags
    final_flags += prediction.label_flags

    def compute_total_volume_ml(names: tuple[str, ...]) -> float | None:
        if all(volumes_ml.get(name) is None for name in names):
            return None
        return round_measurement(segmentation.compute_volume_ml(segmentation.get_union(names)))

    measurements: StaticMeasurements = {
        "format": MEASUREMENTS_FORMAT,
        "mode": "static",
        "confidence": None if quality is None else quality.confidence,
        "head_pose": prediction.head_pose.to_dict(),
        "levels_mm": levels_mm,
        "level_planes": {
            level.value: serialize_plane(plane)
            for level, plane in prediction.boundary_planes.items()
            if levels_mm.get(level) is not None
        },
        "structures": {
            name: {"volume_ml": round_measurement(volume_ml)}
            for name, volume_ml in volumes_ml.items()
        },
        "custom_structures": custom_structures,
        "soft_tissue_volume_ml": compute_total_volume_ml(SOFT_TISSUES),
        "lateral_walls_volume_ml": compute_total_volume_ml(LATERAL_WALLS),
        "whole_tongue_volume_ml": compute_total_volume_ml(WHOLE_TONGUE),
        "dimensions": dimensions,
        "dimension_lines_ras": lines_ras,
        "airway": {
            "volume_ml": compute_total_volume_ml(LUMEN),
            "pharynx_volume_ml": compute_total_volume_ml(PHARYNX_PARTS),
            "oropharynx_volume_ml": compute_total_volume_ml(OROPHARYNX_PARTS),
            **measure_caliber(profile),
            "nasopharynx": nasopharynx,
            "retropalatal": retropalatal,
            "retroglossal": measure_caliber(profile, AirwayRegion.RETROGLOSSAL),
            "tenths": measure_tenths(profile),
        },
        "tongue_fat": None,
        "dixon": dixon_measurements,
        "profile": None if profile is None else serialize_profile(profile),
        "quality": {},
        "flags": [],
        "provenance": {
            **serialize_provenance(prediction),
            "settings": {
                "fat_threshold": options.fat_threshold,
                "planes": prediction.plane_orientation.value,
            },
            "protocol": serialize_protocol(scan),
            "dixon_protocol": None if dixon is None else serialize_protocol(dixon.fat),
        },
    }

    def add_tongue_fat(tongue_fat: TongueFat | Flag) -> StaticMeasurements:
        fat_flags = [tongue_fat] if isinstance(tongue_fat, Flag) else tongue_fat.get_flags()
        completed = measurements.copy()
        completed["tongue_fat"] = (
            tongue_fat.to_dict() if isinstance(tongue_fat, TongueFat) else None
        )
        completed["flags"] = [flag.to_dict() for flag in (*flags, *fat_flags, *final_flags)]
        completed["quality"] = serialize_qualities(completed)
        return completed

    def send_preview(outdated_fat: TongueFat | Flag) -> None:
        if on_preview is not None:
            on_preview(add_tongue_fat(outdated_fat))

    return add_tongue_fat(
        cache.get_or_compute(
            "tongue_fat",
            get_tongue_fat_inputs(segmentation),
            prediction.head_pose,
            lambda: measure_tongue_fat(scan, segmentation, options.fat_threshold, anterior_ras),
            send_preview,
        )
    )


def _measure_nasopharynx(
    prediction: StaticPrediction, volumes_ml: dict[str, float | None], cache: MeasurementCache
) -> tuple[NasopharynxMeasurements, list[Flag]]:
    segmentation, pose = prediction.segmentation, prediction.section_pose
    if not volumes_ml["nasopharynx"]:  # It is None if not measured, and zero if closed.
        unmeasured = create_unmeasured_nasopharynx()
        unmeasured["min_area_mm2"] = unmeasured["mean_area_mm2"] = volumes_ml["nasopharynx"]
        return unmeasured, []
    masks = [segmentation.masks.get(name) for name in ("nasal_cavity", "nasopharynx")]
    return cache.get_or_compute(
        "nasopharynx",
        [*masks, segmentation.get_union(PHARYNX_LUMEN)],
        pose,
        lambda: measure_nasopharynx(segmentation, pose.head_to_ras),
    )


def _get_pose_flags(prediction: StaticPrediction) -> list[Flag]:
    if not prediction.has_landmarks or prediction.head_pose.source != PoseSource.SCANNER:
        return []
    if prediction.is_outdated:
        message = (
            "This result was segmented by an earlier version, which placed horizontal planes and "
            "did not record which of them it had guessed. Segment the scan again."
        )
        return [Flag(FlagCode.OUTDATED_RESULT, message)]
    message = (
        "The scan shows too little to estimate the head's pose, so the scanner's axes are used."
    )
    return [Flag(FlagCode.NO_HEAD_POSE, message)]


def _get_overlap_flags(segmentation: Segmentation) -> list[Flag]:
    """A custom structure may overlap others, as a tonsil does its lateral wall."""
    if len(Segmentation(segmentation.grid, segmentation.masks).split_into_layers()) == 1:
        return []
    message = "Some structures overlap. Each is measured in full, but labels.nii.gz shows only one."
    return [Flag(FlagCode.OVERLAP, message)]
