"""The commonest code, on the CPU and with no gradient, through its kernels."""

import functools
import math
from collections.abc import Callable

import numpy as np

from anchorbox.anchors.codes import AnyCode, DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, Floats, host_floats, is_tensor, leader, like
from anchorbox.kernels.cpu.threads import in_parallel, spans

_PLAIN = DeltaCode()
_ROWS_A_PIECE = 1 << 14


def through_kernel(
    kernel: Callable[..., bool], anchors: AnchorGrid | Array, rows: Array, code: AnyCode | None
) -> Array:
    """The kernel's result for (..., A, 4) rows. None if the general formulas must serve, or must name a fault."""
    if isinstance(anchors, AnchorGrid):
        code, anchors = code or anchors.spec.code, anchors.xyxy
    if not isinstance(code := code or _PLAIN, DeltaCode) or code.y_first or not all(map(_is_plain, (anchors, rows))):
        return None
    priors, values = host_floats(anchors, "anchors"), host_floats(rows, "offsets")
    if priors.shape != values.shape[-2:] or priors.shape[1:] != (4,) or priors.dtype != values.dtype or not values.size:
        return None
    out, settings = np.empty_like(values), _settings(code, values.dtype)
    images, results = values.reshape(-1, *priors.shape), out.reshape(-1, *priors.shape)
    sound = in_parallel(
        lambda piece: kernel(priors[piece[1]], images[piece], settings, results[piece]),
        [(image, span) for image in range(len(images)) for span in spans(len(priors), _ROWS_A_PIECE)],
        worthwhile=values.size > 8 * _ROWS_A_PIECE,
    )
    return like(out, leader(rows, anchors)) if all(sound) else None


def _is_plain(array: Array) -> bool:
    if is_tensor(array):  # A subclass or a trace must see each operation.
        import torch

        tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
        return type(array) is torch.Tensor and array.is_cpu and not array.requires_grad and not tracing
    return type(array) is np.ndarray and array.dtype.kind == "f"


@functools.lru_cache(maxsize=64)
def _settings(code: DeltaCode, dtype: np.dtype) -> Floats:
    return np.array([*code.weights, *code.means, *code.log_size_range, code.max_shift or math.inf], dtype)
