"""The one place that sets Numba's options.

No `parallel`: its OpenMP layer kills forked DataLoader workers and resets torch's thread count.
No `fastmath`: ties between IoUs are tested by equality, so every operation must round as torchvision's does.
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_OPTIONS = {"nogil": True, "error_model": "numpy"}

# Numba's cache watches only a kernel's own file. Naming entries after all of the sources covers helpers too.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's own first load imports its whole compiler, and SciPy if installed. Cached code needs only the runtime."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile an entry point on first call, and keep it on disk where a cache folder is writable."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    dispatcher = numba.njit(function, **_OPTIONS)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _QuickCache(function)
    return dispatcher


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return numba.njit(function, forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)


def summing_helper[F: Callable[..., Any]](function: F) -> F:
    """A helper that may add in any order, which lets a sum vectorise. NaN and infinity still count."""
    return numba.njit(function, forceinline=True, _nrt=False, no_cpython_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)
