"""The NumPy / torch switch. torch is never imported here: a caller who passes a tensor has loaded it."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from anchorbox.errors import AnchorboxError, NotFiniteError

type Array = Any  # A NumPy array or a torch tensor; a union of the two would need torch to be read.
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def namespace(array: Array) -> Any:
    """`torch` for a tensor and `numpy` for anything else."""
    return sys.modules["torch"] if is_tensor(array) else np


def leader(*arrays: Array) -> Array:
    """The input whose kind and device the result takes: the first tensor, if there is one."""
    for array in arrays:
        if is_tensor(array):
            return array
    return None


def to_numpy(array: Array, name: str = "input") -> NDArray[Any]:
    """A host view of `array`, copied only from another device or from bfloat16."""
    if type(array) is np.ndarray:
        return array
    if is_tensor(array):
        return (array.float() if array.dtype is sys.modules["torch"].bfloat16 else array).numpy(force=True)
    try:
        return np.asarray(array)
    except ValueError as error:
        raise AnchorboxError(
            f"{name} must be a rectangular array of numbers, but its rows differ in length."
        ) from error


def like(array: Array, template: Array) -> Array:
    """`array` as the same kind as `template`, on its device."""
    if not is_tensor(template):
        return to_numpy(array)
    if not is_tensor(array):
        array = np.asarray(array, order="C")
        array = sys.modules["torch"].from_numpy(array if array.flags.writeable else array.copy())
    return array if array.device == template.device else array.to(template.device)


def constant(values: tuple[float, ...], beside: Array) -> Array:
    """A small vector with the type and device of `beside`. Never write to it."""
    if is_tensor(beside) and type(beside) is sys.modules["torch"].Tensor:  # Not the stand-ins of a trace.
        return _uploaded(tuple(values), beside.dtype, beside.device)
    return namespace(beside).asarray(values, dtype=beside.dtype, device=beside.device)


@functools.lru_cache(maxsize=1 << 16)  # An upload waits for the GPU, and a CUDA graph keeps only the address.
def _uploaded(values: tuple[float, ...], dtype: Any, device: Any) -> Array:
    with sys.modules["torch"].inference_mode(False):  # Or autograd could never use it.
        return sys.modules["torch"].tensor(values, dtype=dtype, device=device)


def widened(array: Array, name: str = "input") -> Array:
    """`array` as float32, or as float64 if it is that already. Areas overflow float16 at 256 x 256."""
    if is_tensor(array):
        return array if array.dtype is sys.modules["torch"].float64 else array.float()
    array = to_numpy(array, name)
    if array.dtype.char in "fd":
        return array
    if array.dtype.kind not in "fiub":
        raise AnchorboxError(f"{name} must hold numbers, got {array.dtype} values such as {array.flat[:1].tolist()}.")
    return array.astype(np.float32)


def host_floats(array: Array, name: str, dtype: DTypeLike | None = None) -> Floats:
    """What kernels take: contiguous NumPy floats."""
    return np.asarray(widened(to_numpy(array, name), name), dtype=dtype, order="C")


def host_labels(labels: Array, count: int, name: str) -> Ints:
    """One whole number for each of `count` boxes, as int64."""
    values = to_numpy(labels, name)
    if values.shape != (count,):
        raise AnchorboxError(f"{name} must have shape ({count},), one for each box, got {values.shape}.")
    if values.dtype.kind not in "iu":
        # YOLO-style arrays keep whole-numbered classes in a float column.
        values = widened(values, name)
        if (wrong := np.flatnonzero(~np.isfinite(values) | (values != np.round(values)))).size:
            raise AnchorboxError(f"{name}[{wrong[0]}] = {values[wrong[0]]} is not a class index. Pass whole numbers.")
    return np.ascontiguousarray(values, dtype=np.int64)


def needs_gradient(array: Array) -> bool:
    return is_tensor(array) and array.requires_grad and sys.modules["torch"].is_grad_enabled()


def detached(array: Array) -> Array:
    return array.detach() if is_tensor(array) else array


def sigmoid(logits: Array) -> Array:
    if is_tensor(logits):
        return logits.sigmoid()
    # The floor keeps exp finite in float32.
    return 1 / (1 + np.exp(-np.maximum(logits, -87)))


def softplus(logits: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    if is_tensor(logits):
        return sys.modules["torch"].nn.functional.softplus(logits)
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))


def log_sum_exp(logits: Array) -> Array:
    """Over the last axis."""
    if is_tensor(logits):
        return logits.logsumexp(-1)
    peak = logits.max(axis=-1)
    return peak + np.log(np.exp(logits - peak[..., None]).sum(axis=-1))


def require_finite(array: Array, name: str) -> None:
    # For a tensor a sum is many times quicker, and only an overflow makes it doubt a finite one.
    if (is_tensor(array) and array.detach().sum().isfinite()) or namespace(array).isfinite(array).all():
        return
    values = to_numpy(array)
    wrong = np.argwhere(~np.isfinite(values))
    raise NotFiniteError(
        f"{name}{wrong[0].tolist()} = {values[tuple(wrong[0])]} is not finite ({len(wrong):,} in all). "
        "Drop those rows, or if a network gave them, look for overflow or a diverged training run."
    )
