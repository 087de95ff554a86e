"""Matching and suppression in both stages of an R-CNN. Each function has the signature of the method it replaces.

Sampling and the losses stay torchvision's, so a seed draws the same samples as before.
"""

from typing import Any

import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from anchorbox.anchors.configs.torchvision_model import rule_of
from anchorbox.assignment.assign import assign
from anchorbox.kernels.codes import BACKGROUND
from anchorbox.postprocessing.nms import nms

type Tensors = list[Tensor]

_SMALLEST_DETECTION = 1e-2


def match_anchors(rpn: Any, anchors: Tensors, targets: list[dict[str, Tensor]]) -> tuple[Tensors, Tensors]:
    """For each anchor: 1, 0 or -1 for object, background or ignored, and its object's box."""
    labels, matched = [], []
    for own, target in zip(anchors, targets, strict=True):
        index = assign(own, target["boxes"], rule_of(rpn.proposal_matcher)).box_index
        labels.append((index.clamp(max=0) - BACKGROUND).float())
        boxes = target["boxes"] if len(target["boxes"]) else own.new_zeros((1, 4), dtype=torch.float32)
        matched.append(boxes.index_select(0, index.clamp(min=0)))
    return labels, matched


def match_proposals(heads: Any, proposals: Tensors, gt_boxes: Tensors, gt_labels: Tensors) -> tuple[Tensors, Tensors]:
    """For each proposal: its object's row, and its class, 0 for background or -1 for ignored."""
    rows, labels = [], []
    for own, boxes, classes in zip(proposals, gt_boxes, gt_labels, strict=True):
        index = assign(own, boxes, rule_of(heads.proposal_matcher)).box_index.long()
        rows.append(index.clamp(min=0))
        labels.append(torch.where(index >= 0, classes[rows[-1]].long() if len(boxes) else 0, index - BACKGROUND))
    return rows, labels


def filter_proposals(
    rpn: Any,
    proposals: Tensor,
    objectness: Tensor,
    image_shapes: list[tuple[int, int]],
    num_anchors_per_level: list[int],
) -> tuple[Tensors, Tensors]:
    logits = objectness.detach().reshape(len(proposals), -1)
    best = rpn._get_top_n_idx(logits, num_anchors_per_level)
    shares = [min(count, rpn.pre_nms_top_n()) for count in num_anchors_per_level]
    levels = torch.cat([best.new_full((share,), level) for level, share in enumerate(shares)])
    kept_boxes, kept_scores = [], []
    for boxes, scores, top, shape in zip(proposals, logits.gather(1, best).sigmoid(), best, image_shapes, strict=True):
        boxes = clip_boxes_to_image(boxes[top], shape)
        usable = _wide_enough(boxes, rpn.min_size) & (scores >= rpn.score_thresh)
        kept = _survivors(boxes, scores, levels, usable, rpn.nms_thresh, rpn.post_nms_top_n())
        kept_boxes.append(boxes[kept])
        kept_scores.append(scores[kept])
    return kept_boxes, kept_scores


def final_boxes(
    heads: Any, class_logits: Tensor, box_regression: Tensor, proposals: Tensors, image_shapes: list[tuple[int, int]]
) -> tuple[Tensors, Tensors, Tensors]:
    """Only the (proposal, class) pairs above the threshold are decoded."""
    counts, results = list(map(len, proposals)), []
    chances, offsets = class_logits.softmax(-1).split(counts), box_regression.unflatten(1, (-1, 4)).split(counts)
    for chance, offset, own, shape in zip(chances, offsets, proposals, image_shapes, strict=True):
        rows, labels = (chance[:, 1:] > heads.score_thresh).nonzero().unbind(1)
        labels = labels + 1
        boxes = clip_boxes_to_image(heads.box_coder.decode_single(offset[rows, labels], own[rows]), shape)
        scores, usable = chance[rows, labels], _wide_enough(boxes, _SMALLEST_DETECTION)
        kept = _survivors(boxes, scores, labels, usable, heads.nms_thresh, heads.detections_per_img)
        results.append((boxes[kept], scores[kept], labels[kept]))
    boxes, scores, labels = map(list, zip(*results, strict=True))
    return boxes, scores, labels


def _wide_enough(boxes: Tensor, least: float) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2] >= least).all(1)


def _survivors(boxes: Tensor, scores: Tensor, groups: Tensor, usable: Tensor, threshold: float, most: int) -> Tensor:
    rows = usable.nonzero()[:, 0]
    return rows[nms(boxes[rows], scores[rows], threshold, groups[rows], max_detections=most)] if most else rows[:0]
