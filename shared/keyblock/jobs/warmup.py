"""Compilation of all kernels before the first request needs them."""

import importlib
from pathlib import Path

from keyblock import kernels


def import_kernel_modules() -> None:
    """Import the modules that declare kernels. The others are skipped, as some need PyTorch or Matplotlib."""
    package = Path(kernels.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if b"\n@kernel(" in path.read_bytes():
            importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))


def compile_kernels() -> int:
    """Compile each kernel, or load it from Numba's cache, and return the kernel count."""
    import_kernel_modules()
    for kernel in kernels.KERNELS:
        kernel.compile()
    return len(kernels.KERNELS)
