"""ATSS assignment of a batch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels import codes
from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_BOX, report
from anchorbox.kernels.gpu.iou import iou, load_boxes, well_formed
from anchorbox.kernels.gpu.jit import launch, power_of_two

_MASK, _NOTHING = tl.constexpr(codes.INDEX_MASK), tl.constexpr(2**63 - 1)
_BLOCK = tl.constexpr(2048)


@triton.jit
def _next_nearest(anchors, excluded, start, stop, x, y, previous):
    """The least key above `previous` on one level. A key is the bits of an anchor's distance above its index."""
    nearest = tl.full((_BLOCK,), _NOTHING, tl.int64)
    for first in range(start, stop, _BLOCK):
        own = first + tl.arange(0, _BLOCK)
        x1, y1, x2, y2 = load_boxes(anchors, own, own < stop)
        dx, dy = (x1 + x2) * 0.5 - x, (y1 + y2) * 0.5 - y
        distance = tl.sqrt_rn(dx * dx + dy * dy)
        if excluded is not None:
            distance = tl.where(tl.load(excluded + own, own < stop, 0) != 0, 1e8, distance)
        key = distance.to(tl.int32, bitcast=True).to(tl.int64) << 32 | own
        nearest = tl.minimum(nearest, tl.where((own < stop) & (key > previous), key, _NOTHING))
    return tl.min(nearest, 0)


# One program owns one box. It claims anchors with the bits of their IoU above the complement of its row, so the
# highest claim is the best IoU and, on a tie, the lowest row.
@triton.jit(do_not_specialize=["count", "levels", "top_k"])
def _claim(anchors, boxes, excluded, level_starts, claims, slots, total, count, levels, top_k, ROOM: tl.constexpr):
    row, image = tl.program_id(0), tl.program_id(1).to(tl.int64)
    if excluded is not None:
        excluded += image * total
    bx1, by1, bx2, by2 = load_boxes(boxes + image * count * 4, row, row < count)
    fine = well_formed(bx1, by1, bx2, by2)
    report(slots, BAD_BOX, image, row, fine == 0)
    if fine & (bx2 > bx1):
        places, candidates, found = tl.arange(0, ROOM), tl.zeros((ROOM,), tl.int64), tl.zeros((), tl.int32)
        for level in range(levels):
            start, stop = tl.load(level_starts + level), tl.load(level_starts + level + 1)
            key = tl.full((), -1, tl.int64)
            for _ in range(tl.minimum(top_k, stop - start)):
                key = _next_nearest(anchors, excluded, start, stop, (bx1 + bx2) * 0.5, (by1 + by2) * 0.5, key)
                candidates = tl.where(places == found, key & _MASK, candidates)
                found += 1

        chosen = places < found
        x1, y1, x2, y2 = load_boxes(anchors, candidates, chosen)
        value = iou(bx1, by1, bx2, by2, x1, y1, x2, y2)
        mean = tl.sum(value.to(tl.float64), 0) / found.to(tl.float64)
        deviation = tl.where(chosen, value.to(tl.float64) - mean, 0.0)
        spread = tl.sqrt(tl.sum(deviation * deviation, 0) / tl.maximum(found - 1, 1).to(tl.float64))
        x, y = (x1 + x2) * 0.5, (y1 + y2) * 0.5
        inside = tl.minimum(tl.minimum(x - bx1, y - by1), tl.minimum(bx2 - x, by2 - y)) > 0.01
        chosen &= inside & (value >= mean.to(tl.float32) + spread.to(tl.float32))
        claim = value.to(tl.int32, bitcast=True).to(tl.int64) << 32 | (row.to(tl.int64) ^ _MASK)
        tl.atomic_max(claims + image * total + candidates, claim, mask=chosen, sem="relaxed")


def assign_atss(anchors: Tensor, boxes: Tensor, excluded: Tensor | None, level_starts: Tensor, top_k: int) -> Tensor:
    """(B, A) from padded (B, G, 4) boxes. Excluded anchors are left for the caller to mark."""
    (images, count), levels = boxes.shape[:2], len(level_starts) - 1
    claims = anchors.new_zeros((images, len(anchors)), dtype=torch.int64)
    arguments = anchors, boxes, excluded, level_starts, claims, faults.slots(anchors.device), len(anchors), count
    launch(_claim, (count, images), *arguments, levels, top_k, ROOM=power_of_two(levels * top_k), num_warps=8)
    return claims.int().bitwise_not_()  # The low half is ~row, and an anchor with no claim gives ~0, BACKGROUND.
