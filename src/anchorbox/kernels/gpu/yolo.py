"""The YOLO rules for a batch. Each box, shape and neighbouring cell has a fixed slot, holding its anchor or -1."""

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from anchorbox.arrays import Floats
from anchorbox.kernels import codes
from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_BOX, report
from anchorbox.kernels.gpu.iou import iou, load_boxes, well_formed
from anchorbox.kernels.gpu.jit import launch, power_of_two

_UNCLAIMED = 2**31 - 1


def plane_table(planes: NDArray[np.void]) -> Floats:
    """A grid's planes as the kernel reads them: one row a field, in float64, which holds its integers exactly too."""
    span_x, span_y = planes["columns"] * planes["stride_x"], planes["rows"] * planes["stride_y"]
    in_cells = planes["width"] / planes["stride_x"], planes["height"] / planes["stride_y"]
    plain = (planes[name] for name in ("columns", "rows", "width", "height", "first", "step"))
    return np.array([*plain, span_x, span_y, *in_cells], np.float64)


@triton.jit
def _field(table, index: tl.constexpr, own, planes):
    return tl.load(table + index * planes + own, own < planes, 1.0)


@triton.jit
def _near(margin):
    return (margin > 1) & (margin - tl.floor(margin) < 0.5)


# One program owns one box, with one plane in each lane. `limit` is the rule's max_ratio or extra_iou.
@triton.jit(do_not_specialize=["count", "planes"])
def _pair(
    boxes, table, limit, pairs, lowest, slots, total, count, planes,
    BY_RATIO: tl.constexpr, CELLS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    row, image, own = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, LANES)
    x1, y1, x2, y2 = load_boxes(boxes + image * count * 4, row + 0 * own, own < planes)
    report(slots, BAD_BOX, image, row + 0 * own, well_formed(x1, y1, x2, y2) == 0)
    columns, rows = _field(table, 0, own, planes).to(tl.float32), _field(table, 1, own, planes).to(tl.float32)
    span_x, span_y = _field(table, 6, own, planes).to(tl.float32), _field(table, 7, own, planes).to(tl.float32)
    x, y = tl.div_rn((x1 + x2) * 0.5, span_x) * columns, tl.div_rn((y1 + y2) * 0.5, span_y) * rows
    chosen = well_formed(x1, y1, x2, y2) & (x2 > x1) & (y2 > y1)
    if BY_RATIO:
        wide = tl.div_rn(tl.div_rn(x2 - x1, span_x) * columns, _field(table, 8, own, planes).to(tl.float32))
        tall = tl.div_rn(tl.div_rn(y2 - y1, span_y) * rows, _field(table, 9, own, planes).to(tl.float32))
        one = tl.zeros_like(x) + 1
        wide, tall = tl.where(chosen, wide, one), tl.where(chosen, tall, one)
        worst = tl.maximum(tl.maximum(wide, tl.div_rn(one, wide)), tl.maximum(tall, tl.div_rn(one, tall)))
        chosen &= worst < tl.load(limit).to(tl.float32)
    else:
        width, height, zero = _field(table, 2, own, planes), _field(table, 3, own, planes), tl.zeros_like(x)
        value = iou(zero, zero, x2 - x1, y2 - y1, zero, zero, width.to(tl.float32), height.to(tl.float32))
        best = own == tl.min(tl.where(value == tl.max(value, 0), own, LANES), 0)
        same = (width == tl.sum(tl.where(best, width, 0.0), 0)) & (height == tl.sum(tl.where(best, height, 0.0), 0))
        chosen &= (same | (value.to(tl.float64) > tl.load(limit))) & (x >= 0) & (x <= columns) & (y >= 0) & (y <= rows)

    first, step = _field(table, 4, own, planes).to(tl.int64), _field(table, 5, own, planes).to(tl.int64)
    for cell in tl.static_range(CELLS):  # The centre's, then those to the left, above, to the right and below.
        taken, at_x, at_y = chosen, x, y
        if cell == 1:
            taken, at_x = chosen & _near(x), x - 0.5
        elif cell == 2:
            taken, at_y = chosen & _near(y), y - 0.5
        elif cell == 3:
            taken, at_x = chosen & _near(columns - x), x + 0.5
        elif cell == 4:
            taken, at_y = chosen & _near(rows - y), y + 0.5
        column = tl.minimum(tl.maximum(tl.where(taken, at_x, 0.0), 0.0), columns - 1).to(tl.int64)
        line = tl.minimum(tl.maximum(tl.where(taken, at_y, 0.0), 0.0), rows - 1).to(tl.int64)
        anchor = first + (line * columns.to(tl.int64) + column) * step
        tl.store(
            pairs + ((image * count + row) * planes + own) * CELLS + cell, tl.where(taken, anchor, -1), own < planes
        )
        tl.atomic_min(lowest + image * total + anchor, row + 0 * own, mask=taken, sem="relaxed")


def assign_by_shape(
    boxes: Tensor, table: Tensor, total: int, limit: Tensor, *, by_ratio: bool, neighbours: bool
) -> tuple[Tensor, Tensor]:
    """From padded (B, G, 4) boxes: the (B, A) box index, and (B, G, slots) anchors, in the CPU kernels' order."""
    (images, count), planes, cells = boxes.shape[:2], table.shape[1], 5 if neighbours else 1
    pairs = boxes.new_empty((images, count, planes * cells), dtype=torch.int64)
    lowest = boxes.new_full((images, total), _UNCLAIMED, dtype=torch.int32)
    arguments = boxes, table, limit, pairs, lowest, faults.slots(boxes.device), total, count, planes
    lanes = max(power_of_two(planes), 2)
    launch(_pair, (count, images), *arguments, BY_RATIO=by_ratio, CELLS=cells, LANES=lanes, num_warps=1)
    return lowest.masked_fill_(lowest == _UNCLAIMED, codes.BACKGROUND), pairs
