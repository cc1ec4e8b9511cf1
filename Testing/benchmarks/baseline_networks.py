"""Run one baseline's untrained static network in float32, from a scan file to a label file."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.baselines.preprocessing import compute_intensity_landmarks
from UpperAirwaySegLib.baselines.registry import BASELINES
from UpperAirwaySegLib.core.enums import Device
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.model import Model, NetworkRole
from UpperAirwaySegLib.inference.roi import SliceRoi
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.training.baselines import BASELINE_RECIPES

ROLES_BY_METHOD = {"xie": NetworkRole.XIE_LOWER, "bommineni": NetworkRole.BOMMINENI}
#: Xie's smaller static ROI. Applying it to all slices underestimates that method's time.
XIE_ROI_PIXELS = (128, 96)
BOMMINENI_INTENSITY_DIVISOR = 1000.0


def create_untrained_model(role, scan):
    """Return a model of ``role`` with random weights, at the pixel size of ``scan``."""
    if role == NetworkRole.XIE_LOWER:
        roi = SliceRoi(
            intensity_scale=tuple(compute_intensity_landmarks(scan.voxels)),
            center_fractions=(0.5, 0.5),
            size_pixels=XIE_ROI_PIXELS,
        )
    else:
        roi = SliceRoi(intensity_scale=(BOMMINENI_INTENSITY_DIVISOR,))
    config = replace(BASELINE_RECIPES[role].config, spacing_mm=scan.grid.spacing_mm[0], roi=roi)
    return Model(config, BASELINES.create_network(config).eval(), sha256="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=ROLES_BY_METHOD)
    parser.add_argument("scan_path", type=Path)
    parser.add_argument("label_path", type=Path)
    args = parser.parse_args()
    role = ROLES_BY_METHOD[args.method]
    scan = read_scan(args.scan_path).to_ras_order()
    model = create_untrained_model(role, scan)
    device = InferenceDevice(Device.CPU, full_precision=True)
    classes = BASELINES.get_method(role).classify_slices(scan, model, device)
    # An untrained network predicts noise, which compresses much more slowly than real labels.
    write_scan(Scan(np.zeros_like(classes), scan.ijk_to_ras), args.label_path)


if __name__ == "__main__":
    main()
