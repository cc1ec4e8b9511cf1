"""Installing the missing packages on first use, with fakes of Slicer's two installers."""

import sys
from importlib import metadata
from subprocess import CalledProcessError
from types import SimpleNamespace

import pytest
import slicer
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from PyQt5 import QtWidgets

from support.panel import use_worker_script
from support.scenes import get_node_ids
from UpperAirwaySegLib.slicer_ui.dependencies import DEPENDENCIES, PIP_DEPENDENCIES, Dependency

pytestmark = pytest.mark.panel

PANEL_BUTTON_NAMES = (
    "applyButton",
    "proposeButton",
    "sampleButton",
    "seriesFileButton",
    "dicomButton",
    "reportButton",
    "exportButton",
    "trainingButton",
)
BATCH_BUTTON_NAMES = ("batchRunButton", "batchReviewButton")


class FakeEnvironment:
    """A Slicer without any of ``DEPENDENCIES``. Its methods have the real ones' signatures."""

    def __init__(self, panel):
        self.missing_names = {dependency.distributionName for dependency in DEPENDENCIES}
        self.is_confirmed = True
        self.prompts = []
        self.installed_requirements = []
        self.constraints_text = None
        #: Called with each requirement before it is installed.
        self.install_hook = lambda requirement: None
        self._panel = panel

    def confirmOkCancelDisplay(self, text, windowTitle=None):
        self.prompts.append(text)
        return self.is_confirmed

    def installTorch(
        self, askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None
    ):
        if askConfirmation:
            self.prompts.append("torch")
        self._install_requirement(f"torch{torchVersionRequirement}")

    def pip_ensure(self, requirements, constraints=None, *, prompt_install=True, requester=None):
        if prompt_install:
            self.prompts.append("pip")
        self.constraints_text = constraints.read_text()
        for requirement in requirements:
            self._install_requirement(requirement)

    def _install_requirement(self, requirement):
        assert not self._panel.ui.applyButton.enabled
        assert not self._panel.batch_ui.batchRunButton.enabled
        self.install_hook(requirement)
        self.installed_requirements.append(requirement)
        self.missing_names.discard(Requirement(requirement).name)


@pytest.fixture
def environment(block_panel, tmp_path, monkeypatch):
    fake = FakeEnvironment(block_panel)
    monkeypatch.setattr(
        Dependency, "isInstalled", lambda self: self.distributionName not in fake.missing_names
    )
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", fake.confirmOkCancelDisplay)
    monkeypatch.setitem(sys.modules, "slicer.packaging", fake)
    torch_module = SimpleNamespace(PyTorchUtilsLogic=lambda: fake)
    monkeypatch.setitem(sys.modules, "PyTorchUtils", torch_module)
    use_worker_script(monkeypatch, "import sys; sys.stdin.read()")
    block_panel.expand_sections()
    block_panel.batch_ui.batchCasesEdit.text = str(tmp_path)
    block_panel.batch_ui.batchOutputEdit.text = str(tmp_path / "out")
    return fake


def test_one_prompt_lists_and_installs_everything_missing(panel, environment):
    environment.missing_names.remove("tqdm")
    expected = [item.requirement for item in DEPENDENCIES if item.distributionName != "tqdm"]
    panel.click(panel.ui.applyButton, wait=False)
    [prompt] = environment.prompts
    assert all(requirement in prompt for requirement in expected)
    assert "tqdm" not in prompt
    assert environment.installed_requirements == expected
    assert environment.constraints_text.strip() == f"numpy=={metadata.version('numpy')}"
    assert panel.scheduler.isBusy()
    panel.click(panel.ui.cancelButton)
    panel.click(panel.ui.applyButton, wait=False)
    assert environment.prompts == [prompt]


def test_every_action_prompts_and_declining_changes_nothing(
    panel, environment, tmp_path, monkeypatch
):
    environment.is_confirmed = False
    for method_name in ("getExistingDirectory", "getOpenFileName"):
        monkeypatch.setattr(QtWidgets.QFileDialog, method_name, lambda *_: 1 / 0)
    initial_ids, table = get_node_ids(), panel.table
    for name in (*PANEL_BUTTON_NAMES, *BATCH_BUTTON_NAMES):
        is_batch = name in BATCH_BUTTON_NAMES
        environment.prompts.clear()
        panel.click(getattr(panel.batch_ui if is_batch else panel.ui, name), wait=False)
        [prompt] = environment.prompts
        assert all(dependency.requirement in prompt for dependency in DEPENDENCIES), name
        assert "not installed" in (panel.batch_status if is_batch else panel.status), name
        assert not panel.scheduler.isBusy()
        assert not panel.batch_scheduler.isBusy()
    assert environment.installed_requirements == []
    assert (get_node_ids(), panel.table) == (initial_ids, table)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("package_name", "output", "cause"),
    [
        ("torch", "", "exited with code 1"),
        ("nibabel", "Collecting\nERROR: No matching distribution\n", "No matching distribution"),
    ],
)
def test_failed_installation_shows_cause_and_remedy_in_both_sections(
    panel, environment, package_name, output, cause
):
    def fail_installation(requirement):
        if requirement.startswith(package_name):
            print(output)
            raise CalledProcessError(1, ["PythonSlicer", "-m", "pip"])

    environment.install_hook = fail_installation
    panel.click(panel.ui.applyButton)
    panel.click(panel.batch_ui.batchRunButton)
    for status in (panel.status, panel.batch_status):
        assert f"Installing {package_name}" in status
        assert cause in status
        assert "internet connection" in status
        assert "PythonSlicer" not in status
    assert panel.ui.applyButton.enabled
    assert panel.batch_ui.batchRunButton.enabled


def test_installer_that_installs_nothing_is_reported(panel, environment, monkeypatch):
    monkeypatch.setattr(environment, "pip_ensure", lambda *_, **__: None)
    panel.click(panel.ui.applyButton)
    assert "without providing nibabel" in panel.status


def test_missing_pytorch_extension_blocks_only_inference(panel, environment, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyTorchUtils", None)
    panel.click(panel.ui.applyButton)
    assert "Extensions Manager" in panel.status
    assert environment.prompts == []

    for _ in range(2):
        panel.click(panel.ui.sampleButton)
        assert panel.status == ""
    [prompt] = environment.prompts
    assert "torch" not in prompt.lower()
    assert environment.installed_requirements == [item.requirement for item in PIP_DEPENDENCIES]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("win32", ["2.2.2", "2.12.1", "2.14.0"]), ("linux", ["2.2.2", "2.12.1", "2.13.1", "2.14.0"])],
)
def test_torch_specifier_excludes_only_2_13_on_windows(app, platform, expected):
    from UpperAirwaySegLib.slicer_ui.panel.installation import getTorchVersionSpecifier

    specifier = SpecifierSet(getTorchVersionSpecifier(platform))
    assert list(specifier.filter(["2.1.0", "2.2.2", "2.12.1", "2.13.1", "2.14.0"])) == expected
