"""Non-maximum suppression.

Boxes are sorted into bins by their centre and class. A box that is kept then sweeps only the bins from which
another could overlap it enough, and each row of those bins is one contiguous, vectorised loop.
"""

import math
from typing import Any

import numpy as np

from anchorbox.arrays import Floats, Ints
from anchorbox.kernels.cpu.iou import (
    Box,
    Scalar,
    box_at,
    box_in_columns,
    center,
    center_penalty,
    greater,
    hull,
    iou,
    lesser,
)
from anchorbox.kernels.cpu.jit import helper, kernel

_BOXES_PER_BIN = 8
_BIN_SHAPE = 4  # Columns to rows. A sweep pays for every row of bins that it starts, and not for columns.


@kernel
def rank_keys(scores: Floats, index_bits: int) -> Ints:
    """Integers that sort by falling score, then by rising index, which is kept in their low bits."""
    keys = np.empty(len(scores), np.int64)
    for index in range(len(scores)):
        bits = np.float64(0.0 - scores[index]).view(np.int64)
        keys[index] = ((bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)) >> index_bits << index_bits) | index
    return keys


@kernel
def keys_to_order(keys: Ints, index_bits: int, scores: Floats) -> bool:
    """Turn sorted keys into indices, in place. False if a score is not finite, or lost a deciding bit."""
    fine, previous = True, np.inf
    for rank in range(len(keys)):
        keys[rank] &= (1 << index_bits) - 1
        score = scores[np.uint64(keys[rank])]
        fine &= (score <= previous) & (abs(score) < np.inf)
        previous = score
    return fine


@helper
def _bin_of(position: float, start: float, density: float, bins: int) -> int:
    return int(lesser(greater((position - start) * density, 0.0), bins - 1.0))


@helper
def _sweep(
    box: Box,
    group: Any,
    rank: Any,
    threshold: Scalar,
    columns: Floats,
    groups: Ints,
    owner: Ints,
    start: int,
    stop: int,
) -> None:
    for slot in range(np.uint64(start), np.uint64(stop)):
        hit = (iou(box, box_in_columns(columns, slot)) > threshold) & (groups[slot] == group)
        owner[slot] = lesser(owner[slot], rank) if hit else owner[slot]


@kernel
def greedy_nms(
    boxes: Floats, order: Ints, labels: Ints, iou_threshold: float, diou_power: float, limit: int
) -> tuple[Ints, Ints]:
    """Walk the boxes in `order` and keep up to `limit`. Empty `labels` mean one class; a power of 0 means plain IoU.

    Gives the kept rows, and for every row the place among them of the box that it was merged into (N for none).
    """
    total = len(boxes)
    threshold = boxes.dtype.type(iou_threshold)
    if threshold > iou_threshold:  # torchvision compares with the unrounded threshold.
        threshold = np.nextafter(threshold, boxes.dtype.type(0))

    extent, widest, tallest = box_at(boxes, 0), 0.0, 0.0
    for row in range(total):
        box = box_at(boxes, row)
        extent, widest, tallest = hull(extent, box), greater(widest, box[2] - box[0]), greater(tallest, box[3] - box[1])
    lowest = highest = labels[0] if len(labels) else 0
    for label in labels:
        lowest, highest = lesser(lowest, label), greater(highest, label)
    layers = int(min(float(highest) - float(lowest), total / _BOXES_PER_BIN)) + 1
    rows = int(math.sqrt(total / (layers * _BOXES_PER_BIN * _BIN_SHAPE))) + 1
    across = rows * _BIN_SHAPE
    left, top = np.float64(extent[0]), np.float64(extent[1])
    density_x, density_y = across / greater(extent[2] - left, 1e-30), rows / greater(extent[3] - top, 1e-30)

    # A counting sort. Afterwards bin b holds the slots from starts[b] to starts[b + 1].
    starts = np.zeros(layers * rows * across + 2, np.int32)
    slots = np.empty(total, np.int32)
    for row in range(total):
        x, y = center(box_at(boxes, row))
        layer = labels[row] % layers if layers > 1 else 0
        slots[row] = (layer * rows + _bin_of(y, top, density_y, rows)) * across + _bin_of(x, left, density_x, across)
    for row in range(total):
        starts[np.uint64(slots[row] + 2)] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    columns, groups = np.empty((4, total), boxes.dtype), np.empty(total, np.int64)
    for row in range(total):
        cursor = np.uint64(slots[row] + 1)
        slot = np.uint64(starts[cursor])
        starts[cursor] += 1
        slots[row], groups[slot] = slot, labels[row] if len(labels) else 0
        columns[0, slot], columns[1, slot], columns[2, slot], columns[3, slot] = box_at(boxes, row)

    # For IoU > t, two centres lie within (1 - t) * max(1, 1 / 2t) of either box's side. The rest covers rounding.
    spread = (1 - iou_threshold) * max(1.0, 0.5 / max(iou_threshold, 1e-30)) * 1.001 + 1e-5
    slack = 1e-6 * max(abs(left), abs(top), abs(extent[2]), abs(extent[3]))
    owner, kept, count = np.full(total, total, np.int32), np.empty(total, np.int64), 0
    for row in order:
        slot = np.uint64(slots[np.uint64(row)])
        if owner[slot] < total:
            continue
        box, group, rank = box_at(boxes, row), groups[slot], np.int32(count)
        owner[slot], kept[count] = rank, row
        (x, y), width, height = center(box), box[2] - box[0], box[3] - box[1]
        reach_x = lesser(width * spread, (width + widest) / 2) + slack
        reach_y = lesser(height * spread, (height + tallest) / 2) + slack
        first, last = _bin_of(x - reach_x, left, density_x, across), _bin_of(x + reach_x, left, density_x, across)
        layer = group % layers if layers > 1 else 0
        for band in range(_bin_of(y - reach_y, top, density_y, rows), _bin_of(y + reach_y, top, density_y, rows) + 1):
            line = (layer * rows + band) * across
            start, stop = starts[line + first], starts[line + last + 1]
            if diou_power == 0:
                _sweep(box, group, rank, threshold, columns, groups, owner, start, stop)
                continue
            for index in range(start, stop):
                other = box_in_columns(columns, index)
                value = iou(box, other)
                if value > threshold and owner[index] == total and groups[index] == group:  # noqa: SIM102
                    if value - center_penalty(box, other) ** diou_power > threshold:
                        owner[index] = rank
        count += 1
        if count == limit:
            break
    for row in range(total):
        slots[row] = owner[np.uint64(slots[row])]
    return kept[:count], slots


@kernel
def soft_nms(
    columns: Floats, scores: Floats, labels: Ints, sigma: float, iou_threshold: float, floor: float, limit: int
) -> tuple[Ints, Floats]:
    """Keep the best box, lower the scores of those that overlap it, and repeat while a score is above `floor`.

    The decay is exp(-IoU² / sigma), or with a sigma of 0, (1 - IoU) wherever IoU > `iou_threshold`.
    """
    total = len(scores)
    current, overlap = scores.copy(), np.empty(total, columns.dtype)
    kept, kept_scores, count = np.empty(total, np.int64), np.empty(total, scores.dtype), 0
    while count < limit:
        best, highest = -1, floor
        for index in range(total):
            if current[index] > highest:
                best, highest = index, current[index]
        if best < 0:
            break
        kept[count], kept_scores[count], current[best] = best, highest, -np.inf
        count += 1
        box = box_in_columns(columns, best)
        for index in range(total):
            overlap[index] = iou(box, box_in_columns(columns, index))
        for index in range(total):
            value = overlap[index]
            if value > 0 and current[index] > floor and (len(labels) == 0 or labels[index] == labels[best]):
                if sigma > 0:
                    current[index] *= math.exp(-value * value / sigma)
                elif value > iou_threshold:
                    current[index] *= 1 - value
    return kept[:count], kept_scores[:count]
