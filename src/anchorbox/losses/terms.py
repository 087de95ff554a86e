"""Each loss on its own. They compute in float32 or wider, whatever the inputs' type."""

from typing import Literal

from anchorbox.arrays import (
    Array,
    host_labels,
    is_tensor,
    leader,
    like,
    log_sum_exp,
    namespace,
    require_finite,
    widened,
)
from anchorbox.boxes.checks import host_boxes
from anchorbox.boxes.formats import as_boxes
from anchorbox.boxes.overlap import OverlapKind, paired_overlap
from anchorbox.errors import AnchorboxError
from anchorbox.losses.formulas import binary_cross_entropy, focal, quality_focal, smooth_l1
from anchorbox.settings import Fraction, NonNegative, checked

type Reduction = Literal["none", "sum", "mean"]


def _operands(predictions: Array, targets: Array) -> tuple[Array, Array]:
    template = leader(predictions, targets)
    predictions, targets = like(widened(predictions), template), like(widened(targets), template)
    if predictions.shape != targets.shape:
        raise AnchorboxError(
            f"The predictions have shape {tuple(predictions.shape)} and the targets {tuple(targets.shape)}. "
            "Give one target for each prediction."
        )
    require_finite(predictions, "predictions")
    require_finite(targets, "targets")
    return predictions, targets


def _binary_operands(logits: Array, targets: Array) -> tuple[Array, Array]:
    logits, targets = _operands(logits, targets)
    if (wrong := (targets < 0) | (targets > 1)).any():
        raise AnchorboxError(f"Targets must be from 0 to 1, got {float(targets[wrong][0])}. Pass one-hot rows.")
    return logits, targets


def _reduce(losses: Array, reduction: Reduction) -> Array:
    if checked(reduction, Reduction, "reduction") == "none":
        return losses
    count = losses.numel() if is_tensor(losses) else losses.size
    return losses.sum() / (max(count, 1) if reduction == "mean" else 1)


def objectness_loss(logits: Array, targets: Array, *, reduction: Reduction = "mean") -> Array:
    """Binary cross-entropy of logits against targets from 0 to 1, of the same shape."""
    return _reduce(binary_cross_entropy(*_binary_operands(logits, targets)), reduction)


def focal_loss(
    logits: Array, targets: Array, *, alpha: float | None = 0.25, gamma: float = 2, reduction: Reduction = "mean"
) -> Array:
    """RetinaNet's sigmoid focal loss, against one-hot targets of the logits' shape. `alpha=None` weighs all alike."""
    alpha, gamma = checked(alpha, Fraction | None, "alpha"), checked(gamma, NonNegative, "gamma")
    return _reduce(focal(*_binary_operands(logits, targets), alpha, gamma), reduction)


def quality_focal_loss(logits: Array, targets: Array, *, gamma: float = 2, reduction: Reduction = "mean") -> Array:
    """Focal loss for soft targets, such as IoUs: cross-entropy times |target - probability|^gamma."""
    return _reduce(quality_focal(*_binary_operands(logits, targets), checked(gamma, NonNegative, "gamma")), reduction)


def cross_entropy_loss(logits: Array, labels: Array, *, reduction: Reduction = "mean") -> Array:
    """Softmax cross-entropy of (N, C) logits against (N,) class indices."""
    logits = widened(logits, "logits")
    if logits.ndim != 2:
        raise AnchorboxError(f"logits must have shape (N, C), got {tuple(logits.shape)}. Flatten the other axes.")
    require_finite(logits, "logits")
    columns = like(require_classes(host_labels(labels, len(logits), "labels"), logits.shape[1], "labels"), logits)
    rows = namespace(logits).arange(len(logits), device=logits.device)
    return _reduce(log_sum_exp(logits) - logits[rows, columns], reduction)


def require_classes(labels: Array, classes: int, name: str) -> Array:
    if (wrong := ((labels < 0) | (labels >= classes)).nonzero()[0]).size:
        raise AnchorboxError(
            f"{name}[{wrong[0]}] = {labels[wrong[0]]}, but the logits have {classes} classes. "
            f"Labels run from 0 to {classes - 1}."
        )
    return labels


def l1_loss(offsets: Array, targets: Array, *, reduction: Reduction = "mean") -> Array:
    """Absolute difference, field by field."""
    return smooth_l1_loss(offsets, targets, beta=0, reduction=reduction)


def smooth_l1_loss(offsets: Array, targets: Array, *, beta: float = 1, reduction: Reduction = "mean") -> Array:
    """Quadratic within `beta` of the target and linear beyond, field by field."""
    return _reduce(smooth_l1(*_operands(offsets, targets), checked(beta, NonNegative, "beta")), reduction)


def iou_loss(boxes: Array, targets: Array, *, kind: OverlapKind = "iou", reduction: Reduction = "mean") -> Array:
    """1 - IoU, GIoU, DIoU or CIoU between (..., 4) xyxy boxes and their targets.

    Example:
        >>> float(iou_loss([[0, 0, 10, 10]], [[0, 0, 10, 5]], kind="giou"))
        0.5
    """
    boxes, targets = _operands(as_boxes(boxes), as_boxes(targets, "targets"))
    host_boxes(boxes.reshape(-1, 4), "boxes")
    host_boxes(targets.reshape(-1, 4), "targets")
    return _reduce(1 - paired_overlap(boxes, targets, checked(kind, OverlapKind, "kind")), reduction)
