"""Offsets to boxes and landmarks, for every anchor at once."""

import numpy as np

from anchorbox.anchors.codes import AnyCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, is_tensor, leader, like, namespace, require_finite, widened
from anchorbox.boxes.checks import host_boxes
from anchorbox.coding.formulas import Priors, decode_boxes, decode_points, priors_of
from anchorbox.coding.quick import through_kernel
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.cpu.deltas import decode_deltas
from anchorbox.kernels.dispatch import uses_triton

_FEW = 2000


def usable_anchors(anchors: AnchorGrid | Array) -> AnchorGrid | Array:
    """A grid as it is, or checked NumPy anchors."""
    if isinstance(anchors, AnchorGrid):
        return anchors
    xyxy = host_boxes(anchors, "anchors")
    if (empty := np.flatnonzero((xyxy[:, 2] == xyxy[:, 0]) | (xyxy[:, 3] == xyxy[:, 1]))).size:
        raise AnchorboxError(f"anchors[{empty[0]}] = {xyxy[empty[0]].tolist()} has no area to measure offsets by.")
    return xyxy


def _sound_on_gpu(anchors: Array) -> bool:
    """Then they need no trip to the host to be checked."""
    if not uses_triton(anchors) or anchors.shape[1:] != (4,):
        return False
    return bool((anchors[:, 2:] - anchors[:, :2]).log().sum(dtype=namespace(anchors).float32).isfinite())


def _prepare(anchors: AnchorGrid | Array, offsets: Array, code: AnyCode | None) -> tuple[Priors, Array]:
    source = widened(anchors).detach() if _sound_on_gpu(anchors) else usable_anchors(anchors)
    offsets = like(widened(offsets, "offsets"), leader(offsets, anchors))
    if offsets.shape[-2:-1] != (len(source),):
        raise AnchorboxError(
            f"offsets has shape {tuple(offsets.shape)}, but there are {len(source):,} anchors. "
            f"Pass (..., {len(source)}, fields), from a network run at the grid's size."
        )
    require_finite(offsets, "offsets")
    return priors_of(source, None, code, offsets), offsets


def decode(
    anchors: AnchorGrid | Array, offsets: Array, *, code: AnyCode | None = None, activated: bool = False
) -> Array:
    """Apply (..., A, 4) offsets to the anchors, giving xyxy boxes of the same shape, unclipped. Differentiable.

    Args:
        anchors: A grid, or a plain (A, 4) xyxy array.
        code: Defaults to the grid's own, and for a plain array to `DeltaCode()`.
        activated: For a YOLO code, the offsets have been through its sigmoids already.

    Example:
        >>> decode([[0, 0, 10, 10]], [[0.5, 0, 0, 0]]).tolist()
        [[5.0, 0.0, 15.0, 10.0]]
    """
    if (boxes := through_kernel(decode_deltas, anchors, offsets, code)) is not None:
        return boxes
    priors, offsets = _prepare(anchors, offsets, code)
    if offsets.shape[-1] != 4:
        raise AnchorboxError(f"offsets must have 4 fields, got shape {tuple(offsets.shape)}. Pass offsets[..., :4].")
    if len(priors.xyxy) > _FEW and (not is_tensor(offsets) or offsets.is_cpu):
        priors, offsets = priors._replace(xyxy=_by_column(priors.xyxy)), _by_column(offsets)
        return _packed(decode_boxes(priors, offsets, activated=activated))
    return decode_boxes(priors, offsets, activated=activated)


def _by_column(rows: Array) -> Array:
    """The same values with each field in one run of memory, where a CPU can vectorise over them."""
    return _packed(rows.mT).mT


def _packed(array: Array) -> Array:
    return array.contiguous() if is_tensor(array) else np.ascontiguousarray(array)


def decode_landmarks(anchors: AnchorGrid | Array, offsets: Array, *, code: AnyCode | None = None) -> Array:
    """(..., A, 2K) offsets to (..., A, K, 2) x, y points. Landmarks are coded like centres."""
    priors, offsets = _prepare(anchors, offsets, code)
    if offsets.shape[-1] % 2:
        raise AnchorboxError(f"Landmarks come in x, y pairs, but offsets has shape {tuple(offsets.shape)}.")
    return decode_points(priors, offsets)
