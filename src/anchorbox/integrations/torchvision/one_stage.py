"""The loss and post-processing of RetinaNet and SSD. Each function has the signature of the method it replaces."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.configs.torchvision_model import rule_of
from anchorbox.anchors.heads import HardNegatives
from anchorbox.anchors.presets import preset
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import to_numpy
from anchorbox.assignment.assign import assign
from anchorbox.assignment.inputs import padded_boxes
from anchorbox.assignment.result import Assignment
from anchorbox.kernels.codes import IGNORED
from anchorbox.kernels.dispatch import uses_triton
from anchorbox.losses.batch import Batch, batch_loss
from anchorbox.losses.detection import padded_labels
from anchorbox.postprocessing.outputs import Block, Output, Raw
from anchorbox.postprocessing.postprocess import detections_of

type Named = dict[str, Tensor]

_RETINANET, _SSD = "torchvision-retinanet", "torchvision-ssd300"


def retinanet_loss(model: Any, targets: list[Named], head_outputs: Named, anchors: list[Tensor]) -> Named:
    spec, rule = _spec(model, _RETINANET), rule_of(model.proposal_matcher)
    loss = _changed(spec.loss, box_loss=model.head.regression_head._loss_type.replace("_", "-"))
    groups, terms = _sharing_anchors(model, len(targets)), []
    outputs = [head_outputs[name] for name in ("cls_logits", "bbox_regression")]
    for images, logits, offsets in zip(
        groups, *(each.split(1) if groups[1:] else [each] for each in outputs), strict=True
    ):
        batch = _batch(spec, anchors[images.start], logits, offsets, targets[images], 0)
        boxes = batch.boxes if uses_triton(logits) else [target["boxes"] for target in targets[images]]
        terms.append(batch_loss(batch, assign(batch.anchors, boxes, rule), loss))
    mean: Any = {name: sum(each[name] for each in terms) / len(terms) for name in terms[0]} if terms[1:] else terms[0]
    return {"classification": mean["class"], "bbox_regression": mean["box"]}


def ssd_loss(
    model: Any, targets: list[Named], head_outputs: Named, anchors: list[Tensor], matched_idxs: list[Tensor]
) -> Named:
    index, ratio = torch.stack(matched_idxs), model.neg_to_pos_ratio
    positives, labels = (index >= 0).sum(1, keepdim=True), torch.cat([target["labels"] for target in targets])
    # When background runs out torchvision mines positives as well, and it trains a box with label 0 as background.
    unusual = (positives.max() * (1 + ratio) > index.shape[1]) | (labels < 1).any() | (index == IGNORED).any()
    if ratio <= 0 or len(_sharing_anchors(model, len(targets))) > 1 or unusual:
        return type(model).compute_loss(model, targets, head_outputs, anchors, matched_idxs)
    spec = _spec(model, _SSD)
    batch = _batch(spec, anchors[0], head_outputs["cls_logits"], head_outputs["bbox_regression"], targets, 1)
    assignment = Assignment(index.masked_fill(positives == 0, IGNORED))  # There, an empty image teaches nothing.
    terms = batch_loss(batch, assignment, _changed(spec.loss, sampling=HardNegatives(ratio=ratio)))
    return {"bbox_regression": terms["box"], "classification": terms["class"]}


def retinanet_boxes(
    model: Any, head_outputs: dict[str, list[Tensor]], anchors: list[list[Tensor]], image_shapes: list[tuple[int, int]]
) -> list[Named]:
    outputs = head_outputs["cls_logits"], head_outputs["bbox_regression"]
    return _detect(model, _spec(model, _RETINANET), outputs, anchors, image_shapes, 0)


def ssd_boxes(
    model: Any, head_outputs: Named, image_anchors: list[Tensor], image_shapes: list[tuple[int, int]]
) -> list[Named]:
    outputs = [head_outputs["cls_logits"]], [head_outputs["bbox_regression"]]
    return _detect(model, _spec(model, _SSD), outputs, [[each] for each in image_anchors], image_shapes, 1)


def _spec(model: Any, name: str) -> AnchorSpec:
    """The preset with the model's code. Its layout is never used: anchors come from the model's own generator."""
    return _with_code(name, tuple(model.box_coder.weights), model.box_coder.bbox_xform_clip)


@functools.lru_cache(maxsize=16)
def _with_code(name: str, weights: Any, max_log_size: float) -> AnchorSpec:
    return preset(name).replace(code=DeltaCode(weights=weights, max_log_size=max_log_size))


@functools.lru_cache(maxsize=64)
def _changed(settings: Any, **changes: Any) -> Any:
    return settings.replace(**changes)


def _sharing_anchors(model: Any, images: int) -> list[slice]:
    """The whole batch, unless a generator that we do not know may give each image its own anchors."""
    if type(model.anchor_generator).forward in (AnchorGenerator.forward, DefaultBoxGenerator.forward):
        return [slice(0, images)]
    return [slice(image, image + 1) for image in range(images)]


def _batch(
    spec: AnchorSpec, anchors: Tensor, logits: Tensor, offsets: Tensor, targets: list[Named], first_label: int
) -> Batch:
    boxes, gpu = [target["boxes"] for target in targets], logits if uses_triton(logits) else None
    labels = [target["labels"] - first_label if first_label else target["labels"] for target in targets]
    classes = padded_labels(labels, list(map(len, boxes)), logits, spec.head)
    return Batch(anchors.detach(), spec, padded_boxes(boxes, "boxes", gpu), classes, offsets, logits)


def _detect(
    model: Any,
    spec: AnchorSpec,
    outputs: Sequence[Sequence[Tensor]],
    anchors: Sequence[list[Tensor]],
    image_shapes: list[tuple[int, int]],
    first_label: int,
) -> list[Named]:
    """`outputs` is the logits and the offsets, and each of those and each image's anchors is a list of levels."""
    limits = {"top_k": model.topk_candidates, "max_detections": model.detections_per_img}
    thresholds = {"score_threshold": max(model.score_thresh, 0), "iou_threshold": model.nms_thresh}
    settings, template = _changed(spec.postprocessing, **limits, **thresholds), outputs[0][0]
    starts, found = tuple(itertools.accumulate(map(len, anchors[0]), initial=0)), []
    readable = Tensor.detach if uses_triton(template) else to_numpy
    for images in _sharing_anchors(model, len(image_shapes)):
        scores, offsets = (
            Output(
                [
                    Block(readable(level[images, None]), start, (1.0, 0.0))
                    for level, start in zip(each, starts, strict=False)
                ]
            )
            for each in outputs
        )
        raw = Raw(readable(torch.cat(anchors[images.start])), spec, starts, scores, offsets)
        found += detections_of(raw, [(width, height) for height, width in image_shapes[images]], settings, template)
    return [{"boxes": each.xyxy, "scores": each.scores, "labels": each.labels + first_label} for each in found]
