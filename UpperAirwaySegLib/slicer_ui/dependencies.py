"""The Python packages that UpperAirwaySeg needs and Slicer does not bundle."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from packaging.version import Version

from ..errors import InputError


@dataclass(frozen=True)
class Dependency:
    """A package that the panel installs on first use.

    Attributes
    ----------
    distributionName, moduleName
        Its names for pip and for ``import``.
    minVersion
        Its lower bound in ``pyproject.toml``.
    """

    distributionName: str
    moduleName: str
    minVersion: str

    @property
    def requirement(self) -> str:
        """The requirement as pip takes it, such as ``"pynrrd>=1.0"``."""
        return f"{self.distributionName}>={self.minVersion}"

    def isInstalled(self) -> bool:
        """Return whether ``minVersion`` or later is installed, without importing it."""
        if find_spec(self.moduleName) is None:
            return False
        try:
            installedVersion = metadata.version(self.distributionName)
        except metadata.PackageNotFoundError:  # importable, but not installed by pip
            return True
        return Version(installedVersion) >= Version(self.minVersion)


#: The PyTorch extension installs it, since the build must match the computer's GPU driver.
TORCH_DEPENDENCY = Dependency("torch", "torch", "2.2.2")
#: These are installed with pip. They suffice for reading and writing files.
PIP_DEPENDENCIES = (
    Dependency("nibabel", "nibabel", "5.2"),
    Dependency("pynrrd", "nrrd", "1.0"),
    Dependency("Jinja2", "jinja2", "3.1"),
    Dependency("tqdm", "tqdm", "4.66"),
    Dependency("filelock", "filelock", "3.30"),
    Dependency("psutil", "psutil", "5.9"),
    Dependency("typst", "typst", "0.15"),
)
DEPENDENCIES = (TORCH_DEPENDENCY, *PIP_DEPENDENCIES)


def findMissingDependencies(dependencies: Iterable[Dependency] = DEPENDENCIES) -> list[Dependency]:
    """Return those of ``dependencies`` that are absent or older than their lower bound."""
    return [dependency for dependency in dependencies if not dependency.isInstalled()]


def checkDependencies(dependencies: Iterable[Dependency] = DEPENDENCIES) -> None:
    """Raise one ``InputError`` that names all of ``dependencies`` that are missing, if any are."""
    if missingDependencies := findMissingDependencies(dependencies):
        requirements = ", ".join(dependency.requirement for dependency in missingDependencies)
        raise InputError(
            f"Required Python packages are missing: {requirements}. "
            "Click Apply in the panel once to install them."
        )
