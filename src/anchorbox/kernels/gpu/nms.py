"""Greedy non-maximum suppression of a batch, a chunk of ranks at a time.

A chunk is compared with the boxes kept so far, not with every earlier one, and with itself, all in parallel. It is
then settled a tile at a time: "keep what no kept box suppresses" is applied to all of a tile's boxes at once until
nothing changes. Each round settles at least one more box in rank order, so the fixed point is the greedy result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels.gpu.iou import iou, load_boxes
from anchorbox.kernels.gpu.jit import blocks, launch

OUT, STANDING, BROKEN = map(tl.constexpr, range(3))  # A box's state.

_WORD, _BAND, _SCAN = tl.constexpr(32), tl.constexpr(128), tl.constexpr(4096)
_TILE, _CHUNK, _WARPS = 1024, 8192, 8


@triton.jit
def _suppresses(boxes, groups, threshold, own, own_inside, others, others_inside):
    """(others, own): whether each of `others` would suppress each of `own`."""
    ax1, ay1, ax2, ay2 = load_boxes(boxes, own[None, :], own_inside[None, :])
    bx1, by1, bx2, by2 = load_boxes(boxes, others[:, None], others_inside[:, None])
    hit = iou(bx1, by1, bx2, by2, ax1, ay1, ax2, ay2) > tl.load(threshold)
    if groups is not None:
        hit &= tl.load(groups + own, own_inside, 0)[None, :] == tl.load(groups + others, others_inside, 0)[:, None]
    return hit


@triton.jit
def _kept_so_far(counts, image, start):
    return tl.load(counts + image, start > 0, 0)


# Program (band, word, image) owns a band of the chunk's boxes. It writes one word of their masks, a bit for each
# earlier box of the chunk that would suppress them, and takes its share of the boxes kept so far.
@triton.jit(do_not_specialize=["start", "total", "limit"])
def _compare(boxes, groups, threshold, states, masks, kept, counts, start, total, limit, chunk, TILE: tl.constexpr):
    band, word, image = tl.program_id(0) * _BAND, tl.program_id(1), tl.program_id(2).to(tl.int64)
    count = _kept_so_far(counts, image, start)
    if (count < 0) | (count >= limit):
        return
    boxes += image * total * 4
    if groups is not None:
        groups += image * total
    within, bit = band + tl.arange(0, _BAND), tl.arange(0, _WORD)
    own, others = start + within, start + word * _WORD + bit
    if word * _WORD // TILE <= band // TILE:
        hit = _suppresses(boxes, groups, threshold, own, own < total, others, others < total)
        bits = tl.where(hit & (others[:, None] < own[None, :]), 1 << bit[:, None], 0)
        tl.store(masks + (image * (chunk // _WORD) + word) * chunk + within, tl.sum(bits, 0))
    for first in range(word * _WORD, count, tl.num_programs(1) * _WORD):
        inside = first + bit < count
        winners = tl.load(kept + image * limit + first + bit, inside, 0)
        beaten = _suppresses(boxes, groups, threshold, own, own < total, winners, inside)
        tl.store(states + image * total + own, OUT, (tl.max(beaten.to(tl.int32), 0) > 0) & (own < total))


@triton.jit
def _packed(flags, TILE: tl.constexpr):
    return tl.sum(tl.reshape(flags, (TILE // _WORD, _WORD)) << tl.arange(0, _WORD)[None, :], 1)


@triton.jit
def _unbeaten(rivals, winners):
    return 1 - tl.max(((rivals & winners[:, None]) != 0).to(tl.int32), 0)


# One program settles one image's chunk, with a tile's masks in registers, and appends the winners to `kept`. It
# leaves each tile's winners, packed, in the first of that tile's own masks, which are spent by then.
@triton.jit(do_not_specialize=["start", "total", "limit"])
def _settle(states, masks, kept, counts, start, total, limit, chunk, names, named, TILE: tl.constexpr):
    image, within, words = tl.program_id(0).to(tl.int64), tl.arange(0, TILE), tl.arange(0, TILE // _WORD)
    states, masks = states + image * total, masks + image * (chunk // _WORD) * chunk
    count = _kept_so_far(counts, image, start)
    for first in range(0, tl.where(start == 0, total, 0), _SCAN):
        some = first + tl.arange(0, _SCAN)
        count = tl.where(tl.max(tl.load(states + some, some < total, OUT), 0) == BROKEN, -1, count)
    tile = tl.zeros((), tl.int32)
    while (count >= 0) & (count < limit) & (tile * TILE < tl.minimum(chunk, total - start)):
        own, columns = start + tile * TILE + within, masks + tile * TILE + within[None, :]
        standing = tl.load(states + own, own < total, OUT).to(tl.int32)
        for earlier in range(tile):
            rows = earlier * (TILE // _WORD)
            winners = tl.load(masks + rows * chunk + earlier * TILE + words)
            standing *= _unbeaten(tl.load(columns + (rows + words[:, None]) * chunk), winners)
        rivals = tl.load(columns + (tile * (TILE // _WORD) + words[:, None]) * chunk)
        keep, changes = standing, tl.full((), 1, tl.int32)
        while changes > 0:
            before, keep = keep, standing * _unbeaten(rivals, _packed(keep, TILE))
            changes = tl.sum(before ^ keep, 0)
        tl.store(masks + tile * (TILE // _WORD) * chunk + tile * TILE + words, _packed(keep, TILE))
        tl.debug_barrier()
        place = count + tl.cumsum(keep, 0) - 1
        taken = (keep > 0) & (place < limit)
        tl.store(kept + image * limit + place, own, taken)
        if names is not None:
            tl.store(named + image * limit + place, tl.load(names + image * total + own, taken, 0), taken)
        count, tile = tl.minimum(count + tl.sum(keep, 0), limit), tile + 1
    tl.debug_barrier()
    tl.store(counts + image, count)


def greedy_nms(
    boxes: Tensor, states: Tensor, groups: Tensor | None, threshold: Tensor, kept: Tensor, names: Tensor | None = None
) -> Tensor:
    """From (B, K, 4) boxes, best first, fill (B, limit) `kept` with the winners' ranks, or with their (B, K) `names`.

    Gives how many each image has, or -1 if one of its (B, K) `states` is BROKEN. Those are overwritten.
    """
    (images, total), limit = states.shape, kept.shape[-1]
    tile = _TILE if total > _BAND.value else _BAND.value
    chunk = tile * min(blocks(total, tile), max(_CHUNK // tile // images, 2))
    masks = states.new_empty(images * chunk // _WORD.value * chunk, dtype=torch.int32)
    counts, ranks = masks.new_empty(images), kept if names is None else torch.empty_like(kept)
    for start in range(0, total, chunk):
        state, span = (states, masks, ranks, counts, start, total, limit, chunk), min(chunk, total - start)
        programs = blocks(span, _BAND.value), blocks(span, _WORD.value), images
        launch(_compare, programs, boxes, groups, threshold, *state, TILE=tile)
        launch(_settle, (images,), *state, names, kept, TILE=tile, num_warps=_WARPS if tile == _TILE else 1)
    return counts
