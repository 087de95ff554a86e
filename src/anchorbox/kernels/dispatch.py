"""Which kernels serve an array: Triton's for CUDA tensors, and Numba's for all else."""

import functools
import importlib.util
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from anchorbox.arrays import Array, is_tensor, like, namespace

TRITON_DEVICES = {"cuda"}  # Tests add "cpu", which Triton's interpreter serves.

_RESIDENT: weakref.WeakKeyDictionary[Any, dict[Hashable, Array]] = weakref.WeakKeyDictionary()


def uses_triton(array: Array) -> bool:
    return is_tensor(array) and array.device.type in TRITON_DEVICES and _has_triton()


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None  # PyTorch for Windows comes without it.


def resident(owner: object, key: Hashable, template: Array, make: Callable[[], Array]) -> Array:
    """What `make` gives, on the device of `template`. An upload waits for the GPU, so it is done once.

    It lives as long as `owner`, because a CUDA graph keeps its address and no reference.
    """
    known = _RESIDENT.setdefault(owner, {})
    if (key, template.device) not in known:
        with namespace(template).inference_mode(False):  # Or autograd could never use it.
            known[key, template.device] = like(make(), template)
    return known[key, template.device]


def check_gpu() -> None:
    """Wait for the GPU, and raise the error for any bad box or label that an earlier call gave it.

    Calls on CUDA tensors do not wait for their own checks. Without this, a later call raises the error.
    """
    if (faults := sys.modules.get("anchorbox.kernels.gpu.faults")) is not None:
        faults.raise_any()
