"""Running the command line."""

from UpperAirwaySegLib.cli import main


def run_cli(*arguments):
    """Run ``upper-airway-seg`` in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])
