"""The command on a small tmpfs, mounted in a namespace of the test's own."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.jobs.harness import make_photos

SCRIPT = """
mount -t tmpfs -o size=8m tmpfs disk || exit 77
keyblock() { "$PYTHON" -m keyblock "$@"; }
keyblock add photos first >/dev/null || exit 1
for command in "add photos second" "train photos --grid 4" "remove photos p001.jpg"; do
    rm disk/store/reserve
    cat /dev/zero >disk/filler 2>/dev/null
    keyblock $command >/dev/null && exit 2
    rm disk/filler
    keyblock $command >/dev/null || exit 3
done
keyblock check photos || exit 4
cat /dev/zero >disk/filler 2>/dev/null
keyblock delete photos --yes
"""


def test_a_full_disk_gives_a_one_line_error_and_loses_no_data(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    for directory, seeds in (("disk", []), ("first", range(4)), ("second", range(4, 8))):
        (tmp_path / directory).mkdir()
        for name, data in make_photos(seeds):
            (tmp_path / directory / name).write_bytes(data)
    env = os.environ | {"PYTHON": sys.executable, "KEYBLOCK_DATA": str(tmp_path / "disk")}
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", SCRIPT],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 77:
        pytest.skip("this machine allows no tmpfs")
    assert result.returncode == 0, result.stderr
    error_lines = [line for line in result.stderr.splitlines() if line.startswith(("keyblock:", "Traceback"))]
    assert len(error_lines) == 3 and all("is full; free some space" in line for line in error_lines)
    assert result.stdout.splitlines() == [
        "photos: 7 images read, no damage",
        "Deleted 'photos' with 7 images.",
    ]
