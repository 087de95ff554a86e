"""The R-CNN offset code over whole arrays. `settings` is as in the CPU kernels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels.gpu.iou import INFINITY, divide
from anchorbox.kernels.gpu.jit import blocks, launch

_BLOCK = tl.constexpr(256)


# Each value is a pair, for x and y.
@triton.jit(do_not_specialize=["count", "total"])
def _deltas(anchors, rows, settings, out, unsound, count, total, ENCODE: tl.constexpr):
    own, axis = (tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK))[:, None], tl.arange(0, 2)[None, :]
    inside, places, at = (own < total) & (axis >= 0), own * 4 + axis, anchors + own % count * 4 + axis
    low, first, second = tl.load(at), tl.load(rows + places, inside, 0), tl.load(rows + places + 2, inside, 1)
    side, settings = tl.load(at + 2) - low, settings + axis + 0 * own
    if ENCODE:
        size = second - first
        shift = divide(first + 0.5 * size - (low + 0.5 * side), side)
        sound = (tl.abs(shift) < INFINITY) & (side > 0) & (size > 0)
        first = (shift - tl.load(settings + 4)) * tl.load(settings)
        second = (tl.log(divide(size, side)) - tl.load(settings + 6)) * tl.load(settings + 2)
    else:
        shift = (divide(first, tl.load(settings)) + tl.load(settings + 4)) * side
        log_size = divide(second, tl.load(settings + 2)) + tl.load(settings + 6)
        sound, limits = (tl.abs(shift + log_size) < INFINITY) & (side > 0), settings - axis + 8
        center = low + 0.5 * side + tl.minimum(tl.maximum(shift, -tl.load(limits + 2)), tl.load(limits + 2))
        reach = 0.5 * side * tl.exp(tl.minimum(tl.maximum(log_size, tl.load(limits)), tl.load(limits + 1)))
        first, second = center - reach, center + reach
    tl.store(out + places, first, inside)
    tl.store(out + places + 2, second, inside)
    tl.store(unsound + 0 * places, 1, inside & (sound == 0))


def apply_deltas(anchors: Tensor, rows: Tensor, settings: Tensor, encode: bool) -> Tensor | None:
    """(..., A, 4) from contiguous inputs. None if a row was not sound; to know that, this waits for the GPU."""
    out, unsound, total = torch.empty_like(rows), rows.new_zeros((), dtype=torch.int32), rows.numel() // 4
    arguments = anchors, rows, settings, out, unsound, anchors.shape[0], total
    launch(_deltas, (blocks(total, _BLOCK.value),), *arguments, ENCODE=encode)
    return None if unsound.item() else out
