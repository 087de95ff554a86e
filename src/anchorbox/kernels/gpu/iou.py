"""Box overlap: the formula that every kernel shares, and the pairwise table. A box is four blocks of corners."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels import codes
from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_OPERAND, report
from anchorbox.kernels.gpu.jit import blocks, launch

NO_BOX = tl.constexpr(codes.NO_BOX)
INFINITY = tl.constexpr(float("inf"))
_TINY, _ASPECT = tl.constexpr(2.0**-126), tl.constexpr(4 / math.pi**2)
_GIOU, _DIOU, _CIOU = map(tl.constexpr, (codes.GIOU, codes.DIOU, codes.CIOU))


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
    # Most pairs share nothing, and exact division takes its slow path for a numerator of 0.
    return tl.where(shared > 0, divide(tl.where(shared > 0, shared, 1.0), tl.maximum(union, _TINY)), 0.0)


@triton.jit
def _overlap(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2, turn, KIND: tl.constexpr):
    """`turn` is the angle between the two boxes' diagonals."""
    value = iou(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2)
    width, height = tl.maximum(ax2, bx2) - tl.minimum(ax1, bx1), tl.maximum(ay2, by2) - tl.minimum(ay1, by1)
    if KIND == _GIOU:
        shared = intersection(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2)
        union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
        value -= divide(width * height - union, tl.maximum(width * height, _TINY))
    if KIND == _CIOU:
        aspect = _ASPECT * turn * turn
        value -= divide(aspect * aspect, tl.maximum(1 - value + aspect, _TINY))
    if KIND == _DIOU or KIND == _CIOU:
        dx, dy = (ax1 + ax2) * 0.5 - (bx1 + bx2) * 0.5, (ay1 + ay2) * 0.5 - (by1 + by2) * 0.5
        value -= divide(dx * dx + dy * dy, tl.maximum(width * width + height * height, _TINY))
    return value


@triton.jit
def _pairwise(
    first, second, angles, out, slots, height, width, KIND: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):  # fmt: skip
    across = tl.cdiv(width, COLUMNS)
    rows = (tl.program_id(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    ax1, ay1, ax2, ay2 = load_boxes(first, rows, rows < height)
    bx1, by1, bx2, by2 = load_boxes(second, columns, columns < width)
    report(slots, BAD_OPERAND, 0, rows, well_formed(ax1, ay1, ax2, ay2) == 0)
    report(slots, BAD_OPERAND, 1, columns, well_formed(bx1, by1, bx2, by2) == 0)
    turn = 0.0
    if KIND == _CIOU:
        turn = tl.load(angles + rows, rows < height, 0) - tl.load(angles + height + columns, columns < width, 0)
    table = _overlap(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2, turn, KIND)
    tl.store(out + rows.to(tl.int64) * width + columns, table, (rows < height) & (columns < width))


def pairwise_overlap(first: Tensor, second: Tensor, kind: int) -> Tensor:
    """From (N, 4) and (M, 4) floats."""
    dtype, rows, columns, angles = torch.result_type(first, second), 16, 128, None
    out = first.new_empty((len(first), len(second)), dtype=dtype)
    operands = [each.to(dtype).contiguous() for each in (first, second)]
    if kind == codes.CIOU:  # Triton has no arctangent that its interpreter knows.
        both = torch.cat(operands)
        angles = torch.atan2(*(both[:, 2:] - both[:, :2]).unbind(1))
    arguments = *operands, angles, out, faults.slots(out.device), *out.shape
    programs = blocks(len(first), rows) * blocks(len(second), columns)
    launch(_pairwise, (programs,), *arguments, KIND=kind, ROWS=rows, COLUMNS=columns)
    return out
