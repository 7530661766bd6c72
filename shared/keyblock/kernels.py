"""Native code: Numba kernels with one fixed signature each, which can be compiled in advance, and Faiss."""

import functools
import hashlib
import inspect
import pickle
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

from keyblock.errors import Invalid

KERNELS: list[Kernel[..., Any]] = []
"""The kernels of all modules that have been imported."""

_DEFAULT_OPTIONS = {"nogil": True, "cache": True, "error_model": "numpy"}
_COMPILE_LOCK = threading.Lock()


class Kernel[**P, R]:
    """A function that is compiled, or loaded from Numba's cache, on its first call."""

    def __init__(self, function: Callable[P, R], signature: str, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._signature, self._options = function, signature, _DEFAULT_OPTIONS | options
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return (self._compiled or self.compile())(*args, **kwargs)

    def compile(self) -> Callable[P, R]:
        with _COMPILE_LOCK:
            if self._compiled is None:
                # Numba names a cache file after `__qualname__`, and checks only the kernel's own source file.
                inputs = _DEFAULT_OPTIONS, *_iterate_inputs(self._function)
                digest = hashlib.sha256(b"".join(map(pickle.dumps, inputs)))
                self._function.__qualname__ = f"{self._function.__name__}_{digest.hexdigest()[:12]}"
                signature = tuple(map(_parse_type, self._signature.split(", ")))
                try:
                    self._compiled = numba.njit(signature, **self._options)(self._function)
                except RuntimeError as error:
                    message = f"Numba {error}; set NUMBA_CACHE_DIR to a writable directory"
                    raise Invalid(message, "invalid_setting") from None
            return self._compiled


def kernel[**P, R](signature: str, **options: Any) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Declare a kernel that Python calls. `options` are passed to `numba.njit`.

    `signature` lists NumPy type codes, as in `"u1[:,:,:], i8, out f4[:,:]"`. Arrays are C-contiguous, and
    read-only unless marked `out`, so one compiled function serves both new and memory-mapped arrays.
    """

    def register_kernel(function: Callable[P, R]) -> Kernel[P, R]:
        KERNELS.append(declared := Kernel(function, signature, options))
        return declared

    return register_kernel


def inline[F: Callable[..., Any]](function: F) -> F:
    """Declare a helper that only kernels call."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def load_faiss() -> Any:
    """Import Faiss and limit it to one thread. Call this at each use: OpenMP keeps the limit per thread."""
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


def _iterate_inputs(function: Callable[..., Any]) -> Iterator[object]:
    """Yield the source files of the helpers and the values of the constants that Numba compiles into `function`."""
    for _, value in sorted(inspect.getclosurevars(function).globals.items()):
        if helper := getattr(value, "py_func", None):
            yield Path(inspect.getfile(helper)).read_bytes()
            yield from _iterate_inputs(helper)
        elif inspect.ismodule(value) and value.__name__.startswith("keyblock."):
            yield Path(inspect.getfile(value)).read_bytes()
        elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
            yield value


def _parse_type(parameter: str) -> Any:
    code, _, shape = parameter.removeprefix("out ").partition("[")
    scalar = numba.from_dtype(np.dtype(code))
    if not shape:
        return scalar
    return numba.types.Array(scalar, shape.count(":"), "C", readonly=not parameter.startswith("out "))
