"""Max-IoU assignment of a batch. One sweep finds each box's best IoU, and a second matches the anchors."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels import codes
from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_BOX
from anchorbox.kernels.gpu.iou import INFINITY, NO_BOX, iou, load_boxes
from anchorbox.kernels.gpu.jit import blocks, launch
from anchorbox.kernels.gpu.search import CHUNK, RUN, hull, reach

_BACKGROUND, _IGNORED = tl.constexpr(codes.BACKGROUND), tl.constexpr(codes.IGNORED)
_NO_RESCUE, _TORCHVISION, _MMDET = map(tl.constexpr, (codes.NO_RESCUE, codes.TORCHVISION, codes.MMDET))
_TENSORFLOW, _RETINAFACE = map(tl.constexpr, (codes.TENSORFLOW, codes.RETINAFACE))


@triton.jit
def _may_reach(bar, shared, area, smallest, largest):
    """Whether a box could have an IoU of `bar` with an anchor of a run, from areas alone. It errs towards yes."""
    return (shared > 0) & (tl.minimum(shared, largest) * 1.001 >= bar * tl.maximum(area, smallest))


# One program owns a run of anchors of one image. `limits` holds the positive, negative and rescue thresholds.
# Rows are taken in rising order, so the strict `>` leaves ties with the lowest.
@triton.jit(do_not_specialize=["count"])
def _sweep(
    anchors, boxes, excluded, limits, bests, firsts, box_index, slots, total, count,
    MATCH: tl.constexpr, RESCUE: tl.constexpr,
):  # fmt: skip
    image, own = tl.program_id(1).to(tl.int64), tl.program_id(0) * RUN + tl.arange(0, RUN)
    boxes += image * count * 4
    taking_part = own < total
    x1, y1, x2, y2 = load_boxes(anchors, own, taking_part)
    left, top, right, bottom = hull(x1, y1, x2, y2, taking_part)
    if excluded is not None:
        taking_part &= tl.load(excluded + image * total + own, taking_part, 1) == 0
    areas = (x2 - x1) * (y2 - y1)
    smallest, largest = tl.min(tl.where(own < total, areas, INFINITY), 0), tl.max(areas, 0)

    # IoUs under `floor` cannot matter here: the negative threshold, or the least IoU that a rescue could have.
    floor = tl.load(limits + 1)
    if MATCH and RESCUE != _NO_RESCUE:
        floors = tl.zeros((CHUNK,), x1.dtype) + floor
        for start in range(0, count, CHUNK):
            rows = start + tl.arange(0, CHUNK)
            shared, area = reach(boxes, rows, count, left, top, right, bottom, slots, BAD_BOX)
            bar = tl.load(bests + image * count + rows, rows < count, 1.0)
            floors = tl.where(_may_reach(bar, shared, area, smallest, largest), tl.minimum(floors, bar), floors)
        floor = tl.min(floors, 0)

    highest, owner, rescuer = tl.zeros_like(x1), tl.zeros_like(own), tl.zeros_like(own) - 1
    for start in range(0, count, CHUNK):
        rows = start + tl.arange(0, CHUNK)
        shared, area = reach(boxes, rows, count, left, top, right, bottom, slots, BAD_BOX)
        # A best only rises, so whatever other programs have found by now is a safe bar.
        bar = floor if MATCH else tl.load(bests + image * count + rows, rows < count, 1.0, volatile=True)
        rows = tl.where(_may_reach(bar, shared, area, smallest, largest), rows, count)
        row = tl.min(rows, 0)
        while row < count:
            bx1, by1, bx2, by2 = load_boxes(boxes, row, row < count)
            value = tl.where(taking_part, iou(bx1, by1, bx2, by2, x1, y1, x2, y2), 0.0)
            if MATCH:
                owner = tl.where(value > highest, row, owner)
                highest = tl.maximum(value, highest)
                if RESCUE != _NO_RESCUE:
                    best = tl.load(bests + image * count + row)
                    ties = (value == best) & (value > 0)
                    if RESCUE == _TORCHVISION or RESCUE == _MMDET:
                        rescuer = tl.where(ties & (value >= tl.load(limits + 2)), row, rescuer)
                    else:
                        tl.atomic_min(firsts + image * count + row + 0 * own, own, mask=ties, sem="relaxed")
            else:
                tl.atomic_max(bests + image * count + row, tl.max(value, 0), sem="relaxed")
            row = tl.min(tl.where(rows > row, rows, count), 0)
    if MATCH:
        background = highest < tl.where(tl.load(boxes + 2) == NO_BOX, 1.0, tl.load(limits + 1))  # No boxes at all.
        result = tl.where(highest >= tl.load(limits), owner, tl.where(background, _BACKGROUND, _IGNORED))
        result = tl.where(rescuer < 0, result, owner if RESCUE == _TORCHVISION else rescuer)
        tl.store(box_index + image * total + own, result, own < total)


# One program gives each box of one image its first best anchor. The last to write wins, so the order matters.
@triton.jit(do_not_specialize=["count"])
def _rescue_firsts(bests, firsts, limits, box_index, total, count, RESCUE: tl.constexpr):
    image = tl.program_id(0).to(tl.int64)
    bests, firsts, box_index = bests + image * count, firsts + image * count, box_index + image * total
    for turn in range(count):
        row = count - 1 - turn if RESCUE == _TENSORFLOW else turn
        best = tl.load(bests + row)
        tl.store(box_index + tl.load(firsts + row), row, (best > 0) & (best >= tl.load(limits + 2)))
    if RESCUE == _RETINAFACE:
        tl.debug_barrier()
        for weak in range(count):
            place = box_index + tl.load(firsts + weak)
            tl.store(place, weak, tl.load(place, tl.load(bests + weak) > 0, -1) >= 0)


def assign_max_iou(anchors: Tensor, boxes: Tensor, excluded: Tensor | None, limits: Tensor, rescue: int) -> Tensor:
    """(B, A) from padded (B, G, 4) boxes. Excluded anchors are left for the caller to mark."""
    (images, count), total = boxes.shape[:2], anchors.shape[0]
    box_index = anchors.new_empty((images, total), dtype=torch.int32)
    bests = None if rescue == codes.NO_RESCUE else boxes.new_zeros((images, count))
    by_first = rescue in (codes.SSD, codes.TENSORFLOW, codes.RETINAFACE)
    firsts = box_index.new_full((images, count), total - 1) if by_first else None
    arguments = anchors, boxes, excluded, limits, bests, firsts, box_index, faults.slots(anchors.device), total, count
    for match in (True,) if bests is None else (False, True):
        launch(_sweep, (blocks(total, RUN.value), images), *arguments, MATCH=match, RESCUE=rescue, num_warps=1)
    if by_first and total:
        launch(_rescue_firsts, (images,), bests, firsts, limits, box_index, total, count, RESCUE=rescue, num_warps=1)
    return box_index
