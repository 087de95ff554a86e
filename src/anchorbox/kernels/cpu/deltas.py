"""The R-CNN offset code over whole arrays. Array code is slow along an axis of two numbers; these take one pass.

Rows come flat, four numbers to each, so that the loops vectorise. `settings` is the four weights, the four means, the
range of a log size, and the largest shift. Each kernel gives False if a row was not sound, and leaves it to the caller
to say why.
"""

from typing import NamedTuple

import numpy as np

from anchorbox.arrays import Floats
from anchorbox.kernels.cpu.floats import MOST_LOG, quick_exp, quick_log
from anchorbox.kernels.cpu.iou import HALF, ZERO, Scalar, greater, lesser
from anchorbox.kernels.cpu.jit import helper, kernel

_LEAST_RATIO = np.float32(1e-37)


class _Axis(NamedTuple):
    """The settings for x or for y."""

    shift_weight: Scalar
    size_weight: Scalar
    shift_mean: Scalar
    size_mean: Scalar
    least_log: Scalar
    most_log: Scalar
    most_shift: Scalar


@helper
def _axes(settings: Floats) -> tuple[_Axis, _Axis]:
    return (
        _Axis(settings[0], settings[2], settings[4], settings[6], settings[8], settings[9], settings[10]),
        _Axis(settings[1], settings[3], settings[5], settings[7], settings[8], settings[9], settings[10]),
    )


@helper
def _moves(anchors: Floats, offsets: Floats, at: int, axis: _Axis) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """The anchor's side, the shift and log size before their limits, and half of the new side."""
    side = anchors[at + 2] - anchors[at]
    shift = (offsets[at] / axis.shift_weight + axis.shift_mean) * side
    log_size = offsets[at + 2] / axis.size_weight + axis.size_mean
    return side, shift, log_size, HALF * side * quick_exp(lesser(greater(log_size, axis.least_log), axis.most_log))


@helper
def _decode(anchors: Floats, offsets: Floats, at: int, axis: _Axis, out: Floats) -> bool:
    side, shift, log_size, reach = _moves(anchors, offsets, at, axis)
    center = anchors[at] + HALF * side + lesser(greater(shift, -axis.most_shift), axis.most_shift)
    out[at], out[at + 2] = center - reach, center + reach
    return (abs(shift + log_size) < np.inf) & (side > 0) & (lesser(log_size, axis.most_log) < MOST_LOG)


@helper
def _pull_back(anchors: Floats, offsets: Floats, at: int, axis: _Axis, slopes: Floats) -> None:
    side, shift, log_size, reach = _moves(anchors, offsets, at, axis)
    by_shift, by_size = (slopes[at] + slopes[at + 2]) * side, (slopes[at + 2] - slopes[at]) * reach
    slopes[at] = (by_shift if abs(shift) < axis.most_shift else ZERO) / axis.shift_weight
    slopes[at + 2] = (by_size if (axis.least_log < log_size) & (log_size < axis.most_log) else ZERO) / axis.size_weight


@helper
def _encode(anchors: Floats, boxes: Floats, at: int, axis: _Axis, out: Floats) -> bool:
    side, size = anchors[at + 2] - anchors[at], boxes[at + 2] - boxes[at]
    shift, ratio = (boxes[at] + HALF * size - (anchors[at] + HALF * side)) / side, size / side
    out[at] = (shift - axis.shift_mean) * axis.shift_weight
    out[at + 2] = (quick_log(ratio) - axis.size_mean) * axis.size_weight
    return (abs(shift + ratio) < np.inf) & (side > 0) & (ratio > _LEAST_RATIO)


@kernel
def decode_deltas(anchors: Floats, offsets: Floats, settings: Floats, out: Floats) -> bool:
    (x, y), sound = _axes(settings), True
    for row in range(len(anchors) // 4):
        sound &= _decode(anchors, offsets, 4 * row, x, out) & _decode(anchors, offsets, 4 * row + 1, y, out)
    return sound


@kernel
def decode_slopes(anchors: Floats, offsets: Floats, settings: Floats, slopes: Floats) -> bool:
    """Turns `slopes` from a gradient for the decoded boxes into that for the offsets."""
    x, y = _axes(settings)
    for row in range(len(anchors) // 4):
        _pull_back(anchors, offsets, 4 * row, x, slopes)
        _pull_back(anchors, offsets, 4 * row + 1, y, slopes)
    return True


@kernel
def encode_deltas(anchors: Floats, boxes: Floats, settings: Floats, out: Floats) -> bool:
    (x, y), sound = _axes(settings), True
    for row in range(len(anchors) // 4):
        sound &= _encode(anchors, boxes, 4 * row, x, out) & _encode(anchors, boxes, 4 * row + 1, y, out)
    return sound
