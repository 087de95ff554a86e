"""The one place that sets Numba's options.

No `parallel`: its OpenMP layer kills forked DataLoader workers and resets torch's thread count.
No `fastmath`: ties between IoUs are tested by equality, so every operation must round as torchvision's does.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS = {"nogil": True, "error_model": "numpy"}

# Numba's cache watches only a kernel's own file. Naming entries after all of the sources covers helpers too.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile an entry point on first call, and keep it on disk where a cache folder is writable."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:
        return numba.njit(function, **_OPTIONS)


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return numba.njit(function, forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)
