"""Plan nnU-Net for one scan, and save its untrained networks. Runs in nnU-Net's environment."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from nnunetv2.experiment_planning.plan_and_preprocess_api import (
    extract_fingerprint_dataset,
    plan_experiment_dataset,
)
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

DATASET_ID = 1
DATASET_NAME = f"Dataset{DATASET_ID:03}_Airway"
CONFIGURATIONS = ("2d", "3d_fullres")
#: Planning needs a label image with some foreground, so the scan is thresholded at this intensity.
FOREGROUND_THRESHOLD = 300
BACKGROUND_LOGIT_BIAS = 100


def write_dataset(dataset_directory, scan_path, structure_count):
    """Write a raw nnU-Net dataset whose only case is the scan in ``scan_path``."""
    image = sitk.ReadImage(scan_path)
    foreground = sitk.GetArrayFromImage(image) > FOREGROUND_THRESHOLD
    labels = sitk.GetImageFromArray(foreground.astype(np.uint8))
    labels.CopyInformation(image)
    for name, content in (("imagesTr/case_0000.nii.gz", image), ("labelsTr/case.nii.gz", labels)):
        path = dataset_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(content, path)
    structures = {f"structure_{value}": value for value in range(1, structure_count + 1)}
    metadata = {
        "channel_names": {"0": "MRI"},
        "labels": {"background": 0, **structures},
        "numTraining": 1,
        "file_ending": ".nii.gz",
    }
    (dataset_directory / "dataset.json").write_text(json.dumps(metadata))


def create_checkpoint(plans, configuration, structure_count):
    """Return the checkpoint of an untrained network that predicts only background."""
    manager = PlansManager(plans)
    network = nnUNetTrainer.build_network_architecture(
        manager, manager.get_configuration(configuration), 1, structure_count + 1, False
    )
    weights = network.state_dict()
    # Random labels compress much more slowly than real ones, which are mostly background.
    output_bias_key = [key for key in weights if "seg_layers" in key][-1]
    weights[output_bias_key][0] = BACKGROUND_LOGIT_BIAS
    return {
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": configuration},
        "network_weights": weights,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan_path", type=Path)
    parser.add_argument("structure_count", type=int)
    parser.add_argument("raw_directory", type=Path, help="the value of nnUNet_raw")
    parser.add_argument("results_directory", type=Path, help="the value of nnUNet_results")
    args = parser.parse_args()
    dataset_directory = args.raw_directory / DATASET_NAME
    write_dataset(dataset_directory, args.scan_path, args.structure_count)
    extract_fingerprint_dataset(DATASET_ID, num_processes=1, verbose=False)
    plans, _ = plan_experiment_dataset(DATASET_ID)
    for configuration in CONFIGURATIONS:
        model_name = f"nnUNetTrainer__nnUNetPlans__{configuration}"
        model_directory = args.results_directory / DATASET_NAME / model_name
        (model_directory / "fold_0").mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset_directory / "dataset.json", model_directory)
        (model_directory / "plans.json").write_text(json.dumps(plans))
        checkpoint = create_checkpoint(plans, configuration, args.structure_count)
        torch.save(checkpoint, model_directory / "fold_0" / "checkpoint_final.pth")


if __name__ == "__main__":
    main()
