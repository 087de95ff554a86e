"""Losses whose kernels give the gradient along with the value, for NumPy and torch on any device."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Array, is_tensor, like, needs_gradient, to_numpy
from anchorbox.kernels.codes import ClassLoss
from anchorbox.kernels.cpu import loss as cpu
from anchorbox.kernels.cpu.threads import in_parallel, spans
from anchorbox.kernels.dispatch import uses_triton

# (values, scale, gradient to fill, whether it holds the gradient for a scale of 1) -> parts that sum to the loss.
type Kernel = Callable[[Array, Array, Array, bool], Array]

_PIECE = 1 << 19  # Logits for one thread at a time.


def total(kernel: Kernel, values: Array) -> Array:
    """The kernel's loss, differentiable with respect to `values`."""
    if needs_gradient(values):
        return _function().apply(values, kernel)
    return like(kernel(values, None, None, False), values).sum()


@functools.cache
def _function() -> Any:
    import torch

    class Fused(torch.autograd.Function):
        """The forward pass keeps the gradient. If the loss is then scaled, the kernel runs again with the scale
        inside: most of a float16 gradient is 0 until it has been scaled, so it cannot be scaled afterwards."""

        @staticmethod
        def forward(context: Any, values: Array, kernel: Kernel) -> Array:
            context.save_for_backward(values)
            context.kernel, context.gradient = kernel, blank(values)
            return like(kernel(values, None, context.gradient, False), values).sum()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context: Any, scale: Array) -> tuple[Array, None]:
            [values], kept, context.gradient = context.saved_tensors, context.gradient, None
            gradient = blank(values) if kept is None else kept  # An earlier backward pass may have taken it.
            if kept is None or uses_triton(values) or scale.item() != 1:
                context.kernel(values, scale, gradient, kept is not None)
            return gradient.to(values.device), None

    def blank(values: Array) -> Array:
        if uses_triton(values):
            return values.new_empty(values.shape)
        # NumPy asks for huge pages. With torch's small ones, faults take longer than the loss itself.
        return torch.from_numpy(np.empty(values.shape, f"i{values.itemsize}")).view(values.dtype)

    return Fused


def class_kernel(box_index: Array, labels: Array, quality: Array, form: ClassLoss, weights: Array) -> Kernel:
    """For (B, A, C) logits. Its parts are each anchor's loss.

    Args:
        labels: (B, G), padded.
        quality: (B, A) targets for the positives, or None for 1.
        weights: (B,), for each image.
    """
    if uses_triton(box_index):
        from anchorbox.kernels.gpu.loss import class_loss

        return lambda logits, *rest: class_loss(logits, box_index, labels, quality, form, weights, *rest)

    def on_cpu(logits: Array, scale: Array, gradient: Array, _: bool) -> Array:
        values, factor = _as_stored(logits), 1.0 if scale is None else float(scale)
        losses = np.empty(box_index.shape, np.float64 if values.itemsize == 8 else np.float32)
        slopes = np.empty((*box_index.shape, 0), values.dtype) if gradient is None else _as_stored(gradient)
        targets = np.empty((len(losses), 0), losses.dtype) if quality is None else quality.astype(losses.dtype)

        def run(piece: tuple[int, slice]) -> None:
            image, out = piece[0], (losses[piece], slopes[piece].reshape(-1))
            weight = float(weights[image])
            cpu.class_loss(values[piece], box_index[piece], labels[image], targets[piece], form, weight, factor, *out)

        runs = spans(losses.shape[1], max(_PIECE // values.shape[2], 1))
        pieces = [(image, rows) for image in range(len(losses)) for rows in runs]
        in_parallel(run, pieces, worthwhile=values.size > _PIECE)
        return losses

    return on_cpu


def _as_stored(values: Array) -> NDArray[Any]:
    """A host view, with 16-bit floats as the integers that the kernel knows them by."""
    if is_tensor(values) and values.dtype is (torch := sys.modules["torch"]).bfloat16:
        values = values.detach().view(torch.int16)
    values = to_numpy(values)
    return values.view(np.uint16) if values.dtype == np.float16 else values
