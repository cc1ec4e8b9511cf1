"""Installing the missing Python packages on first use, after one confirmation."""

import importlib
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TextIO

import slicer
from slicer.i18n import tr as _

from ...errors import InputError
from ..dependencies import TORCH_DEPENDENCY, Dependency, findMissingDependencies
from .widgets import QtObject

_REQUESTER_NAME = "Upper Airway Seg"
_PIP_REMEDY = _(
    "Check the internet connection, the free disk space and the write permission for Slicer's "
    "directory, and try again. The Python console has the installer's log."
)
_TORCH_REMEDY = " ".join(
    [_PIP_REMEDY, _("PyTorch can also be installed in the PyTorch Utils module.")]
)


class DependencyInstaller:
    """Offers to install everything that is missing when an action first needs any of it.

    Parameters
    ----------
    widget
        It is disabled during an installation, which keeps Qt's event loop running.
    """

    def __init__(self, widget: QtObject) -> None:
        self._widget = widget

    def ensureInstalled(self, requiredDependencies: Iterable[Dependency]) -> None:
        """Return once ``requiredDependencies`` are installed, without a prompt if they already are.

        Raises
        ------
        InputError
            If the user declines, an installer is unavailable, or the installation fails.
        """
        missingRequired = findMissingDependencies(requiredDependencies)
        if not missingRequired:
            return
        dependencies = findMissingDependencies()
        if TORCH_DEPENDENCY in dependencies and _importIfAvailable("PyTorchUtils") is None:
            if TORCH_DEPENDENCY in missingRequired:
                raise InputError(
                    _(
                        "PyTorch is missing, and so is the extension that installs it. Install the "
                        "PyTorch extension in the Extensions Manager, and restart Slicer."
                    )
                )
            dependencies.remove(TORCH_DEPENDENCY)
        if not _confirmInstallation(dependencies):
            raise InputError(
                _(
                    "Nothing ran, because these packages were not installed: {names}. "
                    "Try again to install them."
                ).format(names=_formatNames(dependencies))
            )
        self._widget.enabled = False
        try:
            _installDependencies(dependencies)
        finally:
            self._widget.enabled = True


def getTorchVersionSpecifier(platform: str = sys.platform) -> str:
    """Return the torch versions that can be installed on ``platform``, a ``sys.platform`` value."""
    specifier = f">={TORCH_DEPENDENCY.minVersion}"
    # In Slicer's default directory, the paths of torch 2.13 exceed Windows's length limit.
    return f"{specifier},!=2.13.*" if platform == "win32" else specifier


def _confirmInstallation(dependencies: list[Dependency]) -> bool:
    requirementLines = "\n".join(f"\u2022 {dependency.requirement}" for dependency in dependencies)
    text = _(
        "{module} needs these Python packages:\n\n{packages}\n\n"
        "Download and install them into Slicer now?"
    ).format(module=_REQUESTER_NAME, packages=requirementLines)
    if TORCH_DEPENDENCY in dependencies:
        text += " " + _("PyTorch can take several minutes and several gigabytes.")
    return bool(slicer.util.confirmOkCancelDisplay(text, _("Install Python packages")))


def _installDependencies(dependencies: list[Dependency]) -> None:
    # torch comes first, because its build can determine the NumPy version.
    if TORCH_DEPENDENCY in dependencies:
        with _checkInstallation([TORCH_DEPENDENCY], _TORCH_REMEDY):
            _installTorch()
    if pipDependencies := [item for item in dependencies if item != TORCH_DEPENDENCY]:
        with _checkInstallation(pipDependencies, _PIP_REMEDY):
            _installWithPip(pipDependencies)


def _installTorch() -> None:
    """Let the PyTorch extension select the build for this computer's GPU driver."""
    import PyTorchUtils

    PyTorchUtils.PyTorchUtilsLogic().installTorch(
        askConfirmation=False, torchVersionRequirement=getTorchVersionSpecifier()
    )


def _installWithPip(dependencies: list[Dependency]) -> None:
    from slicer.packaging import pip_ensure

    with TemporaryDirectory(prefix="UpperAirwaySeg-") as directory:
        # pip would otherwise replace the NumPy that Slicer has loaded, if a release requires that.
        constraintsPath = Path(directory, "constraints.txt")
        constraintsPath.write_text(f"numpy=={metadata.version('numpy')}\n")
        pip_ensure(
            [dependency.requirement for dependency in dependencies],
            constraints=constraintsPath,
            prompt_install=False,
            requester=_REQUESTER_NAME,
        )


class _OutputRecorder(io.StringIO):
    """Records the text that it passes on to ``stream``."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(text)
        return super().write(text)


@contextmanager
def _checkInstallation(dependencies: list[Dependency], remedy: str) -> Iterator[None]:
    """Raise ``InputError`` with the cause and ``remedy`` unless the block installs them all."""
    # Slicer prints pip's output, and leaves it out of the exception.
    output = _OutputRecorder(sys.stdout)
    try:
        with redirect_stdout(output):
            yield
    except Exception as error:  # the installers do not document all that they raise
        cause = _describeFailure(error, output.getvalue())
        raise InputError(
            _("Installing {names} failed: {cause}. {remedy}").format(
                names=_formatNames(dependencies), cause=cause, remedy=remedy
            )
        ) from error
    finally:
        importlib.invalidate_caches()
    if missingDependencies := findMissingDependencies(dependencies):
        raise InputError(
            _(
                "The installer finished without providing {names}. Restart Slicer, and try again."
            ).format(names=_formatNames(missingDependencies))
        )


def _describeFailure(error: Exception, output: str) -> str:
    if not isinstance(error, CalledProcessError):
        return f"{type(error).__name__}: {error}".rstrip(".")
    errorLines = [line for line in output.splitlines() if line.startswith("ERROR:")]
    if errorLines:
        return errorLines[-1].removeprefix("ERROR:").strip(" .")
    return f"pip exited with code {error.returncode}"


def _importIfAvailable(moduleName: str) -> ModuleType | None:
    try:
        return importlib.import_module(moduleName)
    except ModuleNotFoundError:
        return None


def _formatNames(dependencies: list[Dependency]) -> str:
    return ", ".join(dependency.distributionName for dependency in dependencies)
