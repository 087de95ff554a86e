"""Box overlap: the scalar formula that every kernel shares, and the pairwise table."""

from typing import Any

import numpy as np

from anchorbox.arrays import Floats
from anchorbox.kernels.codes import CIOU, DIOU, GIOU
from anchorbox.kernels.cpu.jit import helper, kernel

type Scalar = Any  # float32 or float64, following the arrays.
type Box = tuple[Scalar, Scalar, Scalar, Scalar]

# float32 constants leave float32 arithmetic as it is; Python's floats would widen it.
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE, _ASPECT = np.float32(1), np.float32(4 / np.pi**2)
_TINY = np.finfo(np.float32).tiny


@helper
def lesser(a: Scalar, b: Scalar) -> Scalar:
    """`min` without its care for NaN, so that it is one instruction."""
    return a if a < b else b  # noqa: FURB136


@helper
def greater(a: Scalar, b: Scalar) -> Scalar:
    return a if a > b else b  # noqa: FURB136


@helper
def box_at(boxes: Floats, row: Any) -> Box:
    row = np.uint64(row)  # Unsigned, so no code is emitted for negative indices.
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@helper
def box_in_columns(columns: Floats, index: Any) -> Box:
    """From a (4, N) store, which lets a loop over `index` vectorise."""
    index = np.uint64(index)
    return columns[0, index], columns[1, index], columns[2, index], columns[3, index]


@helper
def area(box: Box) -> Scalar:
    return (box[2] - box[0]) * (box[3] - box[1])


@helper
def center(box: Box) -> tuple[Scalar, Scalar]:
    return (box[0] + box[2]) * HALF, (box[1] + box[3]) * HALF


@helper
def hull(a: Box, b: Box) -> Box:
    return lesser(a[0], b[0]), lesser(a[1], b[1]), greater(a[2], b[2]), greater(a[3], b[3])


@helper
def intersection(a: Box, b: Box) -> Scalar:
    width = lesser(a[2], b[2]) - greater(a[0], b[0])
    height = lesser(a[3], b[3]) - greater(a[1], b[1])
    return greater(width, ZERO) * greater(height, ZERO)


@helper
def iou(a: Box, b: Box) -> Scalar:
    """In torchvision's order of operations, so equal to its result bit for bit. Two empty boxes give 0."""
    shared = intersection(a, b)
    return shared / greater(area(a) + area(b) - shared, _TINY)


@helper
def center_penalty(a: Box, b: Box) -> Scalar:
    """(distance between the centres / diagonal of the box around both)²."""
    (ax, ay), (bx, by), around = center(a), center(b), hull(a, b)
    width, height = around[2] - around[0], around[3] - around[1]
    return ((ax - bx) * (ax - bx) + (ay - by) * (ay - by)) / greater(width * width + height * height, _TINY)


@helper
def _angle(box: Box) -> Scalar:
    return np.arctan2(box[2] - box[0], greater(box[3] - box[1], _TINY))


@kernel
def pairwise_overlap(boxes: Floats, columns: Floats, kind: int, out: Floats) -> None:
    """Fill the (N, M) `out` from (N, 4) `boxes` and (4, M) `columns`. Separate loops let each vectorise."""
    angles = np.empty(columns.shape[1] if kind == CIOU else 0, out.dtype)
    for column in range(len(angles)):
        angles[column] = _angle(box_in_columns(columns, column))
    for row in range(len(boxes)):
        box = box_at(boxes, row)
        for column in range(columns.shape[1]):
            out[row, column] = iou(box, box_in_columns(columns, column))
        if kind == GIOU:
            for column in range(columns.shape[1]):
                other = box_in_columns(columns, column)
                around, union = area(hull(box, other)), area(box) + area(other) - intersection(box, other)
                out[row, column] -= (around - union) / greater(around, _TINY)
        if kind == CIOU:
            angle = _angle(box)
            for column in range(columns.shape[1]):
                aspect = _ASPECT * (angle - angles[column]) * (angle - angles[column])
                out[row, column] -= aspect * aspect / greater(ONE - out[row, column] + aspect, _TINY)
        if kind in (DIOU, CIOU):
            for column in range(columns.shape[1]):
                out[row, column] -= center_penalty(box, box_in_columns(columns, column))


@kernel
def all_well_formed(boxes: Floats) -> bool:
    """Whether every box is finite, with x1 <= x2 and y1 <= y2."""
    fine = True
    for row in range(len(boxes)):
        x1, y1, x2, y2 = box_at(boxes, row)
        fine &= (x1 <= x2) & (y1 <= y2) & ((x2 - x1) + (y2 - y1) < np.inf)
    return fine
