"""The terms of a batch's loss, from checked inputs.

Bookkeeping (indices, labels, weights) is NumPy unless the outputs are on a GPU. There it is tensors of fixed shapes,
so nothing here waits for the device.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import BalancedSampling, HardNegatives, Head, Loss
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Array, constant, detached, like, log_sum_exp, namespace, widened
from anchorbox.assignment.result import Assignment, Pairs
from anchorbox.assignment.sampling import mine_hard_negatives, sample_balanced
from anchorbox.boxes.overlap import paired_overlap
from anchorbox.coding.formulas import decode_boxes, encode_boxes, priors_of
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.codes import BACKGROUND, IGNORED, ClassLoss
from anchorbox.kernels.dispatch import uses_triton
from anchorbox.losses import formulas, fused
from anchorbox.losses.ranks import mean_over_ranks

_OBJECTNESS = ClassLoss(0, 1)


@dataclass
class Batch:
    """`boxes` is (B, G, 4) and `labels` (B, G), both padded, and on the GPU if the outputs are."""

    anchors: AnchorGrid | Array
    spec: AnchorSpec
    boxes: Array
    labels: Array
    offsets: Array
    class_logits: Array = None
    objectness: Array = None


def batch_loss(
    batch: Batch, assignment: Assignment, loss: Loss, seed: Any = None, across_ranks: bool = False
) -> dict[str, Array]:
    """See `detection_loss`."""
    # One output tells objects from background, and is scored at every anchor.
    if batch.objectness is None:
        dense, labels, form = batch.class_logits, batch.labels, _class_form(batch.class_logits, batch.spec.head, loss)
        learns_quality = loss.class_loss == "quality-focal"
    else:
        dense, labels, form = batch.objectness[..., None], namespace(batch.labels).zeros_like(batch.labels), _OBJECTNESS
        learns_quality = loss.objectness_target == "iou"
    match loss.sampling:
        case BalancedSampling(count=count, positive_fraction=fraction):
            assignment = sample_balanced(assignment, count=count, positive_fraction=fraction, seed=seed)
        case HardNegatives(ratio=ratio):
            xp, shape, where = namespace(labels), dense.shape[:2], labels.device
            nothing = xp.full(shape, BACKGROUND, dtype=xp.int32, device=where)
            kernel = fused.class_kernel(nothing, labels, None, form, xp.ones(shape[:1], device=where))
            assignment = mine_hard_negatives(assignment, kernel(dense, None, None, False), ratio=ratio)

    positives = _Positives(batch, assignment, loss, across_ranks)
    on_gpu = positives.box_term_on_gpu(learns_quality)
    box, quality = on_gpu or (positives.box_term(), positives.dense_quality() if learns_quality else None)
    everywhere = fused.total(fused.class_kernel(positives.index, labels, quality, form, positives.weights), dense)
    if batch.objectness is None:
        terms = {"class": everywhere + positives.other_classes(form) if positives.share_anchors else everywhere}
    else:
        terms = {} if batch.class_logits is None else {"class": positives.class_term()}
    terms["box"] = box
    if batch.objectness is not None:
        terms["objectness"] = everywhere
    weights = {"class": loss.class_weight, "box": loss.box_weight, "objectness": loss.objectness_weight}
    return {name: term if weights[name] == 1 else weights[name] * term for name, term in terms.items()}


def _class_form(logits: Array, head: Head, loss: Loss) -> ClassLoss:
    width = logits.shape[2]
    if _is_softmax(logits, head, loss):
        if head.background is None:
            raise AnchorboxError("A softmax head with no background column needs objectness. Pass objectness=.")
        return ClassLoss(*head.class_columns(width), background=0 if head.background == "first" else width - 1)
    alpha = loss.focal_alpha if loss.class_loss == "focal" else None
    gamma = 0 if loss.class_loss == "cross-entropy" else loss.focal_gamma
    balance = (1, 1) if alpha is None else (alpha, 1 - alpha)
    return ClassLoss(*head.class_columns(width), -1, *map(float, (gamma, *balance)))


def _is_softmax(logits: Array, head: Head, loss: Loss) -> bool:
    if (softmax := head.is_softmax(logits.shape[-1])) and loss.class_loss != "cross-entropy":
        raise AnchorboxError(f'class_loss="{loss.class_loss}" needs a sigmoid head. Use "cross-entropy" with softmax.')
    return softmax


class _Positives:
    """The positive pairs, and the terms that touch only them. Each part is worked out when it is first needed."""

    def __init__(self, batch: Batch, assignment: Assignment, loss: Loss, across_ranks: bool) -> None:
        self._batch, self._assignment, self._loss = batch, assignment, loss
        self._xp, self.share_anchors = namespace(batch.boxes), assignment.listed is not None
        index = like(assignment.box_index, batch.boxes).reshape(batch.offsets.shape[:2])
        self.index = index.int().contiguous() if uses_triton(index) else np.ascontiguousarray(index, np.int32)
        self.weights = self._image_weights(across_ranks)

    def _image_weights(self, across_ranks: bool) -> Array:
        xp, images, where = self._xp, len(self.index), self.index.device
        if self._loss.normalize == "sampled":
            counts = (self.index != IGNORED).sum(1)
        elif xp is np:
            counts = np.bincount(self._pairs.image, minlength=images)
        elif self.share_anchors:
            counts = xp.zeros(images, device=where).index_add_(0, self._pairs.image, self._real.float())
        else:
            counts = (self.index >= 0).sum(1)
        if self._loss.normalize != "image":
            total = mean_over_ranks(counts.sum(), least=1) if across_ranks else counts.sum().clip(1)
            return xp.ones(images, device=where) / total
        return 1 / (counts.clip(1) * (mean_over_ranks(xp.full((), images, device=where)) if across_ranks else images))

    @cached_property
    def _pairs(self) -> Pairs:
        pairs = self._assignment.host_pairs if self._xp is np else self._assignment.padded_pairs()
        return Pairs(*(like(column, self.index) for column in pairs))

    @cached_property
    def _real(self) -> Array:
        return (self._pairs.box >= 0) & (self._pairs.box < self._batch.boxes.shape[1])

    @cached_property
    def _weight(self) -> Array:
        weight = self.weights[self._pairs.image] * self._real
        return like(weight.astype(np.float32) if self._xp is np else weight, self._batch.offsets)

    def _of_boxes(self, table: Array) -> Array:
        return table[self._pairs.image, self._pairs.box * self._real]

    def _of_anchors(self, output: Array) -> Array:
        return widened(output[like(self._pairs.image, output), like(self._pairs.anchor, output)])

    @cached_property
    def _geometry(self) -> tuple[Any, Array, Array]:
        """Each pair's anchor, predicted offsets and object. A padding pair aims at its own anchor."""
        batch = self._batch
        priors = priors_of(batch.anchors, self._pairs.anchor, batch.spec.code, batch.offsets)
        objects = like(self._of_boxes(batch.boxes), batch.offsets)
        if self._xp is not np:
            objects = self._xp.where(self._real[:, None], objects, priors.xyxy)
        return priors, self._of_anchors(batch.offsets), objects

    @cached_property
    def _predicted(self) -> Array:
        return decode_boxes(*self._geometry[:2])

    @cached_property
    def _quality(self) -> Array:
        return paired_overlap(detached(self._predicted), self._geometry[2])

    def dense_quality(self) -> Array:
        """(B, A): at each positive anchor, the IoU of its predicted box with the object that `index` gives it."""
        xp, pairs, values = self._xp, self._pairs, like(self._quality, self.index)
        owns, spare = self._real & (self.index[pairs.image, pairs.anchor] == pairs.box), len(self.index.reshape(-1))
        dense = xp.zeros(spare + 1, dtype=values.dtype, device=values.device)
        dense[xp.where(owns, pairs.image * self.index.shape[1] + pairs.anchor, spare)] = values
        return dense[:-1].reshape(self.index.shape)

    def box_term(self) -> Array:
        (priors, offsets, objects), kind = self._geometry, self._loss.box_loss
        if kind == "l1" or kind == "smooth-l1":
            losses = formulas.smooth_l1(offsets, encode_boxes(priors, objects), self._beta).sum(axis=-1)
        else:
            losses = 1 - paired_overlap(self._predicted, objects, kind)
        return (losses * self._weight).sum()

    @property
    def _beta(self) -> float:
        return self._loss.smooth_l1_beta if self._loss.box_loss == "smooth-l1" else 0

    def box_term_on_gpu(self, with_quality: bool) -> tuple[Array, Array] | None:
        """`box_term` and `dense_quality` in one kernel, with no list of pairs. None if no kernel covers the case."""
        batch, code = self._batch, self._batch.spec.code
        if self._xp is np or self.share_anchors or batch.offsets.itemsize > 4:
            return None
        from anchorbox.assignment.on_gpu import corners_on
        from anchorbox.kernels.gpu.box_loss import KINDS, BoxLoss, box_loss

        if not isinstance(code, DeltaCode) or any(code.means) or code.max_shift or self._loss.box_loss not in KINDS:
            return None
        anchors = corners_on(batch.anchors, batch.boxes)
        settings = constant((*code.weights, *code.log_size_range, self._beta), anchors)
        form = BoxLoss(self._loss.box_loss, code.y_first, settings)
        inputs: tuple[Array, Array, Array, BoxLoss, Array] = anchors, batch.boxes, self.index, form, self.weights
        quality = anchors.new_empty(self.index.shape) if with_quality else None
        return fused.total(lambda offsets, *rest: box_loss(offsets, *inputs, quality, *rest), batch.offsets), quality

    def _rows_and_classes(self) -> tuple[Array, Array]:
        """Each pair's logits, and one-hot rows of its class."""
        logits = self._batch.class_logits
        xp, rows, first = (
            namespace(logits),
            self._of_anchors(logits),
            self._batch.spec.head.class_columns(logits.shape[2])[0],
        )
        columns = like(first + self._of_boxes(self._batch.labels), logits)
        return rows, (xp.arange(rows.shape[1], device=rows.device) == columns[:, None]) * xp.ones_like(rows)

    def _sigmoid_losses(self, logits: Array, one_hot: Array) -> Array:
        loss = self._loss
        match loss.class_loss:
            case "focal":
                losses = formulas.focal(logits, one_hot, loss.focal_alpha, loss.focal_gamma)
            case "quality-focal":
                losses = formulas.quality_focal(logits, one_hot * self._quality[:, None], loss.focal_gamma)
            case "cross-entropy":
                losses = formulas.binary_cross_entropy(logits, one_hot)
        return losses.sum(axis=-1)

    def class_term(self) -> Array:
        """For heads with objectness, where background learns no class."""
        rows, one_hot = self._rows_and_classes()
        if _is_softmax(rows, self._batch.spec.head, self._loss):
            return ((log_sum_exp(rows) - (rows * one_hot).sum(axis=-1)) * self._weight).sum()
        return (self._sigmoid_losses(rows, one_hot) * self._weight).sum()

    def other_classes(self, form: ClassLoss) -> Array:
        """The kernel teaches an anchor the class of its lowest object. This adds, once each, those of its others."""
        if form.background >= 0:
            return 0
        xp, pairs, labels = self._xp, self._pairs, self._of_boxes(self._batch.labels)
        owner = self.index[pairs.image, pairs.anchor].clip(0, self._batch.labels.shape[1] - 1)
        other = self._real & (labels != self._batch.labels[pairs.image, owner])
        keys = xp.where(other, (pairs.image * self.index.shape[1] + pairs.anchor) * form.stop + labels, -1)
        order = xp.argsort(keys, stable=True)
        other[order[1:]] &= keys[order[1:]] != keys[order[:-1]]
        rows, one_hot = self._rows_and_classes()
        change = self._sigmoid_losses(rows, one_hot) - self._sigmoid_losses(rows, 0 * one_hot)
        return (change * self._weight * like(other, rows)).sum()
