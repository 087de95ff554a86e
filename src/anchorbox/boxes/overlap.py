"""The IoU family."""

import math
from typing import Literal

import numpy as np

from anchorbox.arrays import Array, detached, is_tensor, leader, like, namespace
from anchorbox.boxes.checks import box_rows, host_boxes
from anchorbox.boxes.formats import as_boxes
from anchorbox.kernels.codes import OVERLAPS
from anchorbox.kernels.cpu.iou import pairwise_overlap
from anchorbox.kernels.cpu.threads import in_parallel, spans
from anchorbox.kernels.dispatch import uses_triton

type OverlapKind = Literal["iou", "giou", "diou", "ciou"]

_EPSILON = 1e-12  # A floor under divisors, not a term in them, so it changes nothing for real boxes.
_BAND = 1 << 21  # Pairs for one thread at a time.


def paired_overlap(a: Array, b: Array, kind: OverlapKind = "iou") -> Array:
    """The overlap of each box in `a` with its partner in `b`. Broadcasts, is differentiable, and checks nothing."""
    xp = namespace(a)
    ax1, ay1, ax2, ay2 = (a[..., side] for side in range(4))
    bx1, by1, bx2, by2 = (b[..., side] for side in range(4))
    a_width, a_height, b_width, b_height = ax2 - ax1, ay2 - ay1, bx2 - bx1, by2 - by1
    across = xp.minimum(ax2, bx2) - xp.maximum(ax1, bx1)
    down = xp.minimum(ay2, by2) - xp.maximum(ay1, by1)
    shared = across.clip(0, None) * down.clip(0, None)
    union = a_width * a_height + b_width * b_height - shared
    plain = shared / union.clip(_EPSILON, None)
    if kind == "iou":
        return plain

    hull_width, hull_height = a_width + b_width - across, a_height + b_height - down
    if kind == "giou":
        hull = hull_width * hull_height
        return plain - (hull - union) / hull.clip(_EPSILON, None)

    distance = ((ax1 + ax2) / 2 - (bx1 + bx2) / 2) ** 2 + ((ay1 + ay2) / 2 - (by1 + by2) / 2) ** 2
    centred = plain - distance / (hull_width**2 + hull_height**2).clip(_EPSILON, None)
    if kind == "diou":
        return centred

    angle = xp.atan2(a_width, a_height.clip(_EPSILON, None)) - xp.atan2(b_width, b_height.clip(_EPSILON, None))
    aspect = 4 / math.pi**2 * angle**2
    return centred - detached(aspect / (1 - plain + aspect).clip(_EPSILON, None)) * aspect


def _table(a: Array, b: Array, kind: OverlapKind) -> Array:
    template = leader(a, b)
    differentiable = any(is_tensor(boxes) and boxes.requires_grad for boxes in (a, b))
    if uses_triton(template) and not differentiable:
        from anchorbox.kernels.gpu.iou import pairwise_overlap as on_gpu

        return on_gpu(like(box_rows(a, "a"), template), like(box_rows(b, "b"), template), OVERLAPS.index(kind))
    rows, others = host_boxes(a, "a"), host_boxes(b, "b")
    if differentiable or (template is not None and not template.is_cpu):
        return paired_overlap(like(as_boxes(a), template)[:, None], like(as_boxes(b), template), kind)

    dtype = np.result_type(rows, others)
    rows, columns = rows.astype(dtype, copy=False), np.ascontiguousarray(others.T, dtype=dtype)
    out, code = np.empty((len(rows), len(others)), dtype), OVERLAPS.index(kind)
    bands = spans(len(rows), max(_BAND // max(len(others), 1), 1))
    in_parallel(lambda band: pairwise_overlap(rows[band], columns, code, out[band]), bands, worthwhile=len(bands) > 1)
    return like(out, template)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union of (N, 4) and (M, 4) xyxy boxes, as (N, M). Boxes with no area give 0.

    Example:
        >>> iou([[0, 0, 10, 10]], [[0, 0, 10, 5], [20, 20, 30, 30]]).tolist()
        [[0.5, 0.0]]
    """
    return _table(a, b, "iou")


def giou(a: Array, b: Array) -> Array:
    """Generalised IoU, (N, M): IoU less the empty share of the box around each pair."""
    return _table(a, b, "giou")


def diou(a: Array, b: Array) -> Array:
    """Distance IoU, (N, M): IoU less (distance between centres / diagonal of the box around the pair)²."""
    return _table(a, b, "diou")


def ciou(a: Array, b: Array) -> Array:
    """Complete IoU, (N, M): DIoU less a penalty for unlike aspect ratios."""
    return _table(a, b, "ciou")
