"""Checks on boxes that arrive as arrays."""

import numpy as np
from numpy.typing import DTypeLike

from anchorbox.arrays import Array, Floats, host_floats
from anchorbox.boxes.formats import as_boxes
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.cpu.iou import all_well_formed


def host_boxes(boxes: Array, name: str = "boxes", dtype: DTypeLike | None = None) -> Floats:
    """(N, 4) xyxy boxes as a kernel takes them, or an error that names the first bad one."""
    values = host_floats(boxes, name, dtype)
    if values.ndim != 2 or values.shape[1] != 4:
        values = box_rows(values, name)
    if not all_well_formed(values):
        raise AnchorboxError(_complaint(values, name))
    return values


def box_rows(boxes: Array, name: str) -> Array:
    """(N, 4) in float32 or wider, left where they are. Only their shape is checked."""
    if (boxes := as_boxes(boxes, name)).ndim != 2:
        fix = f"For one box, pass [{name}]." if boxes.ndim == 1 else "Pass one image's boxes at a time."
        raise AnchorboxError(f"{name} must have shape (N, 4), got {tuple(boxes.shape)}. {fix}")
    return boxes


def _complaint(boxes: Floats, name: str) -> str:
    with np.errstate(all="ignore"):
        sides = boxes[:, 2:] - boxes[:, :2]
        broken = np.flatnonzero(~np.isfinite(sides.sum(axis=1)))
    if broken.size:
        return f"{name}[{broken[0]}] = {boxes[broken[0]].tolist()} is not finite. Drop that row or repair its source."
    inverted = np.flatnonzero((sides < 0).any(axis=1))
    row = inverted[0]
    return (
        f"{name}[{row}] = {[round(value, 3) for value in boxes[row].tolist()]} has "
        f"{'x2 < x1' if sides[row, 0] < 0 else 'y2 < y1'} ({len(inverted):,} of {len(boxes):,} boxes are inverted). "
        f'Boxes are xyxy; if these are xywh, pass convert({name}, "xywh", "xyxy").'
    )
