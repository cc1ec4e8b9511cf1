"""Train the dynamic networks on outlined cines and simulated series. Run it again to resume."""

import argparse
import logging
from pathlib import Path

from tools.arguments import add_scans_argument
from tools.dynamic_assembly import (
    DYNAMIC_ROLES,
    assemble_dynamic_cases,
    get_prepared_directory,
    write_plans,
)
from UpperAirwaySegLib.inference.device import select_device
from UpperAirwaySegLib.inference.model_io import CONFIG_FILE_NAME
from UpperAirwaySegLib.training.prepared_run import CHECKPOINT_FILE, train_prepared
from UpperAirwaySegLib.training.recipes import Method


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, help="output directory")
    role_names = [role.value for role in DYNAMIC_ROLES]
    parser.add_argument("--roles", nargs="+", choices=role_names, default=role_names)
    parser.add_argument("--start-from", type=Path, help="directory of models; default: random")
    parser.add_argument("--steps", type=int, help="default: the recipe's")
    parser.add_argument("--rate", type=float, help="default: the recipe's")
    parser.add_argument("--batch", type=int, help="default: the recipe's")
    parser.add_argument("--minutes", type=float, help="the training time of each network")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    device = select_device(arguments.device)
    directories = {
        role: get_prepared_directory(arguments.output, role)
        for role in DYNAMIC_ROLES
        if role in arguments.roles and not (arguments.output / role / CONFIG_FILE_NAME).exists()
    }
    if new_roles := [
        role
        for role, directory in directories.items()
        if not (directory / CHECKPOINT_FILE).exists()
    ]:
        method = Method("default", arguments.steps, arguments.rate, batch=arguments.batch)
        write_plans(arguments.output, new_roles, method, arguments.start_from)
        assemble_dynamic_cases(arguments.scans, arguments.output, new_roles)
    for role, directory in directories.items():
        train_prepared(directory, arguments.output / role, minutes=arguments.minutes, device=device)


if __name__ == "__main__":
    main()
