"""Candidate selection: every (anchor, class) pair of a batch that reaches its group's bar, as the CPU kernel's keys."""

import math

import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels import codes
from anchorbox.kernels.gpu.iou import INFINITY
from anchorbox.kernels.gpu.jit import blocks, launch, power_of_two

_SIGMOID, _SOFTMAX, _ACTIVATED = map(tl.constexpr, (codes.SIGMOID, codes.SOFTMAX, codes.ACTIVATED))
_MASK = tl.constexpr(codes.INDEX_MASK)
_TILE = 1024  # Small, so that few tiles hold a candidate and pay for float64.


@triton.jit
def _sigmoid(values):
    small = tl.exp(-tl.abs(values))
    return tl.where(values >= 0, 1.0, small) / (1 + small)


@triton.jit
def _scores(values, gate, ACTIVATION: tl.constexpr, GATED: tl.constexpr):
    if ACTIVATION == _SOFTMAX:
        values = tl.exp(values - tl.max(values, 1)[:, None])
        values /= tl.sum(values, 1)[:, None]
    elif ACTIVATION == _SIGMOID:
        values = _sigmoid(values)
    if GATED:
        values *= (gate if ACTIVATION == _ACTIVATED else _sigmoid(gate))[:, None]
    return values


# One program owns a few whole rows of one image. It tests them in float32, and only if one may pass does it score
# them in float64, as the CPU does. Programs take tiles in a scattered order, so that a buffer which overflows holds
# a fair sample. `counts` goes on counting past `room`. A `group` of -1 means each class is its own.
@triton.jit(do_not_specialize=["group", "start", "scatter", "groups", "room"])
def _select(
    scores, objectness, bars, keys, counts, broken,
    image_stride, outer_stride, inner_stride, column_stride, gate_image_stride, gate_outer_stride, gate_inner_stride,
    total, inner, start, scatter, group, groups, room,
    WIDTH: tl.constexpr, FIRST: tl.constexpr, STOP: tl.constexpr, ACTIVATION: tl.constexpr, MULTI: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    image, tile = tl.program_id(1).to(tl.int64), tl.program_id(0).to(tl.int64) * scatter % tl.num_programs(0)
    own, column = tile.to(tl.int32) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    i, j = (own // inner).to(tl.int64), (own % inner).to(tl.int64)
    is_class = (column >= FIRST) & (column < STOP)
    at = scores + image * image_stride + (i * outer_stride + j * inner_stride)[:, None]
    values = tl.load(
        at + column[None, :].to(tl.int64) * column_stride, (own < total)[:, None] & (column < WIDTH)[None, :], 0
    )
    values = tl.where((column < WIDTH)[None, :], values.to(tl.float32), -INFINITY if ACTIVATION == _SOFTMAX else 0.0)
    gate = tl.zeros((ROWS,), tl.float32)
    if objectness is not None:
        gates = objectness + image * gate_image_stride + i * gate_outer_stride + j * gate_inner_stride
        gate = tl.load(gates, own < total, 0).to(tl.float32)

    place = image * groups + tl.where(group < 0, column - FIRST, group)
    bar = tl.load(bars + place, is_class, 0)
    rough = _scores(values, gate, ACTIVATION, objectness is not None)
    wanted = (own < total)[:, None] & is_class[None, :]
    least = (bar >> 32).to(tl.int32).to(tl.float32, bitcast=True) * 0.9999 - 1e-37
    if tl.max(tl.max((wanted & ((rough < least[None, :]) == 0)).to(tl.int32), 1), 0) == 0:
        return

    anchor = (start + own).to(tl.int64)
    is_broken = tl.max((wanted & (rough != rough)).to(tl.int32), 1) > 0
    tl.atomic_min(broken + 0 * own, image << 32 | anchor, mask=is_broken, sem="relaxed")
    if not MULTI:
        rivals = tl.where(is_class[None, :], values, -INFINITY)
        best = tl.min(tl.where(rivals == tl.max(rivals, 1)[:, None], column[None, :], COLUMNS), 1)
        wanted &= column[None, :] == best[:, None]
    score = _scores(values.to(tl.float64), gate.to(tl.float64), ACTIVATION, objectness is not None).to(tl.float32)
    index = anchor[:, None] * (STOP - FIRST) + (column - FIRST)[None, :]
    key = score.to(tl.int32, bitcast=True).to(tl.int64) << 32 | (index ^ _MASK) & _MASK
    passing = (wanted & (key >= bar[None, :])).to(tl.int32)
    added = tl.sum(passing, 0)
    taken = tl.atomic_add(counts + place, added.to(tl.int64), mask=added > 0, sem="relaxed")
    slot = taken[None, :] + tl.cumsum(passing, 0) - 1
    tl.store(keys + place[None, :] * room + slot, key, (passing > 0) & (slot < room))


def select(
    scores: Tensor,
    objectness: Tensor | None,
    first_anchor: int,
    classes: tuple[int, int],
    activation: int,
    multi_label: bool,
    bars: Tensor,
    keys: Tensor,
    status: Tensor,
    group: int,
) -> None:
    """Add one level's candidates to (B, groups, room) `keys`. `scores` is (B, I, J, columns), with any strides.

    `status` holds each group's count and then, if a score is NaN, image << 32 | anchor.
    """
    images, outer, inner, width = scores.shape
    columns = power_of_two(width)
    rows = max(_TILE // columns, 2)
    tiles = blocks(outer * inner, rows)
    scatter = next(step for step in range(int(0.618 * tiles) + 1, 2 * tiles + 2) if math.gcd(step, tiles) == 1)
    launch(
        _select,
        (tiles, images),
        *(scores, objectness, bars, keys, status, status[-1:]),
        *(*scores.stride(), *((0, 0, 0) if objectness is None else objectness.stride())),
        *(outer * inner, inner, first_anchor, scatter, group, *keys.shape[1:]),
        WIDTH=width,
        FIRST=classes[0],
        STOP=classes[1],
        ACTIVATION=activation,
        MULTI=multi_label,
        ROWS=rows,
        COLUMNS=columns,
        num_warps=2,
    )
