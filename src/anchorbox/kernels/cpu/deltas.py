"""The R-CNN offset code over whole arrays. Array code is slow along an axis of two numbers; these take one pass.

`settings` is the four weights, the four means, the range of a log size, and the largest shift. Each kernel gives False
if a row was not sound, and leaves it to the caller to say why.
"""

import numpy as np

from anchorbox.arrays import Floats
from anchorbox.kernels.cpu.jit import kernel

_HALF = np.float32(0.5)


@kernel
def decode_deltas(anchors: Floats, offsets: Floats, settings: Floats, out: Floats) -> bool:
    sound = True
    for row in range(len(anchors)):
        for axis in range(2):
            side = anchors[row, axis + 2] - anchors[row, axis]
            shift = (offsets[row, axis] / settings[axis] + settings[4 + axis]) * side
            log_size = offsets[row, axis + 2] / settings[axis + 2] + settings[6 + axis]
            sound &= np.isfinite(shift + log_size) & (side > 0)
            center = anchors[row, axis] + _HALF * side + min(max(shift, -settings[10]), settings[10])
            reach = _HALF * side * np.exp(min(max(log_size, settings[8]), settings[9]))
            out[row, axis], out[row, axis + 2] = center - reach, center + reach
    return sound


@kernel
def encode_deltas(anchors: Floats, boxes: Floats, settings: Floats, out: Floats) -> bool:
    sound = True
    for row in range(len(anchors)):
        for axis in range(2):
            side, size = anchors[row, axis + 2] - anchors[row, axis], boxes[row, axis + 2] - boxes[row, axis]
            shift = (boxes[row, axis] + _HALF * size - (anchors[row, axis] + _HALF * side)) / side
            sound &= np.isfinite(shift) & (side > 0) & (size > 0)
            out[row, axis] = (shift - settings[4 + axis]) * settings[axis]
            out[row, axis + 2] = (np.log(size / side) - settings[6 + axis]) * settings[axis + 2]
    return sound
