"""ATSS assignment of one image. The nearest anchors are found in rings of cells around each box's centre."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.kernels.codes import BACKGROUND
from anchorbox.kernels.cpu.iou import Box, box_at, center, iou
from anchorbox.kernels.cpu.jit import helper, kernel
from anchorbox.kernels.cpu.search import Plane, anchor_in, is_excluded, nearest_cell

_INSIDE_BY = np.float32(0.01)
_FAR = np.float32(1e8)  # As in MMDetection, an excluded anchor is a candidate only when its level has no others.


@helper
def _gather_nearest(
    xyxy: Floats, plane: Plane, excluded: Bools, box: Box, nearest: Ints, distances: Floats, count: int
) -> int:
    """Merge one plane's anchors into the `count` nearest so far, sorted by distance and then by index."""
    x, y = center(box)
    middle_row, middle_column = nearest_cell(plane, np.float64(x), np.float64(y))
    for ring in range(max(plane.rows, plane.columns)):
        if count == len(nearest) and (ring - 0.5) * min(plane.stride_x, plane.stride_y) > distances[-1] + plane.slack:
            break
        for row in range(max(middle_row - ring, 0), min(middle_row + ring + 1, plane.rows)):
            step = 1 if abs(row - middle_row) == ring else 2 * ring
            for column in range(middle_column - ring, middle_column + ring + 1, step):
                if not 0 <= column < plane.columns:
                    continue
                anchor = anchor_in(plane, row, column)
                anchor_x, anchor_y = center(box_at(xyxy, anchor))
                dx, dy = anchor_x - x, anchor_y - y
                distance = _FAR if is_excluded(excluded, anchor) else np.sqrt(dx * dx + dy * dy)
                place = count
                while place > 0 and (
                    distance < distances[place - 1]
                    or (distance == distances[place - 1] and anchor < nearest[place - 1])
                ):
                    if place < len(nearest):
                        nearest[place], distances[place] = nearest[place - 1], distances[place - 1]
                    place -= 1
                if place < len(nearest):
                    nearest[place], distances[place] = anchor, distance
                    count = min(count + 1, len(nearest))
    return count


@kernel
def assign_atss(
    xyxy: Floats, planes: NDArray[Any], excluded: Bools, boxes: Floats, top_k: int, box_index: Ints
) -> None:
    """Fill the (A,) `box_index`. Excluded anchors are left as background, for the caller to mark."""
    box_index.fill(BACKGROUND)
    room = top_k * (planes[-1].level + 1)
    candidates, overlaps = np.empty(room, np.int64), np.empty(room, np.float32)
    distances, anchor_iou = np.empty(top_k, np.float32), np.empty(len(xyxy), np.float32)
    for row in range(len(boxes)):
        box, total, count = box_at(boxes, row), 0, 0
        for index in range(len(planes)):
            nearest = candidates[total : total + top_k]
            count = _gather_nearest(xyxy, planes[index], excluded, box, nearest, distances, count)
            if index + 1 == len(planes) or planes[index + 1].level != planes[index].level:
                total, count = total + count, 0

        mean = spread = 0.0
        for index in range(total):
            overlaps[index] = iou(box, box_at(xyxy, candidates[index]))
            mean += overlaps[index]
        mean /= total
        for index in range(total):
            spread += (overlaps[index] - mean) ** 2
        threshold = np.float32(mean) + np.float32(math.sqrt(spread / max(total - 1, 1)))

        for index in range(total):
            anchor, value = candidates[index], overlaps[index]
            x, y = center(box_at(xyxy, anchor))
            inside = min(x - box[0], y - box[1], box[2] - x, box[3] - y) > _INSIDE_BY
            free = box_index[anchor] == BACKGROUND or value > anchor_iou[anchor]
            if value >= threshold and inside and free and not is_excluded(excluded, anchor):
                box_index[anchor], anchor_iou[anchor] = row, value
