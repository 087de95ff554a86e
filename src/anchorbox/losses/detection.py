"""`detection_loss`: assignment, sampling and the class, box and objectness terms of a whole batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import BalancedSampling, HardNegatives, Head, Loss
from anchorbox.anchors.mismatch import count_mismatch
from anchorbox.anchors.rules import AnyRule
from anchorbox.arrays import (
    Array,
    Ints,
    detached,
    host_labels,
    leader,
    like,
    log_sum_exp,
    namespace,
    require_finite,
    widened,
)
from anchorbox.assignment.assign import assign, resolve_rule
from anchorbox.assignment.inputs import is_batch, per_image_boxes, require_one_each
from anchorbox.assignment.result import Assignment
from anchorbox.assignment.sampling import mine_hard_negatives, sample_balanced
from anchorbox.assignment.targets import paired_rows
from anchorbox.boxes.overlap import paired_overlap
from anchorbox.coding.formulas import decode_boxes, encode_boxes, priors_of
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.codes import IGNORED
from anchorbox.losses import formulas
from anchorbox.losses.ranks import mean_over_ranks
from anchorbox.losses.terms import require_classes


@dataclass(frozen=True)
class _Positives:
    """The positive pairs of a batch, as arrays of the network's kind."""

    image: Array
    anchor: Array
    label: Array
    weight: Array  # The normalisation of each pair's image.
    quality: Array  # The IoU of each pair's predicted box, without a gradient; None if no term needs it.


def detection_loss(
    grid: AnchorGrid,
    class_logits: Array,
    offsets: Array,
    boxes: Any,
    labels: Any,
    *,
    objectness: Array = None,
    assignment: Assignment | None = None,
    rule: AnyRule | None = None,
    ignore: Any = None,
    image_sizes: Any = None,
    seed: Any = None,
    across_ranks: bool = False,
    **settings: Any,
) -> dict[str, Array]:
    """The training loss of a dense head. With `torchvision-retinanet` it equals torchvision's RetinaNet.

    Args:
        class_logits: (B, A, C), with a background column if the spec's head has one. None, with `objectness`, for
            a proposal network.
        offsets: (B, A, 4).
        boxes: For each image, (G, 4) xyxy. G may be 0: the image then trains as background.
        labels: For each image, (G,) classes from 0.
        objectness: (B, A) logits. It then tells objects from background, and only positives learn a class.
        assignment: A ready one. Otherwise `rule`, `ignore` and `image_sizes` go to `assign`.
        seed: For balanced sampling; see `sample_balanced`.
        across_ranks: Under DistributedDataParallel, normalise by the counts of all ranks, so that the averaged
            gradient is that of one large batch. Every rank must then make this call.
        **settings: Any field of the spec's `Loss` or rule, such as `box_loss="giou"` or `positive=0.6`.

    Returns:
        The weighted scalars "class", "box" and "objectness", for the outputs that were given. Sum them to train.
    """
    if not isinstance(grid, AnchorGrid):
        raise AnchorboxError(f"grid must come from spec.grid(width=..., height=...), got {type(grid).__name__}.")
    if class_logits is None and objectness is None:
        raise AnchorboxError("Pass class_logits, objectness or both.")
    for_rule = {name: settings.pop(name) for name in list(settings) if hasattr(rule or grid.spec.rule, name)}
    loss, head = grid.spec.loss.replace(**settings), grid.spec.head
    outputs = _checked_outputs(grid, class_logits=class_logits, offsets=offsets, objectness=objectness)
    class_logits, offsets, objectness = outputs.get("class_logits"), outputs["offsets"], outputs.get("objectness")

    if not is_batch(boxes):
        raise AnchorboxError("boxes must be a list with one (G, 4) array for each image. For one image, pass [boxes].")
    images = per_image_boxes(boxes, "boxes")[0]
    require_one_each(len(images), len(offsets), "boxes")
    if assignment is None:
        rule = resolve_rule(grid, rule).replace(**for_rule)
        assignment = assign(grid, images, rule, ignore=ignore, image_sizes=image_sizes)
        if isinstance(loss.sampling, BalancedSampling):  # As the network's kind, it follows torch's seed.
            assignment = Assignment(like(assignment.box_index, offsets), assignment.host_pairs)
    counts = list(map(len, images))
    paired_rows(assignment, counts, len(grid))

    # Every anchor is first scored as background, which needs no targets. Positives then correct their own entries.
    if objectness is None:
        as_background = _class_loss_as_background(class_logits, head, loss)
    else:
        as_background = formulas.against_zero(objectness, 0)
    match loss.sampling:
        case BalancedSampling(count=count, positive_fraction=fraction):
            assignment = sample_balanced(assignment, count=count, positive_fraction=fraction, seed=seed)
        case HardNegatives(ratio=ratio):
            assignment = mine_hard_negatives(assignment, as_background, ratio=ratio)

    pairs, rows = assignment.host_pairs, paired_rows(assignment, counts, len(grid))
    counted = assignment.host_index != IGNORED
    weights = _image_weights(loss, pairs.image, counted, across_ranks)
    background_total = ((as_background * like(counted, offsets)).sum(axis=1) * like(weights, offsets)).sum()

    image, anchor, weight = (like(each, offsets) for each in (pairs.image, pairs.anchor, weights[pairs.image]))
    targets = like(np.concatenate(images)[rows].astype(np.float32), offsets)
    needs_quality = loss.class_loss == "quality-focal" or (objectness is not None and loss.objectness_target == "iou")
    box_losses, quality = _box_losses(grid, pairs.anchor, widened(offsets[image, anchor]), targets, loss, needs_quality)
    classes = (
        np.zeros(len(rows), np.int64) if class_logits is None else _columns(labels, counts, class_logits, head)[rows]
    )
    positives = _Positives(image, anchor, like(classes, offsets), weight, quality)

    terms = {}
    if objectness is None:
        once = _first_of_each(pairs.image, pairs.anchor, classes * (not head.is_softmax(class_logits.shape[2])))
        changes = _class_corrections(class_logits, positives, head, loss) * like(once, offsets)
        terms["class"] = loss.class_weight * (background_total + (changes * weight).sum())
    elif class_logits is not None:
        terms["class"] = loss.class_weight * (_class_losses_of(positives, class_logits, head, loss) * weight).sum()
    terms["box"] = loss.box_weight * (box_losses * weight).sum()
    if objectness is not None:
        # Cross-entropy against t is that against 0, less logit * t.
        target = (quality if loss.objectness_target == "iou" else 1) * like(_first_of_each(*pairs[:2]), offsets)
        terms["objectness"] = loss.objectness_weight * (
            background_total - (objectness[image, anchor] * target * weight).sum()
        )

    if not namespace(offsets).isfinite(sum(terms.values())):
        for name, output in outputs.items():
            require_finite(output, name)
    return terms


def _checked_outputs(grid: AnchorGrid, **given: Array) -> dict[str, Array]:
    template, outputs = leader(*given.values()), {}
    for name, output in given.items():
        if output is None and name != "offsets":
            continue
        # Offsets are widened later, for the positives alone.
        output = like(output if name == "offsets" else widened(output, name), template)
        if name == "objectness" and output.shape[2:] == (1,):
            output = output[..., 0]
        wanted = {"class_logits": "(B, A, C)", "offsets": "(B, A, 4)", "objectness": "(B, A)"}[name]
        if output.ndim != wanted.count(",") + 1 or (name == "offsets" and output.shape[2] != 4):
            raise AnchorboxError(f"{name} must have shape {wanted}, got {tuple(output.shape)}.")
        if output.shape[1] != len(grid):
            raise count_mismatch(grid, name, [output.shape[1]])
        outputs[name] = output
    for name, output in outputs.items():
        require_one_each(len(output), len(outputs["offsets"]), name)
    return outputs


def _columns(labels: Any, counts: list[int], class_logits: Array, head: Head) -> Ints:
    """The logit column of every box in the batch."""
    require_one_each(0 if labels is None else len(labels), len(counts), "labels")
    first, stop = head.class_columns(class_logits.shape[2])
    return first + np.concatenate(
        [
            require_classes(host_labels(each, count, f"labels[{image}]"), stop - first, f"labels[{image}]")
            for image, (each, count) in enumerate(zip(labels, counts, strict=True))
        ]
    )


def _image_weights(loss: Loss, image_of_pair: Ints, counted: Array, across_ranks: bool) -> Array:
    images = len(counted)
    total = np.array(
        images if loss.normalize == "image" else len(image_of_pair) if loss.normalize == "batch" else counted.sum()
    )
    total = mean_over_ranks(total, least=1) if across_ranks else total.clip(1)
    divisors = total * (
        np.bincount(image_of_pair, minlength=images).clip(1) if loss.normalize == "image" else np.ones(images)
    )
    return (1 / divisors).astype(np.float32)


def _first_of_each(*columns: Ints) -> Array:
    """1 for the first pair with each combination of values, and 0 for repeats: a logit has only one target."""
    keys = np.ravel_multi_index(columns, [int(column.max(initial=0)) + 1 for column in columns])
    first = np.zeros(len(keys), np.float32)
    first[np.unique(keys, return_index=True)[1]] = 1
    return first


def _box_losses(
    grid: AnchorGrid, anchors: Ints, offsets: Array, targets: Array, loss: Loss, needs_quality: bool
) -> tuple[Array, Array]:
    """Each pair's box loss and, if asked, the IoU of its predicted box."""
    priors = priors_of(grid, anchors, None, offsets)
    if loss.box_loss == "l1" or loss.box_loss == "smooth-l1":
        beta = loss.smooth_l1_beta if loss.box_loss == "smooth-l1" else 0
        losses = formulas.smooth_l1(offsets, encode_boxes(priors, targets), beta).sum(axis=-1)
        predicted = decode_boxes(priors, detached(offsets)) if needs_quality else None
    else:
        predicted = decode_boxes(priors, offsets)
        losses = 1 - paired_overlap(predicted, targets, loss.box_loss)
    return losses, paired_overlap(detached(predicted), targets) if needs_quality else None


def _sigmoid_losses(logits: Array, targets: Array, loss: Loss) -> Array:
    match loss.class_loss:
        case "focal":
            return formulas.focal(logits, targets, loss.focal_alpha, loss.focal_gamma)
        case "quality-focal":
            return formulas.quality_focal(logits, targets, loss.focal_gamma)
        case "cross-entropy":
            return formulas.binary_cross_entropy(logits, targets)


def _is_softmax(logits: Array, head: Head, loss: Loss) -> bool:
    if (softmax := head.is_softmax(logits.shape[-1])) and loss.class_loss != "cross-entropy":
        raise AnchorboxError(f'class_loss="{loss.class_loss}" needs a sigmoid head. Use "cross-entropy" with softmax.')
    return softmax


def _background_column(head: Head) -> int:
    if head.background is None:
        raise AnchorboxError("A softmax head with no background column needs objectness. Pass objectness=.")
    return 0 if head.background == "first" else -1


def _class_loss_as_background(logits: Array, head: Head, loss: Loss) -> Array:
    """(B, A): each anchor's class loss, were it background. A sigmoid head's background column is not trained."""
    if _is_softmax(logits, head, loss):
        return log_sum_exp(logits) - logits[..., _background_column(head)]
    if head.background is not None:
        logits = logits[..., slice(*head.class_columns(logits.shape[2]))]
    share = 1 - loss.focal_alpha if loss.class_loss == "focal" and loss.focal_alpha is not None else 1
    gamma = 0 if loss.class_loss == "cross-entropy" else loss.focal_gamma
    return share * formulas.against_zero(logits, gamma).sum(axis=-1)


def _class_corrections(logits: Array, positives: _Positives, head: Head, loss: Loss) -> Array:
    """For each pair, its true class loss less what it was charged as background."""
    own = logits[positives.image, positives.anchor, positives.label]
    if _is_softmax(logits, head, loss):
        return logits[positives.image, positives.anchor, _background_column(head)] - own
    target = positives.quality if loss.class_loss == "quality-focal" else 1
    return _sigmoid_losses(own, target, loss) - _sigmoid_losses(own, 0, loss)


def _class_losses_of(positives: _Positives, logits: Array, head: Head, loss: Loss) -> Array:
    """Each pair's class loss over all columns, for heads where background learns no class."""
    xp, rows = namespace(logits), logits[positives.image, positives.anchor]
    one_hot = (xp.arange(rows.shape[1], device=rows.device) == positives.label[:, None]) * xp.ones_like(rows)
    if _is_softmax(logits, head, loss):
        return log_sum_exp(rows) - (rows * one_hot).sum(axis=-1)
    targets = one_hot * positives.quality[:, None] if loss.class_loss == "quality-focal" else one_hot
    return _sigmoid_losses(rows, targets, loss).sum(axis=-1)
