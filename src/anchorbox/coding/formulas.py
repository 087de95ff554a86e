"""The maths of each offset code, for NumPy and torch alike. Nothing here checks its input."""

from typing import NamedTuple

import numpy as np

from anchorbox.anchors.codes import MAX_LOG_SIZE, AnyCode, CornerCode, DeltaCode, LinearCode, YoloCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, constant, is_tensor, like, namespace, sigmoid, widened
from anchorbox.boxes.formats import center_and_size, corners, join, swap_axes
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.dispatch import resident, uses_triton

_EDGE = 1e-6  # A sigmoid never reaches 0 or 1, so targets stop this short of them.


class Priors(NamedTuple):
    """Some anchors, with what their code needs to know about them."""

    code: AnyCode
    xyxy: Array
    reach: Array = None  # YOLO: how far a centre can move from one extreme to the other, in pixels.
    weights: tuple[float, ...] = ()


def priors_of(anchors: AnchorGrid | Array, index: Array, code: AnyCode | None, template: Array) -> Priors:
    """The anchors at `index` (None for all), as the same kind of array as `template`."""
    if not isinstance(anchors, AnchorGrid):
        code = code or DeltaCode()
        if isinstance(code, YoloCode) or code.weights is None:
            raise AnchorboxError(f"{code!r} needs strides or the input's size. Pass spec.grid(...), not an array.")
        chosen = anchors if index is None else anchors[like(index, anchors)]
        return Priors(code, like(widened(chosen), template), weights=code.weights)

    code = code or anchors.spec.code
    if is_tensor(index) or (index is None and uses_triton(template)):
        rows = slice(None) if index is None else index
        xyxy = resident(anchors, ("xyxy", False), template, lambda: anchors.xyxy)[rows]
        if not isinstance(code, YoloCode):
            return Priors(code, xyxy, weights=code.weights or (anchors.width, anchors.height) * 2)
        return Priors(
            code, xyxy, resident(anchors, code, template, lambda: priors_of(anchors, None, code, None).reach)[rows]
        )
    xyxy = like(anchors.xyxy if index is None else anchors.xyxy.take(index, axis=0), template)
    if not isinstance(code, YoloCode):
        return Priors(code, xyxy, weights=code.weights or (anchors.width, anchors.height) * 2)
    anchors.spec.layout.require_per_level(len(anchors.levels), scale_xy=code.scale_xy)
    reach = (np.array([level.stride for level in anchors.levels]).T * code.scale_xy).T.astype(np.float32)
    levels = anchors.level_of(np.arange(len(anchors)) if index is None else index)
    return Priors(code, xyxy, like(reach.take(levels, axis=0), template))


def encode_boxes(priors: Priors, boxes: Array, *, activated: bool = False) -> Array:
    xp, code = namespace(boxes), priors.code
    (anchor_center, anchor_size), (center, size) = center_and_size(priors.xyxy), center_and_size(boxes)
    match code:
        case DeltaCode():
            offsets = join((center - anchor_center) / anchor_size, xp.log(size / anchor_size))
            offsets = (offsets - constant(code.means, boxes)) * constant(priors.weights, boxes)
        case CornerCode():
            offsets = (boxes - priors.xyxy) / join(anchor_size, anchor_size) * constant(priors.weights, boxes)
        case LinearCode():
            offsets = join((center - anchor_center) / anchor_size, size / anchor_size) * constant(priors.weights, boxes)
        case YoloCode():
            undo = (lambda value: value) if activated else _logit
            growth = size / anchor_size
            sides = xp.log(growth) if code.size == "exp" else undo(xp.sqrt(growth) / 2)
            offsets = join(undo((center - anchor_center) / priors.reach + 0.5), sides)
    return swap_axes(offsets) if code.y_first else offsets


def decode_boxes(priors: Priors, offsets: Array, *, activated: bool = False) -> Array:
    xp, code = namespace(offsets), priors.code
    anchor_center, anchor_size = center_and_size(priors.xyxy)
    if code.y_first:
        offsets = swap_axes(offsets)
    if isinstance(code, YoloCode):
        squashed = offsets if activated else sigmoid(offsets)
        if code.size == "exp":
            growth = xp.exp(offsets[..., 2:].clip(None, MAX_LOG_SIZE))
        else:
            growth = (2 * squashed[..., 2:]) ** 2
        return corners(anchor_center + (squashed[..., :2] - 0.5) * priors.reach, growth * anchor_size)

    if priors.weights != (1, 1, 1, 1):
        offsets = offsets / constant(priors.weights, offsets)
    if isinstance(code, CornerCode):
        return priors.xyxy + offsets * join(anchor_size, anchor_size)
    if isinstance(code, LinearCode):
        return corners(anchor_center + offsets[..., :2] * anchor_size, offsets[..., 2:] * anchor_size)

    if any(code.means):
        offsets = offsets + constant(code.means, offsets)
    shift = offsets[..., :2] * anchor_size
    if code.max_shift is not None:
        shift = shift.clip(-code.max_shift, code.max_shift)
    return corners(shift + anchor_center, xp.exp(offsets[..., 2:].clip(*code.log_size_range)) * anchor_size)


def encode_points(priors: Priors, points: Array) -> Array:
    """(..., K, 2) points to (..., 2K) offsets."""
    center, unit = _point_frame(priors)
    offsets = (points - center) / unit
    offsets = offsets[..., [1, 0]] if priors.code.y_first else offsets
    return offsets.reshape(*offsets.shape[:-2], 2 * offsets.shape[-2])


def decode_points(priors: Priors, offsets: Array) -> Array:
    """(..., 2K) offsets to (..., K, 2) points."""
    center, unit = _point_frame(priors)
    offsets = offsets.reshape(*offsets.shape[:-1], offsets.shape[-1] // 2, 2)
    return center + (offsets[..., [1, 0]] if priors.code.y_first else offsets) * unit


def _point_frame(priors: Priors) -> tuple[Array, Array]:
    """Landmarks are coded like centres: from the anchor's centre, in units of its sides over the weights."""
    center, size = center_and_size(priors.xyxy[..., None, :])
    return center, size / constant(priors.weights[:2] or (1, 1), size)


def _logit(probability: Array) -> Array:
    probability = probability.clip(_EDGE, 1 - _EDGE)
    return namespace(probability).log(probability / (1 - probability))
