"""Tests of Keyblock installed outside its checkout, with the dependencies of this environment."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from urllib.parse import urljoin

import pytest
import urllib3

from tests.commands import Command
from tests.photos import write_scenes
from tests.processes import GatewayProcess
from tests.requirements import require_program, skip_or_fail

ROOT = Path(__file__).parent.parent
UV = [sys.executable, "-m", "uv"]


def run_command(*command):
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True).stdout.strip()


def build_wheel(output_directory):
    run_command(*UV, "build", "--python", sys.executable, "--out-dir", output_directory, ROOT)
    return next(output_directory.glob("*.whl"))


def get_git_url(output_directory):
    require_program("git")
    if not (ROOT / ".git").exists():
        skip_or_fail("this copy of Keyblock is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_source", [build_wheel, get_git_url])
def test_installed_package_adds_searches_and_serves_the_dashboard(get_source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "venv/bin/python"
    run_command(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run_command(*UV, "pip", "install", "--python", python, "--no-deps", get_source(tmp_path))
    packages = Path(run_command(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run_command(python, "-c", "import keyblock; print(keyblock.__file__)")).is_relative_to(
        packages
    )
    # Compiled kernels are valid wherever their sources are the same, and compiling them again takes minutes.
    for compiled in (ROOT / "shared").rglob("*.nb[ic]"):
        (packages / compiled.relative_to(ROOT / "shared")).parent.mkdir(exist_ok=True)
        shutil.copy(compiled, packages / compiled.relative_to(ROOT / "shared"))
    command = Command({"KEYBLOCK_DATA": str(tmp_path / "data")}, python.with_name("keyblock"))
    [first, *_] = write_scenes(tmp_path / "photos", range(5))

    assert command.run_json("add", "photos", "photos")["indexed"] == 5
    assert command.run_json("search", "photos", f"photos/{first}")["matches"][0]["name"] == first
    with GatewayProcess(command.settings, command=[command.program]) as gateway:
        page = urllib3.request("GET", gateway.url).data.decode()
        scripts = re.findall(r'<script[^>]* src="([^"]+)"', page)
        assert scripts
        assert {urllib3.request("GET", urljoin(gateway.url, script)).status for script in scripts} == {200}
        assert urllib3.request("GET", f"{gateway.url}/docs").status == 200
