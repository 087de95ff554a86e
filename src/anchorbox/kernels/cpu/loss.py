"""The class loss of a dense head and its gradient, in one pass over the logits.

Anchors are taken a tile at a time, small enough to stay in the first-level cache. Every logit of a tile is scored
as background in one flat, vectorised loop, and each positive anchor then mends its own entry.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Floats, Ints
from anchorbox.kernels.codes import IGNORED, ClassLoss
from anchorbox.kernels.cpu.floats import loaded, log1p_below_one, quick_exp, stored_like
from anchorbox.kernels.cpu.iou import ONE, ZERO, Scalar, greater
from anchorbox.kernels.cpu.jit import helper, kernel, summing_helper

_TILE = 2048
_TWO = np.float32(2)


@summing_helper
def _sum(values: Floats, start: int, stop: int) -> Scalar:
    total = values.dtype.type(0)
    for index in range(np.uint64(start), np.uint64(stop)):
        total += values[index]
    return total


@helper
def _sigmoid_parts(logit: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The probability, its complement, and log(1 + exp(-|logit|))."""
    small = quick_exp(-abs(logit))
    high = ONE / (ONE + small)
    low = small * high
    return high if logit > 0 else low, low if logit > 0 else high, log1p_below_one(small)


@helper
def _as_background(logits: Floats, count: int, gamma: Scalar, losses: Floats, slopes: Floats) -> None:
    if gamma == 2:
        for index in range(np.uint64(count)):
            chance, rest, tail = _sigmoid_parts(logits[index])
            entropy, focus = greater(logits[index], ZERO) + tail, chance * chance
            losses[index], slopes[index] = focus * entropy, focus * (chance + _TWO * entropy * rest)
        return
    for index in range(np.uint64(count)):
        chance, rest, tail = _sigmoid_parts(logits[index])
        entropy = greater(logits[index], ZERO) + tail
        focus = quick_exp(-gamma * (greater(-logits[index], ZERO) + tail)) if gamma > 0 else ONE
        losses[index], slopes[index] = focus * entropy, focus * (chance + gamma * entropy * rest)


@helper
def _as_positive(logit: float, target: float, gamma: float) -> tuple[float, float]:
    """The loss and its slope."""
    chance, rest, tail = _sigmoid_parts(logit)
    entropy, miss = max(logit, 0.0) + tail - logit * target, chance - target
    focus = abs(miss) ** gamma
    return entropy * focus, miss * focus + (entropy * gamma * focus / miss * chance * rest if miss else 0.0)


@helper
def _softmax(logits: Floats, start: int, stop: int, wanted: int, slopes: Floats) -> Scalar:
    peak = logits[start]
    for index in range(np.uint64(start), np.uint64(stop)):
        peak = greater(logits[index], peak)
    for index in range(np.uint64(start), np.uint64(stop)):
        slopes[index] = quick_exp(logits[index] - peak)
    mass = _sum(slopes, start, stop)
    share = ONE / mass
    for index in range(np.uint64(start), np.uint64(stop)):
        slopes[index] *= share
    slopes[wanted] -= 1
    return np.log(mass) + (peak - logits[wanted])


@kernel
def class_loss(
    logits: NDArray[Any],
    box_index: Ints,
    labels: Ints,
    quality: Floats,
    form: ClassLoss,
    weight: float,
    scale: float,
    anchor_losses: Floats,
    gradient: NDArray[Any],
) -> None:
    """For a run of one image's anchors, fill `anchor_losses` and `gradient`, both times `weight`.

    `logits` is (N, C), and `labels` has each box's class. Positives are trained towards `quality`, or 1 if that is
    empty. `gradient` is flat, or empty if none is wanted. It is also times `scale`, before it is rounded.
    """
    real, columns = anchor_losses.dtype.type, logits.shape[1]
    rows = max(_TILE // columns, 1)
    tile, losses, slopes = (
        np.empty(rows * columns, real),
        np.empty(rows * columns, real),
        np.empty(rows * columns, real),
    )
    negative_weight = form.negative_weight if form.background < 0 else 1.0
    for first in range(0, len(logits), rows):
        count = min(rows, len(logits) - first)
        for row in range(count):
            for column in range(columns):
                tile[np.uint64(row * columns + column)] = loaded(logits[np.uint64(first + row), np.uint64(column)])
        if form.background < 0:
            _as_background(tile, count * columns, real(form.gamma), losses, slopes)

        for row in range(count):
            anchor, start = first + row, row * columns
            box = box_index[anchor]
            own = start + (form.first + labels[box] if box >= 0 else form.background)
            share = 0.0 if box == IGNORED else weight  # A NaN still shows, even in an ignored anchor.
            total, slope = 0.0, 0.0
            if form.background >= 0:
                total = _softmax(tile, start, start + columns, own, slopes)
            else:
                if box >= 0:
                    target = quality[anchor] if len(quality) else 1.0
                    total, slope = _as_positive(np.float64(tile[own]), np.float64(target), form.gamma)
                    total, losses[own] = total * form.positive_weight, 0
                total += negative_weight * _sum(losses, start + form.first, start + form.stop)
                if form.stop - form.first < columns:  # A sigmoid head's background column is not trained.
                    slopes[start + (0 if form.first else columns - 1)] = 0
            anchor_losses[anchor] = share * total
            if len(gradient):
                factor, offset = real(share * scale * negative_weight), first * columns
                for index in range(start, start + columns):
                    gradient[np.uint64(offset + index)] = stored_like(slopes[np.uint64(index)] * factor, gradient[0])
                if box >= 0 and form.background < 0:
                    gradient[offset + own] = stored_like(
                        real(slope * share * scale * form.positive_weight), gradient[0]
                    )
