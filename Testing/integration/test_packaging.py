"""What users install is complete, and works without the checkout."""

import json
import os
import re
import subprocess
import sys
import zipfile

from support.paths import REPOSITORY_ROOT
from UpperAirwaySegLib.core.anatomy import STATIC_STRUCTURES


def test_cmake_lists_every_file():
    cmake_text = (REPOSITORY_ROOT / "CMakeLists.txt").read_text()
    listed_paths = set(re.findall(r"^    (\S+/\S+)$", cmake_text, re.MULTILINE))
    paths = [
        *REPOSITORY_ROOT.glob("UpperAirwaySegLib/**/*.py"),
        *REPOSITORY_ROOT.glob("UpperAirwaySegLib/**/*.csv"),
        *REPOSITORY_ROOT.glob("UpperAirwaySegLib/**/templates/*"),
        *REPOSITORY_ROOT.glob("Resources/**/*.*"),
    ]
    assert listed_paths == {path.relative_to(REPOSITORY_ROOT).as_posix() for path in paths}


def test_the_index_entry_agrees_with_cmake():
    entry = json.loads((REPOSITORY_ROOT / "UpperAirwaySeg.json").read_text())
    cmake_text = (REPOSITORY_ROOT / "CMakeLists.txt").read_text()
    settings = dict(re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', cmake_text))
    assert entry["build_dependencies"] == settings["DEPENDS"].split()
    assert entry["scm_url"] == settings["HOMEPAGE"] + ".git"
    for key in ("ICONURL", "SCREENSHOTURLS"):
        assert (REPOSITORY_ROOT / settings[key].partition("/main/")[2]).is_file()


def test_the_demo_runs_from_a_built_wheel_and_finds_every_structure(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, REPOSITORY_ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel_path,) = tmp_path.glob("*.whl")
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall(site_directory)
    top_level_names = {path.name.split("-")[0] for path in site_directory.iterdir()}
    assert top_level_names == {"UpperAirwaySegLib", "upper_airway_seg"}

    # The editable install would otherwise supply files that the wheel lacks.
    script = (
        f"import sys; sys.path = [p for p in sys.path if p != {str(REPOSITORY_ROOT)!r}]\n"
        "from UpperAirwaySegLib import cli; print(cli.__file__); sys.exit(cli.main(['demo']))"
    )
    environment = {**os.environ, "PYTHONPATH": str(site_directory)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert str(site_directory) in output
    demo_directory = tmp_path / "out" / "demo"
    assert (demo_directory / "surfaces" / "tongue.stl").is_file()
    measurements = json.loads((demo_directory / "measurements.json").read_text())
    assert all(measurements["structures"][name]["volume_ml"] > 0.5 for name in STATIC_STRUCTURES)
    assert {flag["code"] for flag in measurements["flags"]} <= {"ambiguous_minimum"}
