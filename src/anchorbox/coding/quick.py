"""The commonest code, with no gradient, through its kernels."""

import functools
import math
from collections.abc import Callable

import numpy as np

from anchorbox.anchors.codes import AnyCode, DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, Floats, constant, host_floats, is_tensor, leader, like, widened
from anchorbox.kernels.cpu.deltas import encode_deltas
from anchorbox.kernels.cpu.threads import in_parallel, spans
from anchorbox.kernels.dispatch import resident, uses_triton

_PLAIN = DeltaCode()
_ROWS_A_PIECE = 1 << 14


def through_kernel(
    kernel: Callable[..., bool], anchors: AnchorGrid | Array, rows: Array, code: AnyCode | None
) -> Array:
    """The kernel's result for (..., A, 4) rows. None if the general formulas must serve, or must name a fault."""
    template = leader(rows, anchors)
    on_gpu = uses_triton(template)
    if isinstance(grid := anchors, AnchorGrid):
        code = code or grid.spec.code
        anchors = resident(grid, ("xyxy", False), rows, lambda: grid.xyxy) if on_gpu and _is_plain(rows) else grid.xyxy
    if not isinstance(code := code or _PLAIN, DeltaCode) or code.y_first or not all(map(_is_plain, (anchors, rows))):
        return None
    if on_gpu:
        priors, values = (like(widened(each), template).contiguous() for each in (anchors, rows))
    else:
        priors, values = host_floats(anchors, "anchors"), host_floats(rows, "offsets")
    if (
        priors.shape != values.shape[-2:]
        or priors.shape[1:] != (4,)
        or priors.dtype != values.dtype
        or 0 in values.shape
    ):
        return None
    if on_gpu:
        from anchorbox.kernels.gpu.deltas import apply_deltas

        return apply_deltas(priors, values, constant(_settings(code), values), kernel is encode_deltas)
    out, settings = np.empty_like(values), _host_settings(code, values.dtype)
    images, results = values.reshape(-1, *priors.shape), out.reshape(-1, *priors.shape)
    sound = in_parallel(
        lambda piece: kernel(priors[piece[1]], images[piece], settings, results[piece]),
        [(image, span) for image in range(len(images)) for span in spans(len(priors), _ROWS_A_PIECE)],
        worthwhile=values.size > 8 * _ROWS_A_PIECE,
    )
    return like(out, template) if all(sound) else None


def _is_plain(array: Array) -> bool:
    if is_tensor(array):  # A subclass or a trace must see each operation.
        import torch

        tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
        served = array.is_cpu or uses_triton(array)
        return type(array) is torch.Tensor and served and not array.requires_grad and not tracing
    return type(array) is np.ndarray and array.dtype.kind == "f"


def _settings(code: DeltaCode) -> tuple[float, ...]:
    return *code.weights, *code.means, *code.log_size_range, code.max_shift or math.inf


@functools.lru_cache(maxsize=64)
def _host_settings(code: DeltaCode, dtype: np.dtype) -> Floats:
    return np.array(_settings(code), dtype)
