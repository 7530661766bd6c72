import os
import re
import subprocess
import sys
from pathlib import Path

from keyblock import kernels
from keyblock.jobs.warmup import import_kernel_modules

REPOSITORY = Path(__file__).parents[1]
SOURCE = "\n".join(
    path.read_text() for root in ("shared", "services") for path in (REPOSITORY / root).rglob("*.py")
)

KERNEL_MODULE = """
from constants import OFFSET
from helpers import scale_value
from keyblock.kernels import kernel

@kernel("i8")
def transform_value(value):
    return scale_value(value) + OFFSET

print(transform_value(10))
"""
HELPER_MODULE = """
from keyblock.kernels import inline

@inline
def scale_value(value):
    return value * {factor}
"""


def test_a_cached_kernel_is_recompiled_only_when_another_file_changes_its_inputs(tmp_path):
    def run_kernel(helper_source):
        (tmp_path / "helpers.py").write_text(helper_source)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output([sys.executable, "-B", tmp_path / "main.py"], env=environment)
        return int(output), len(list(tmp_path.rglob("*.nbc")))

    (tmp_path / "main.py").write_text(KERNEL_MODULE)
    (tmp_path / "constants.py").write_text("OFFSET = 1")
    assert run_kernel(HELPER_MODULE.format(factor=2)) == (21, 1)
    assert run_kernel(HELPER_MODULE.format(factor=2)) == (21, 1)
    assert run_kernel(HELPER_MODULE.format(factor=3)) == (31, 2)
    (tmp_path / "constants.py").write_text("OFFSET = 5")
    assert run_kernel(HELPER_MODULE.format(factor=3)) == (35, 3)


def test_warmup_finds_every_kernel():
    import_kernel_modules()
    assert len(kernels.KERNELS) == len(re.findall(r"^ *@(?:kernels\.)?kernel\(", SOURCE, re.MULTILINE)) > 0


def test_only_the_kernels_module_imports_numba_and_only_its_public_namespace():
    imports = re.findall(r"^ *(?:from|import) (?:numba|llvmlite)\b.*", SOURCE, re.MULTILINE)
    assert imports == ["import numba"]
    assert not re.search(r"numba\.(core|cpython|extending)|\b_nrt\b", SOURCE)
