"""The commonest code through its kernels."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anchorbox.anchors.codes import AnyCode, DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, Floats, constant, host_floats, is_tensor, leader, like, needs_gradient, widened
from anchorbox.coding.formulas import decode_boxes, priors_of
from anchorbox.kernels.cpu.deltas import decode_deltas, decode_slopes, encode_deltas
from anchorbox.kernels.cpu.threads import in_parallel, spans
from anchorbox.kernels.dispatch import resident, uses_triton

_PLAIN = DeltaCode()
_PIECE = 1 << 17  # Numbers for one thread at a time.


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
    learns = needs_gradient(rows)
    if learns and (on_gpu or kernel is not decode_deltas):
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
    if not _on_cpu(kernel, priors, values, code, out := np.empty_like(values)):
        return None
    if learns:  # The caller may change its own anchors before the backward pass.
        return _decoded().apply(widened(rows), priors if isinstance(grid, AnchorGrid) else priors.copy(), code, out)
    return like(out, template)


def _on_cpu(kernel: Callable[..., bool], anchors: Floats, rows: Floats, code: DeltaCode, out: Floats) -> bool:
    flat, settings = anchors.reshape(-1), _host_settings(code, rows.dtype)
    images, results = rows.reshape(-1, flat.size), out.reshape(-1, flat.size)
    sound = in_parallel(
        lambda piece: kernel(flat[piece[1]], images[piece], settings, results[piece]),
        [(image, span) for image in range(len(images)) for span in spans(flat.size, _PIECE)],
        worthwhile=rows.size > 2 * _PIECE,
    )
    return all(sound)


@functools.cache
def _decoded() -> Any:
    import torch

    class Decoded(torch.autograd.Function):
        """Ties boxes that the kernel has decoded to their offsets."""

        @staticmethod
        def forward(context: Any, offsets: Array, anchors: Floats, code: DeltaCode, boxes: Floats) -> Array:
            context.save_for_backward(offsets)
            context.anchors, context.code = anchors, code
            return torch.from_numpy(boxes)

        @staticmethod
        def backward(context: Any, slopes: Array) -> tuple[Array, None, None, None]:
            [offsets], anchors, code = context.saved_tensors, context.anchors, context.code
            if (again := torch.is_grad_enabled()) or not _is_plain(slopes):
                with torch.enable_grad():
                    boxes = decode_boxes(priors_of(anchors, None, code, offsets), offsets)
                return torch.autograd.grad(boxes, offsets, slopes, create_graph=again)[0], None, None, None
            gradient = slopes.clone(memory_format=torch.contiguous_format)
            _on_cpu(decode_slopes, anchors, host_floats(offsets, "offsets"), code, gradient.numpy())
            return gradient, None, None, None

    return Decoded


def _is_plain(array: Array) -> bool:
    """A subclass, a trace, a `torch.func` transform and a forward derivative must each see every operation."""
    if not is_tensor(array):
        return type(array) is np.ndarray and array.dtype.kind == "f"
    torch = sys.modules["torch"]
    return (
        type(array) is torch.Tensor
        and (array.is_cpu or uses_triton(array))
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and torch._C._has_storage(array)
        and torch.autograd.forward_ad.unpack_dual(array).tangent is None
    )


def _settings(code: DeltaCode) -> tuple[float, ...]:
    return *code.weights, *code.means, *code.log_size_range, code.max_shift or math.inf


@functools.lru_cache(maxsize=64)
def _host_settings(code: DeltaCode, dtype: np.dtype) -> Floats:
    return np.array(_settings(code), dtype)
