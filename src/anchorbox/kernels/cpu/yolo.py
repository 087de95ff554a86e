"""The YOLO rules for one image. They compare shapes alone, and place an object by the cell of its centre.

Both frameworks read labels as float32 fractions of the image, and that rounding decides the cell of a centre on a
boundary, so these kernels take the same steps. Both give a (2, P) array of anchors and box rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Floats, Ints
from anchorbox.kernels.codes import BACKGROUND
from anchorbox.kernels.cpu.iou import HALF, ONE, ZERO, Box, area, box_at, center, iou
from anchorbox.kernels.cpu.jit import helper, kernel
from anchorbox.kernels.cpu.search import Plane, anchor_in, clamp_cell


@helper
def _in_cells(plane: Plane, x: Any, y: Any) -> tuple[Any, Any]:
    columns, rows = np.float32(plane.columns), np.float32(plane.rows)
    return x / np.float32(columns * plane.stride_x) * columns, y / np.float32(rows * plane.stride_y) * rows


@helper
def _add_pair(plane: Plane, x: Any, y: Any, row: int, pairs: Ints, count: int, box_index: Ints) -> int:
    anchor = anchor_in(plane, clamp_cell(y, plane.rows), clamp_cell(x, plane.columns))
    pairs[0, count], pairs[1, count] = anchor, row
    if box_index[anchor] == BACKGROUND:
        box_index[anchor] = row
    return count + 1


@helper
def _shape_iou(box: Box, plane: Plane) -> Any:
    shape = (ZERO, ZERO, np.float32(plane.width), np.float32(plane.height))
    return iou((ZERO, ZERO, box[2] - box[0], box[3] - box[1]), shape)


@kernel
def assign_best_shape(planes: NDArray[Any], boxes: Floats, extra_iou: float, box_index: Ints) -> Ints:
    """Darknet's rule: the shape with the best IoU, on every level that has it, and any other above `extra_iou`."""
    box_index.fill(BACKGROUND)
    pairs, count = np.empty((2, len(boxes) * len(planes)), np.int64), 0
    for row in range(len(boxes)):
        box, best = box_at(boxes, row), planes[0]
        if area(box) <= 0:
            continue
        for plane in planes:
            if _shape_iou(box, plane) > _shape_iou(box, best):
                best = plane
        for plane in planes:
            x, y = _in_cells(plane, *center(box))
            chosen = (plane.width == best.width and plane.height == best.height) or _shape_iou(box, plane) > extra_iou
            if chosen and 0 <= x <= plane.columns and 0 <= y <= plane.rows:
                count = _add_pair(plane, x, y, row, pairs, count, box_index)
    return pairs[:, :count]


@kernel
def assign_shape_ratio(
    planes: NDArray[Any], boxes: Floats, max_ratio: float, neighbours: bool, box_index: Ints
) -> Ints:
    """YOLOv5's rule: every shape within `max_ratio` on both sides, in the centre's cell and the nearer neighbours."""
    box_index.fill(BACKGROUND)
    pairs, count = np.empty((2, 5 * len(boxes) * len(planes)), np.int64), 0
    for row in range(len(boxes)):
        box = box_at(boxes, row)
        for plane in planes:
            width, height = _in_cells(plane, box[2] - box[0], box[3] - box[1])
            wide = width / np.float32(plane.width / plane.stride_x)
            tall = height / np.float32(plane.height / plane.stride_y)
            if max(wide, ONE / wide, tall, ONE / tall) >= np.float32(max_ratio):
                continue
            x, y = _in_cells(plane, *center(box))
            count = _add_pair(plane, x, y, row, pairs, count, box_index)
            if not neighbours:
                continue
            from_right, from_bottom = np.float32(plane.columns) - x, np.float32(plane.rows) - y
            for margin, dx, dy in (
                (x, -HALF, ZERO),
                (y, ZERO, -HALF),
                (from_right, HALF, ZERO),
                (from_bottom, ZERO, HALF),
            ):
                if margin > 1 and margin - np.floor(margin) < HALF:
                    count = _add_pair(plane, x + dx, y + dy, row, pairs, count, box_index)
    return pairs[:, :count]
