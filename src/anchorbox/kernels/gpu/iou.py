"""Box overlap: the formula that every kernel shares, and the pairwise table. A box is four blocks of corners."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels import codes
from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_OPERAND, report
from anchorbox.kernels.gpu.jit import launch

NO_BOX = tl.constexpr(codes.NO_BOX)
INFINITY = tl.constexpr(float("inf"))
_TINY = tl.constexpr(2.0**-126)


@triton.jit
def divide(a, b):
    """Correctly rounded. Triton's `/` is only nearly so in float32."""
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def load_boxes(boxes, rows, inside):
    at = boxes + rows.to(tl.int64) * 4
    x1, y1 = tl.load(at, inside, NO_BOX), tl.load(at + 1, inside, NO_BOX)
    return x1, y1, tl.load(at + 2, inside, NO_BOX), tl.load(at + 3, inside, NO_BOX)


@triton.jit
def well_formed(x1, y1, x2, y2):
    return (x1 <= x2) & (y1 <= y2) & ((x2 - x1) + (y2 - y1) < INFINITY)


@triton.jit
def intersection(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2):
    width = tl.minimum(ax2, bx2) - tl.maximum(ax1, bx1)
    height = tl.minimum(ay2, by2) - tl.maximum(ay1, by1)
    return tl.maximum(width, 0.0) * tl.maximum(height, 0.0)


@triton.jit
def iou(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2):
    shared = intersection(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2)
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return divide(shared, tl.maximum(union, _TINY))


@triton.jit
def _pairwise(first, second, out, slots, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    across = tl.cdiv(width, COLUMNS)
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    ax1, ay1, ax2, ay2 = load_boxes(first, rows, rows < height)
    bx1, by1, bx2, by2 = load_boxes(second, columns, columns < width)
    report(slots, BAD_OPERAND, 0, rows, well_formed(ax1, ay1, ax2, ay2) == 0)
    report(slots, BAD_OPERAND, 1, columns, well_formed(bx1, by1, bx2, by2) == 0)
    table = iou(
        ax1[:, None], ay1[:, None], ax2[:, None], ay2[:, None], bx1[None, :], by1[None, :], bx2[None, :], by2[None, :]
    )
    places = rows[:, None].to(tl.int64) * width + columns[None, :]
    tl.store(out + places, table, (rows < height)[:, None] & (columns < width)[None, :])


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """From (N, 4) and (M, 4) floats."""
    dtype, rows, columns = torch.result_type(first, second), 16, 128
    out = first.new_empty((len(first), len(second)), dtype=dtype)
    operands = (each.to(dtype).contiguous() for each in (first, second))
    programs = triton.cdiv(len(first), rows) * triton.cdiv(len(second), columns)
    launch(_pairwise, (programs,), *operands, out, faults.slots(out.device), *out.shape, ROWS=rows, COLUMNS=columns)
    faults.send(out.device)
    return out
