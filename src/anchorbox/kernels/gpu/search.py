"""Find the boxes that touch a run of anchors, without visiting the rest.

Neighbouring anchors lie close together, so the box around a run of them touches few objects. A program tests a
whole chunk of objects against that box at once, and then takes the few that touch it one by one. This needs no
grid, so it serves any list of anchors.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_REGION, report
from anchorbox.kernels.gpu.iou import INFINITY, divide, intersection, load_boxes, well_formed
from anchorbox.kernels.gpu.jit import blocks, launch

RUN, CHUNK = tl.constexpr(256), tl.constexpr(32)  # With one warp a program, reductions need no shared memory.


@triton.jit
def hull(x1, y1, x2, y2, inside):
    left, top = tl.min(tl.where(inside, x1, INFINITY), 0), tl.min(tl.where(inside, y1, INFINITY), 0)
    return left, top, tl.max(tl.where(inside, x2, -INFINITY), 0), tl.max(tl.where(inside, y2, -INFINITY), 0)


@triton.jit
def reach(boxes, rows, count, left, top, right, bottom, slots, fault):
    """For a chunk of rows: the area that each shares with the hull, and its own. The first program reports bad ones."""
    x1, y1, x2, y2 = load_boxes(boxes, rows, rows < count)
    fine = well_formed(x1, y1, x2, y2)
    report(slots, fault, tl.program_id(1), rows, tl.where(fine, 1, tl.program_id(0)) == 0)
    return tl.where(fine, intersection(x1, y1, x2, y2, left, top, right, bottom), 0.0), (x2 - x1) * (y2 - y1)


@triton.jit(do_not_specialize=["count"])
def _mark(anchors, regions, marked, threshold, slots, total, count, OF_ANCHOR: tl.constexpr):
    image, own = tl.program_id(1).to(tl.int64), tl.program_id(0) * RUN + tl.arange(0, RUN)
    regions += image * count * 4
    x1, y1, x2, y2 = load_boxes(anchors, own, own < total)
    left, top, right, bottom = hull(x1, y1, x2, y2, own < total)
    within = own < 0
    for start in range(0, count, CHUNK):
        rows = start + tl.arange(0, CHUNK)
        rows = tl.where(reach(regions, rows, count, left, top, right, bottom, slots, BAD_REGION)[0] > 0, rows, count)
        row = tl.min(rows, 0)
        while row < count:
            rx1, ry1, rx2, ry2 = load_boxes(regions, row, row < count)
            shared = intersection(x1, y1, x2, y2, rx1, ry1, rx2, ry2)
            area = (x2 - x1) * (y2 - y1) if OF_ANCHOR else (rx2 - rx1) * (ry2 - ry1) + tl.zeros_like(x1)
            within |= divide(shared, tl.where(shared > 0, area, 1.0)) > tl.load(threshold)
            row = tl.min(tl.where(rows > row, rows, count), 0)
    tl.store(marked + image * total + own, within, own < total)


def mark_regions(anchors: Tensor, regions: Tensor, threshold: Tensor, of_anchor: bool) -> Tensor:
    """(B, A): which anchors share more than `threshold` of their own area, or of the region's, with some region."""
    marked = anchors.new_empty((len(regions), len(anchors)), dtype=torch.bool)
    programs, slots = (blocks(len(anchors), RUN.value), len(regions)), faults.slots(anchors.device)
    sizes = len(anchors), regions.shape[1]
    launch(_mark, programs, anchors, regions, marked, threshold, slots, *sizes, OF_ANCHOR=of_anchor, num_warps=1)
    return marked
