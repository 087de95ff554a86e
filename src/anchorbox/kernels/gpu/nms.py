"""Greedy non-maximum suppression of a batch, a chunk of ranks at a time.

A chunk is compared with the boxes kept so far, not with every earlier one, and with itself, all in parallel. Inside
the chunk, "keep what no kept box suppresses" is then applied to all boxes at once until nothing changes. Each round
settles at least one more box in rank order, so the fixed point is exactly the greedy result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels.gpu.iou import iou, load_boxes
from anchorbox.kernels.gpu.jit import launch

_WORD = tl.constexpr(32)
_MOST_WORDS = 32


@triton.jit
def _suppresses(boxes, groups, threshold, own, own_inside, others, others_inside):
    """(own, others): whether each of `others` would suppress each of `own`."""
    ax1, ay1, ax2, ay2 = load_boxes(boxes, own[:, None], own_inside[:, None])
    bx1, by1, bx2, by2 = load_boxes(boxes, others[None, :], others_inside[None, :])
    hit = iou(bx1, by1, bx2, by2, ax1, ay1, ax2, ay2) > tl.load(threshold)
    if groups is not None:
        hit &= tl.load(groups + own, own_inside, 0)[:, None] == tl.load(groups + others, others_inside, 0)[None, :]
    return hit


# Program (band, word, image) owns ROWS boxes of the chunk. It writes one word of their masks, a bit for each earlier
# box of the chunk that would suppress them, and takes its share of the boxes kept so far.
@triton.jit(do_not_specialize=["start", "total", "limit"])
def _compare(
    boxes, groups, threshold, alive, masks, kept, counts, start, total, limit, ROWS: tl.constexpr, WORDS: tl.constexpr
):  # fmt: skip
    word, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    count = tl.load(counts + image)
    if count >= limit:
        return
    boxes += image * total * 4
    if groups is not None:
        groups += image * total
    within, bit = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, _WORD)
    own, others = start + within, start + word * _WORD + bit
    hit = _suppresses(boxes, groups, threshold, own, own < total, others, others < total)
    bits = tl.where(hit & (others[None, :] < own[:, None]), 1 << bit[None, :], 0)
    tl.store(masks + (image * WORDS * _WORD + within) * WORDS + word, tl.sum(bits, 1))

    beaten = tl.zeros((ROWS, _WORD), tl.int1)
    for first in range(word * _WORD, count, WORDS * _WORD):
        inside = first + bit < count
        winners = tl.load(kept + image * limit + first + bit, inside, 0)
        beaten |= _suppresses(boxes, groups, threshold, own, own < total, winners, inside)
    tl.store(alive + image * total + own, 0, (tl.max(beaten.to(tl.int32), 1) > 0) & (own < total))


@triton.jit
def _packed(flags, WORDS: tl.constexpr):
    return tl.sum(tl.reshape(flags, (WORDS, _WORD)) << tl.arange(0, _WORD)[None, :], 1)


# One program settles one image's chunk, with all of its masks in registers, and appends the winners to `kept`.
@triton.jit(do_not_specialize=["start", "total", "limit"])
def _settle(alive, masks, kept, counts, start, total, limit, WORDS: tl.constexpr):
    image, within = tl.program_id(0).to(tl.int64), tl.arange(0, WORDS * _WORD)
    count = tl.load(counts + image)
    if count >= limit:
        return
    standing = tl.load(alive + image * total + start + within, start + within < total, 0).to(tl.int32)
    rivals = tl.load(masks + (image * WORDS * _WORD + within[:, None]) * WORDS + tl.arange(0, WORDS)[None, :])
    keep, changes = standing, tl.full((), 1, tl.int32)
    while changes > 0:
        beaten = tl.max(((rivals & _packed(keep, WORDS)[None, :]) != 0).to(tl.int32), 1)
        changes = tl.sum((standing * (1 - beaten)) ^ keep, 0)
        keep = standing * (1 - beaten)
    place = count + tl.cumsum(keep, 0) - 1
    tl.store(kept + image * limit + place, start + within, (keep > 0) & (place < limit))
    tl.store(counts + image, tl.minimum(count + tl.sum(keep, 0), limit))


def greedy_nms(
    boxes: Tensor, alive: Tensor, groups: Tensor | None, threshold: Tensor, limit: int
) -> tuple[Tensor, Tensor]:
    """From (B, K, 4) boxes, best first, to the (B, limit) ranks that are kept and how many each image has.

    (B, K) `alive` says which boxes take part, and is overwritten.
    """
    images, total = alive.shape
    words = min(max(triton.next_power_of_2(triton.cdiv(total, _WORD.value)), 4), _MOST_WORDS)
    chunk, rows = words * _WORD.value, 128
    masks = boxes.new_empty((images, chunk, words), dtype=torch.int32)
    kept, counts = boxes.new_zeros((images, limit), dtype=torch.int64), masks.new_zeros(images)
    for start in range(0, total, chunk):
        state = alive, masks, kept, counts, start, total, limit
        launch(_compare, (chunk // rows, words, images), boxes, groups, threshold, *state, ROWS=rows, WORDS=words)
        launch(_settle, (images,), *state, WORDS=words, num_warps=max(words // 2, 4))
    return kept, counts
