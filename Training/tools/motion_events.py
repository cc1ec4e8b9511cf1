"""Sampling the motion of a series: breathing, collapse at three sites, and swallowing."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from UpperAirwaySegLib.core.anatomy import Landmark
from UpperAirwaySegLib.core.types import Array

from .motion import MotionState, PharynxModel, WallMotion


class MotionFamily(StrEnum):
    """A class of deformations."""

    #: Planar contact near the posterior wall, a flat-topped profile over height, abrupt events.
    TRAINING = "training"
    #: Oblique, curved contact nearer the anterior wall, a peaked profile, and gradual events.
    HELD_OUT = "held-out"


class MotionEvent(StrEnum):
    """An event that lasts a few frames. Each of the first three narrows one site."""

    PALATE = "palate"
    TONGUE_BASE = "tongue base"
    EPIGLOTTIS = "epiglottis"
    MULTILEVEL = "multilevel"
    SWALLOW = "swallow"


EVENT_PROBABILITIES = (0.33, 0.27, 0.22, 0.11, 0.07)
#: The frame counts of an event to choose from.
EVENT_FRAME_COUNTS = {MotionFamily.TRAINING: (1, 1, 2, 3), MotionFamily.HELD_OUT: (1, 3, 4, 6)}
#: The exponent of the profile over height: 4 is flat-topped, and 2 is Gaussian.
PROFILE_EXPONENTS = {MotionFamily.TRAINING: 4, MotionFamily.HELD_OUT: 2}
#: Breathing narrows the lumen by at most this fraction.
MAX_BREATHING_NARROWING = 0.6
#: The peak narrowing of a closure. It is clipped to one, so the closure has a finite length.
CLOSURE_NARROWING = 1.3
#: An event stops short of that with this probability, at a narrowing within this range.
INCOMPLETE_PROBABILITY = 0.45
INCOMPLETE_NARROWING_RANGE = (0.45, 0.95)
#: The relative narrowing along R and A in anteroposterior, lateral and concentric collapse.
COLLAPSE_PATTERNS = ((0, 1), (1, 0.2), (0.7, 1))
COLLAPSE_PATTERN_PROBABILITIES = (0.55, 0.15, 0.3)
#: The pattern of the walls around a flap that closes the airway by retroflexion.
RETROFLEXION_PATTERN = (0.45, 0.15)
#: The probability that a site with a flap closes in that way.
RETROFLEXION_PROBABILITIES = {MotionEvent.PALATE: 0.35, MotionEvent.EPIGLOTTIS: 0.65}
FLAP_NAMES = {MotionEvent.PALATE: "soft_palate", MotionEvent.EPIGLOTTIS: "epiglottis"}
#: The peak narrowing along R and A during a swallow.
SWALLOW_NARROWING = (0.6, CLOSURE_NARROWING)
#: The probability that the head moves to a new pose in a frame.
HEAD_MOTION_PROBABILITY = 0.04
#: The probability that the palate hangs lower than in the static scan, and the limit of that.
HANGING_PALATE_PROBABILITY = 0.5
MAX_PALATE_DESCENT_MM = 10.0


@dataclass(frozen=True, kw_only=True)
class MotionOptions:
    """What ``sample_motion`` draws.

    Attributes
    ----------
    event_probability
        The probability that a ``MotionEvent`` begins in a frame, if none is in progress.
    site_height_mm
        If given, the nearest collapse site is moved to this height, and has most of the events.
    """

    family: MotionFamily
    event_probability: float
    site_height_mm: float | None = None


@dataclass(frozen=True, kw_only=True)
class _CollapseSite:
    """A level of the pharynx that narrows with breathing, and in its ``event``.

    ``profile`` is its weight (height,), and ``pattern`` the relative narrowing along R and A.
    """

    event: MotionEvent
    profile: Array
    pattern: Array
    resting_narrowing: float
    is_retroflexed: bool


def sample_motion(
    pharynx: PharynxModel, times_s: Array, options: MotionOptions, rng: np.random.Generator
) -> list[tuple[MotionState, MotionEvent | None]]:
    """Sample by ``options`` the state of ``pharynx`` and the event at each of ``times_s``."""
    sites, event_probabilities = _sample_collapse_sites(pharynx, options, rng)
    walls = _sample_wall_motion(options.family, rng)
    amplitude, period_s = rng.uniform(0.05, 0.3), rng.uniform(2.5, 5)
    breathing_signal = amplitude * np.sin(2 * np.pi * (times_s / period_s + rng.random()))
    palate_mm = pharynx.landmarks_ras[Landmark.HARD_PALATE][2]
    base_mm = pharynx.landmarks_ras[Landmark.EPIGLOTTIS_BASE][2]
    pharynx_profile = _create_height_profile(
        pharynx, (palate_mm + base_mm) / 2 - 8, (palate_mm - base_mm) / 2 + 22, 4
    )
    resting_narrowing = rng.uniform(-0.3, 0.5, (2, 1)) * (rng.random() < 0.5)
    descent_mm = rng.uniform(-3, 2)
    if rng.random() < HANGING_PALATE_PROBABILITY:
        descent_mm = rng.uniform(2, MAX_PALATE_DESCENT_MM)

    motion = []
    translation_ras, pitch_degrees = np.zeros(3), 0.0
    events = _iter_events(options, event_probabilities, rng)
    for breathing, (event, peak) in zip(breathing_signal, events, strict=False):
        narrowing = (resting_narrowing + 0.5 * breathing) * pharynx_profile
        retroflexion = {}
        for site in sites:
            level = min(site.resting_narrowing + breathing, MAX_BREATHING_NARROWING)
            if event in (site.event, MotionEvent.MULTILEVEL):
                level = max(level, peak)
            if site.is_retroflexed:
                retroflexion[FLAP_NAMES[site.event]] = float(np.clip(level, 0, 1))
            narrowing = _raise_narrowing(narrowing, site.pattern * level, site.profile)
        if rng.random() < HEAD_MOTION_PROBABILITY:
            translation_ras, pitch_degrees = rng.normal(0, (0.7, 1.5, 1.2)), rng.normal(0, 1.2)
        larynx_elevation_mm = 0.0
        if event == MotionEvent.SWALLOW:
            narrowing = _raise_narrowing(narrowing, np.array(SWALLOW_NARROWING), pharynx_profile)
            larynx_elevation_mm = rng.uniform(5, 12)
        state = MotionState(
            narrowing=narrowing,
            walls=walls,
            retroflexion=retroflexion,
            palate_shift_mm=np.array([0, 0, -descent_mm - 10 * breathing]),
            larynx_elevation_mm=larynx_elevation_mm,
            translation_ras=translation_ras,
            pitch_degrees=pitch_degrees,
        )
        motion.append((state, event))
    return motion


def _raise_narrowing(narrowing: Array, peaks: Array, profile: Array) -> Array:
    """Return ``narrowing`` (axis, height), raised to ``peaks`` (axis,) where ``profile`` is one."""
    local = np.minimum(np.outer(peaks.clip(0), profile), 1)
    return np.asarray(np.maximum(narrowing, local + np.minimum(narrowing, 0) * (1 - local)))


def _iter_events(
    options: MotionOptions, event_probabilities: Array, rng: np.random.Generator
) -> Iterator[tuple[MotionEvent | None, float]]:
    """Yield each frame's event and its peak narrowing, indefinitely."""
    while True:
        if rng.random() < options.event_probability:
            event = list(MotionEvent)[rng.choice(len(MotionEvent), p=event_probabilities)]
            frame_count = int(rng.choice(EVENT_FRAME_COUNTS[options.family]))
            peak = CLOSURE_NARROWING
            if rng.random() < INCOMPLETE_PROBABILITY:
                peak = rng.uniform(*INCOMPLETE_NARROWING_RANGE)
            time_course = np.ones(frame_count)
            if options.family == MotionFamily.HELD_OUT:
                time_course = np.sin(np.pi * np.arange(1, frame_count + 1) / (frame_count + 1))
            for fraction in time_course:
                yield event, peak * fraction
        yield None, 0.0  # at least this frame separates two events


def _sample_wall_motion(family: MotionFamily, rng: np.random.Generator) -> WallMotion:
    is_scaled = rng.random() < 0.5
    if family == MotionFamily.TRAINING:
        return WallMotion(contact_fraction=rng.uniform(0.1, 0.45), is_scaled=is_scaled)
    return WallMotion(
        contact_fraction=rng.uniform(0.3, 0.55),
        is_scaled=is_scaled,
        tilt=rng.choice((-1, 1)) * rng.uniform(0.1, 0.25),
        curvature=rng.uniform(-0.2, 0.3),
    )


def _sample_collapse_sites(
    pharynx: PharynxModel, options: MotionOptions, rng: np.random.Generator
) -> tuple[list[_CollapseSite], Array]:
    """Return the three sites, and the probability of each ``MotionEvent``."""
    landmarks_ras = pharynx.landmarks_ras
    limits_mm = np.array(
        [
            landmarks_ras[Landmark.HARD_PALATE][2],
            landmarks_ras[Landmark.PALATE_TIP][2],
            pharynx.epiglottis_tip_mm,
            landmarks_ras[Landmark.EPIGLOTTIS_BASE][2],
        ]
    )
    lengths_mm = -np.diff(limits_mm)
    centers_mm = limits_mm[1:] + lengths_mm * rng.uniform((0.25, 0.4, 0.3), (0.6, 0.6, 0.6))
    radii_mm = np.maximum(lengths_mm * rng.uniform(0.35, 0.75, 3), rng.uniform(7, 12, 3))
    probabilities = np.array(EVENT_PROBABILITIES)
    if options.site_height_mm is not None:
        nearest_index = np.abs(centers_mm - options.site_height_mm).argmin()
        centers_mm[nearest_index] = options.site_height_mm + rng.normal(0, 1.5)
        radii_mm[nearest_index] = rng.uniform(9, 24)
        probabilities[nearest_index] += 2

    sites = []
    for event, center_mm, radius_mm in zip(MotionEvent, centers_mm, radii_mm, strict=False):
        pattern_index = rng.choice(len(COLLAPSE_PATTERNS), p=COLLAPSE_PATTERN_PROBABILITIES)
        is_retroflexed = rng.random() < RETROFLEXION_PROBABILITIES.get(event, 0)
        pattern = RETROFLEXION_PATTERN if is_retroflexed else COLLAPSE_PATTERNS[pattern_index]
        exponent = PROFILE_EXPONENTS[options.family]
        sites.append(
            _CollapseSite(
                event=event,
                profile=_create_height_profile(pharynx, center_mm, radius_mm, exponent),
                pattern=np.array(pattern, float),
                resting_narrowing=rng.uniform(0, 0.45) * (rng.random() < 0.4),
                is_retroflexed=is_retroflexed,
            )
        )
    return sites, probabilities / probabilities.sum()


def _create_height_profile(
    pharynx: PharynxModel, center_mm: float, radius_mm: float, exponent: int
) -> Array:
    """Return a window (height,) that is one at ``center_mm``."""
    return np.asarray(np.exp(-(((pharynx.heights_mm - center_mm) / radius_mm) ** exponent)))
