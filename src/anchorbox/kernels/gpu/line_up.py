"""Get boxes ready for NMS: in order of score, each with its group and its state."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels.gpu.iou import INFINITY, load_boxes, well_formed
from anchorbox.kernels.gpu.jit import blocks, launch
from anchorbox.kernels.gpu.nms import BROKEN, OUT, STANDING

_ROWS, _RIVALS, _BLOCK = tl.constexpr(16), tl.constexpr(256), tl.constexpr(256)
_MOST_COUNTED = 1 << 14  # Up to here, counting each box's betters is quicker than a sort.


class LinedUp(NamedTuple):
    boxes: Tensor
    states: Tensor
    groups: Tensor | None


@triton.jit
def _store_boxes(boxes, rows, inside, x1, y1, x2, y2):
    at = boxes + rows.to(tl.int64) * 4
    tl.store(at, x1, inside)
    tl.store(at + 1, y1, inside)
    tl.store(at + 2, x2, inside)
    tl.store(at + 3, y2, inside)


@triton.jit
def _finite_scores(scores, rows, total):
    values = tl.load(scores + rows, rows < total, -INFINITY)
    return tl.where(tl.abs(values) < INFINITY, values, -INFINITY)


@triton.jit(do_not_specialize=["total"])
def _by_score(boxes, scores, labels, order, ranked, states, groups, total, SORTED: tl.constexpr):
    own = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS)
    source = tl.load(order + own, own < total, total) if SORTED else own
    score, place = _finite_scores(scores, source, total), own
    if not SORTED:
        betters = tl.zeros((_ROWS, _RIVALS), tl.int32)
        for first in range(0, total, _RIVALS):
            others = first + tl.arange(0, _RIVALS)[None, :]
            rival = _finite_scores(scores, others, total)
            betters += ((rival > score[:, None]) | ((rival == score[:, None]) & (others < own[:, None]))).to(tl.int32)
        place = tl.sum(betters, 1)
        tl.store(order + place, own, own < total)
    x1, y1, x2, y2 = load_boxes(boxes, source, own < total)
    _store_boxes(ranked, place, own < total, x1, y1, x2, y2)
    tl.store(states + place, tl.where(well_formed(x1, y1, x2, y2) & (score > -INFINITY), STANDING, BROKEN), own < total)
    if labels is not None:
        tl.store(groups + place, tl.load(labels + source, own < total, 0), own < total)


def by_score(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> tuple[LinedUp, Tensor]:
    """One image's contiguous boxes, best first, and the row that each came from. Ties go to the lowest."""
    total = boxes.shape[0]
    is_sorted = total > _MOST_COUNTED
    order = scores.argsort(descending=True, stable=True) if is_sorted else boxes.new_empty(total, dtype=torch.int64)
    groups = None if labels is None else torch.empty_like(labels)
    out = LinedUp(torch.empty_like(boxes), boxes.new_empty((1, total), dtype=torch.int8), groups)
    launch(_by_score, (blocks(total, _ROWS.value),), boxes, scores, labels, order, *out, total, SORTED=is_sorted)
    return out, order


@triton.jit(do_not_specialize=["total"])
def _tidy(boxes, keys, sizes, least, states, total):
    image, own = tl.program_id(1).to(tl.int64), tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    places = image * total + own
    x1, y1, x2, y2 = load_boxes(boxes, places, own < total)
    state = tl.where(tl.abs((x1 + y1) + (x2 + y2)) < INFINITY, tl.where((x1 <= x2) & (y1 <= y2), STANDING, OUT), BROKEN)
    if sizes is not None:
        width, height = tl.load(sizes + 2 * image), tl.load(sizes + 2 * image + 1)
        x1, x2 = tl.maximum(tl.minimum(x1, width), 0.0), tl.maximum(tl.minimum(x2, width), 0.0)
        y1, y2 = tl.maximum(tl.minimum(y1, height), 0.0), tl.maximum(tl.minimum(y2, height), 0.0)
        _store_boxes(boxes, places, own < total, x1, y1, x2, y2)
    state = tl.where((state == STANDING) & (tl.minimum(x2 - x1, y2 - y1) < tl.load(least)), OUT, state)
    tl.store(states + places, tl.where(tl.load(keys + places, own < total, 0) > 0, state, OUT), own < total)


def tidy(boxes: Tensor, keys: Tensor, sizes: Tensor | None, least: Tensor) -> Tensor:
    """Clip (B, K, 4) candidates in place to (B, 2) `sizes`, and give their states.

    Padding, whose key is 0, is out. So are inverted boxes, and those with a side under `least`.
    """
    (images, total), states = keys.shape, torch.empty_like(keys, dtype=torch.int8)
    launch(_tidy, (blocks(total, _BLOCK.value), images), boxes, keys, sizes, least, states, total, num_warps=8)
    return states
