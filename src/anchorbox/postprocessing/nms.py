"""Non-maximum suppression: greedy, DIoU, soft and weighted. Ties go to the lowest index, on every device."""

from typing import NamedTuple

import numpy as np

from anchorbox.anchors.heads import NMSMethod, Postprocessing
from anchorbox.arrays import Array, Floats, Ints, host_floats, host_labels, leader, like, require_finite
from anchorbox.boxes.checks import host_boxes
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.cpu.nms import greedy_nms, keys_to_order, rank_keys, soft_nms
from anchorbox.kernels.dispatch import uses_triton
from anchorbox.settings import Count, Fraction, checked

ONE_CLASS = np.zeros(0, np.int64)


class Suppressed(NamedTuple):
    """What is left, best first: rows of the input, with scores and boxes as the method changed them."""

    indices: Array
    scores: Array
    xyxy: Array


class Survivors(NamedTuple):
    rows: Ints
    scores: Floats
    merged_into: Ints | None = None  # For weighted NMS: each input row's place among the survivors.

    def gather(self, values: Floats, weights: Floats) -> Floats:
        """The survivors' rows of `values`; under weighted NMS, the mean of each one's cluster."""
        if self.merged_into is None:
            return values[self.rows]
        members = np.flatnonzero(self.merged_into < len(self.rows))
        cluster, weight = self.merged_into[members], np.maximum(weights[members], 1e-30, dtype=np.float64)
        shares = weight / np.bincount(cluster, weight)[cluster]
        means = np.zeros((len(self.rows), *values.shape[1:]))
        np.add.at(means, cluster, (values[members].T * shares).T)
        return means.astype(values.dtype)


def nms(
    boxes: Array, scores: Array, iou_threshold: float = 0.5, labels: Array = None, *, max_detections: int | None = None
) -> Array:
    """Greedy NMS: keep the best box, drop those with IoU > `iou_threshold` against it, and repeat.

    Args:
        boxes: (N, 4) xyxy.
        scores: (N,).
        labels: (N,) classes. Boxes of different classes then never suppress each other.
        max_detections: Stop once this many are kept.

    Returns:
        The int64 indices of the boxes kept, best first. They are those that torchvision keeps.

    Example:
        >>> nms([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]], [0.8, 0.9, 0.7]).tolist()
        [1, 2]
    """
    threshold = checked(iou_threshold, Fraction, "iou_threshold")
    most = None if max_detections is None else checked(max_detections, Count, "max_detections")
    if uses_triton(boxes):
        from anchorbox.postprocessing.on_gpu import nms_on_gpu

        if (on_gpu := nms_on_gpu(boxes, scores, labels, threshold, most)) is not None:
            return on_gpu
    xyxy, values, classes = _checked(boxes, scores, labels)
    limit = most or len(xyxy)
    kept = greedy_nms(xyxy, _best_first(values), classes, threshold, 0.0, limit)[0] if len(xyxy) else ONE_CLASS.copy()
    return like(kept, leader(boxes, scores))


def suppress(
    boxes: Array,
    scores: Array,
    method: NMSMethod = "greedy",
    *,
    labels: Array = None,
    iou_threshold: float = 0.5,
    sigma: float = 0.5,
    diou_power: float = 1,
    score_threshold: float = 0.001,
    max_detections: int | None = None,
) -> Suppressed:
    """NMS by any method, with the scores and boxes that result.

    Args:
        method: "greedy" is `nms`. "diou" compares IoU - (centre distance² / diagonal²)^`diou_power` instead.
            "soft" multiplies overlapping scores by exp(-IoU² / `sigma`), and "soft-linear" by 1 - IoU where
            IoU > `iou_threshold`; both drop boxes at or below `score_threshold`. "weighted" replaces each kept box
            with the score-weighted mean of those that it suppresses and itself.
    """
    xyxy, values, classes = _checked(boxes, scores, labels)
    settings = Postprocessing(
        nms=method,
        iou_threshold=iou_threshold,
        sigma=sigma,
        diou_power=diou_power,
        score_threshold=score_threshold,
        max_detections=max_detections,
    )
    left, template = survivors(xyxy, values, _best_first(values), classes, settings), leader(boxes, scores)
    return Suppressed(*(like(each, template) for each in (left.rows, left.scores, left.gather(xyxy, values))))


def survivors(xyxy: Floats, scores: Floats, order: Ints, classes: Ints, settings: Postprocessing) -> Survivors:
    """Run the chosen method on checked inputs."""
    if not len(xyxy):
        return Survivors(order, scores)
    limit, threshold = settings.max_detections or len(xyxy), settings.iou_threshold
    if settings.nms in ("soft", "soft-linear"):
        sigma, columns = settings.sigma if settings.nms == "soft" else 0.0, np.ascontiguousarray(xyxy.T)
        return Survivors(*soft_nms(columns, scores, classes, sigma, threshold, settings.score_threshold, limit))
    power = settings.diou_power if settings.nms == "diou" else 0.0
    rows, merged_into = greedy_nms(xyxy, order, classes, threshold, power, limit)
    return Survivors(rows, scores[rows], merged_into if settings.nms == "weighted" else None)


def _checked(boxes: Array, scores: Array, labels: Array) -> tuple[Floats, Floats, Ints]:
    xyxy, values = host_boxes(boxes), host_floats(scores, "scores")
    if values.shape != (len(xyxy),):
        raise AnchorboxError(f"scores must have shape ({len(xyxy)},), one for each box, got {values.shape}.")
    return xyxy, values, ONE_CLASS if labels is None else host_labels(labels, len(xyxy), "labels")


def _best_first(scores: Floats) -> Ints:
    """A stable argsort, falling. NumPy sorts plain integers with SIMD, several times faster than it argsorts."""
    index_bits = len(scores).bit_length()
    keys = rank_keys(scores, index_bits)
    keys.sort()
    if keys_to_order(keys, index_bits, scores):
        return keys
    require_finite(scores, "scores")
    return np.argsort(-scores, kind="stable")
