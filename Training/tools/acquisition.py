"""A model of the contrast and the artefacts of the fast sequences that dynamic MRI uses."""

from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from UpperAirwaySegLib.inference.resampling import MAX_INTENSITY
from UpperAirwaySegLib.training.augmentation.filters import sample_smooth_noise
from UpperAirwaySegLib.training.augmentation.intensity import add_rician_noise


class Contrast(StrEnum):
    """The weighting of a simulated series."""

    T1 = "t1"
    BSSFP = "bssfp"
    T2_STAR = "t2star"


CONTRAST_PROBABILITIES = {Contrast.T1: 0.3, Contrast.BSSFP: 0.4, Contrast.T2_STAR: 0.3}
#: Bias-corrected T1 intensities. Muscle is near one, and fat near two.
T1_KNOTS = (0, 0.3, 0.7, 1.0, 1.4, 2.0, MAX_INTENSITY)
#: The intensity that each of the ``T1_KNOTS`` has in each contrast.
CONTRAST_KNOTS = {
    Contrast.T1: T1_KNOTS,
    Contrast.BSSFP: (0, 0.2, 0.45, 0.6, 1.2, 2.3, 3.5),
    Contrast.T2_STAR: (0, 0.25, 0.8, 1.0, 1.05, 0.9, 0.8),
}
#: The range of the mucosa's relative signal change. It is bright in bSSFP, and loses signal to
#: susceptibility in T2*.
MUCOSA_GAIN_RANGES = {
    Contrast.T1: (-0.1, 0.3),
    Contrast.BSSFP: (0, 1.2),
    Contrast.T2_STAR: (-0.3, 0.2),
}
LOOKUP_TABLE_SIZE = 512


class AcquisitionModel:
    """The random contrast, coil sensitivity, banding, streaks and noise of one series.

    Parameters
    ----------
    offsets_mm
        The RAS offset (k, j, i, 3) of each acquired pixel from the tip of the uvula.
    pixel_mm
        The in-plane pixel size.
    rng
        The source of the parameters, and later of each frame's streaks and noise.
    """

    def __init__(self, offsets_mm: Tensor, pixel_mm: float, rng: np.random.Generator) -> None:
        self._offsets_mm = offsets_mm
        self._rng = rng
        probabilities = list(CONTRAST_PROBABILITIES.values())
        self.contrast = Contrast(rng.choice(list(CONTRAST_PROBABILITIES), p=probabilities))
        knots = CONTRAST_KNOTS[self.contrast] * np.exp(rng.normal(0, 0.12, len(T1_KNOTS)))
        t1_intensities = np.linspace(0, MAX_INTENSITY, LOOKUP_TABLE_SIZE)
        self._lookup_table = torch.from_numpy(np.interp(t1_intensities, T1_KNOTS, knots)).float()
        self._muscle_intensity = float(knots[T1_KNOTS.index(1.0)])
        self._mucosa_gain = rng.uniform(*MUCOSA_GAIN_RANGES[self.contrast])
        self._bone_factor = rng.uniform(0.15, 0.7) if self.contrast == Contrast.T2_STAR else 1.0
        self._min_mucosa_intensity = rng.uniform(0.7, 1.05)

        self._sensitivity = self._sample_coil_sensitivity()
        if self.contrast == Contrast.BSSFP and rng.random() < 0.7:
            self._sensitivity *= self._sample_banding(pixel_mm)
        self._streak_amplitude = rng.uniform(0.04, 0.2)
        has_streaks = rng.random() < 0.4
        origins_mm = torch.from_numpy(rng.normal((0, 50, -40), (50, 30, 60), (3, 3))).float()
        self._streak_origins_mm = list(origins_mm) if has_streaks else []
        self._noise_sigma = rng.uniform(0.02, 0.14) * min(1.5 / pixel_mm, 1)

    def compute_signal(self, t1: Tensor, air: Tensor, mucosa: Tensor, bone: Tensor) -> Tensor:
        """Convert T1 intensities to this contrast.

        Parameters
        ----------
        t1
            Bias-corrected intensities.
        air, mucosa, bone
            The fraction of each point that is air, the lining of the pharynx, and mandible.

        Returns
        -------
        The noise-free signal relative to muscle, with the shape of the inputs.
        """
        t1 = t1.lerp(t1.clamp(min=self._min_mucosa_intensity), mucosa)
        max_index = LOOKUP_TABLE_SIZE - 1
        indices = (t1 * (max_index / MAX_INTENSITY)).long().clamp(0, max_index)
        signal = self._lookup_table[indices] / self._muscle_intensity
        signal = signal * (1 + self._mucosa_gain * mucosa) * (1 - bone * (1 - self._bone_factor))
        return signal * (1 - 0.95 * air)

    def acquire_frame(self, signal: Tensor) -> Tensor:
        """Apply the coil sensitivity, banding, streaks and noise to ``signal`` (k, j, i)."""
        image = signal * self._sensitivity
        for origin_mm in self._streak_origins_mm:
            image = image + self._sample_streaks(origin_mm)
        return add_rician_noise(image, self._noise_sigma, self._rng)

    def _sample_coil_sensitivity(self) -> Tensor:
        """Return a gain that decays with the distance from an anterior coil."""
        rng = self._rng
        _, anterior_mm, superior_mm = self._offsets_mm.unbind(-1)
        depths_mm = 70 - anterior_mm + 0.004 * (superior_mm + rng.normal(10, 15)) ** 2
        is_surface_coil = rng.random() < 0.45
        decay_mm = rng.uniform(45, 90) if is_surface_coil else rng.uniform(150, 600)
        return torch.exp((70 - depths_mm.clamp(min=0)) / decay_mm)

    def _sample_banding(self, pixel_mm: float) -> Tensor:
        """Return a gain with the dark bands that off-resonance causes in bSSFP."""
        rng = self._rng
        phase_cycles = sample_smooth_noise(self._offsets_mm.shape[:3], 70 / pixel_mm, rng)[0] * 0.35
        phase_cycles += self._offsets_mm @ torch.from_numpy(rng.normal(0, 0.006, 3)).float()
        band_distance = torch.sin(np.pi * (phase_cycles + rng.random())) / rng.uniform(0.1, 0.3)
        return 1 - rng.uniform(0.3, 0.8) * torch.exp(-band_distance.square().clamp(max=20))

    def _sample_streaks(self, origin_mm: Tensor) -> Tensor:
        """Return radial undersampling streaks from a bright source, with a new phase each frame."""
        right_mm, anterior_mm, superior_mm = (self._offsets_mm - origin_mm).unbind(-1)
        is_sagittal = len(self._offsets_mm) > 1 or superior_mm.std() > 20
        transverse_mm = superior_mm if is_sagittal else right_mm
        angles = torch.atan2(transverse_mm, anterior_mm)
        spoke_count = int(self._rng.integers(25, 60))
        pattern = torch.cos(angles * spoke_count + 7 * self._rng.random())
        ramp = (torch.hypot(transverse_mm, anterior_mm) / 60).clamp(max=1)
        return self._streak_amplitude * pattern * ramp * 0.6
