"""How well anchors reach objects, for auditing and fitting."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.kernels.cpu.iou import HALF, ZERO, box_at, greater, lesser
from anchorbox.kernels.cpu.jit import kernel
from anchorbox.kernels.cpu.search import Search, best_found, find_overlaps


@kernel
def best_anchors(
    xyxy: Floats, planes: NDArray[Any], runs: Floats, excluded: Bools, boxes: Floats
) -> tuple[Floats, Ints]:
    """Each box's highest IoU, as the assigner computes it, and the lowest anchor that has it (-1 for none)."""
    real = xyxy.dtype.type
    search = Search(xyxy, planes, runs, excluded, np.empty(len(xyxy) + 1, np.int32), np.empty(len(xyxy) + 1, real))
    best, anchors = np.empty(len(boxes), real), np.empty(len(boxes), np.int64)
    for row in range(len(boxes)):
        best[row], anchors[row] = best_found(search, find_overlaps(search, box_at(boxes, row), real(1)))
    return best, anchors


@kernel
def trial_overlaps(sides: Floats, gaps: Floats, credit: Floats, shapes: Floats, levels: Ints, out: Floats) -> None:
    """Try (P, 2) `shapes` on N objects without laying a grid: a shape's best cell is always the nearest one.

    `sides` is (2, N). `gaps` is (L, 2, N), from each object's centre to each level's nearest cell, and `credit` is
    (L, N), what an IoU on that level is worth to it. The rows of `out` become each object's best IoU, its best
    credited IoU, and its best min(side ratio, 1 / side ratio) over both sides, which is what YOLOv5's rule tests.
    """
    out.fill(0)
    for plane in range(len(shapes)):
        width, height, level = shapes[plane, 0], shapes[plane, 1], np.uint64(levels[plane])
        for index in range(sides.shape[1]):
            w, h = sides[0, index], sides[1, index]
            across = lesser(lesser(w, width), (w + width) * HALF - gaps[level, 0, index])
            down = lesser(lesser(h, height), (h + height) * HALF - gaps[level, 1, index])
            shared = greater(across, ZERO) * greater(down, ZERO)
            value = shared / (w * h + width * height - shared)
            out[0, index] = greater(out[0, index], value)
            out[1, index] = greater(out[1, index], value * credit[level, index])
        for index in range(sides.shape[1] if len(out) > 2 else 0):
            w, h = sides[0, index], sides[1, index]
            likeness = lesser(lesser(w, width) / greater(w, width), lesser(h, height) / greater(h, height))
            out[2, index] = greater(out[2, index], likeness)
