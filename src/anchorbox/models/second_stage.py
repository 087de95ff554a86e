"""Faster R-CNN's second stage: proposals, RoIAlign, and a head that names and refines each region."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from anchorbox.anchors.rules import MaxIoU
from anchorbox.arrays import Floats, like, require_finite
from anchorbox.assignment.assign import assign
from anchorbox.coding.formulas import encode_boxes, priors_of
from anchorbox.kernels.codes import IGNORED
from anchorbox.losses.formulas import smooth_l1
from anchorbox.losses.ranks import mean_over_ranks
from anchorbox.models.network import Outputs, Targets
from anchorbox.postprocessing.nms import nms
from anchorbox.postprocessing.regions import REGION_CODE

PROPOSAL_IOU = 0.8
_RULE = MaxIoU(positive=0.6, negative=0.6, rescue=None)
_POOLED, _HIDDEN = 7, 256
_CONTEXT = 0.15  # Of a region's side, added on each side, so that the head sees the edges that it must move to.
_BETA = 0.1
_BOX_WEIGHT = 0.5


@torch.library.custom_op("anchorbox::propose", mutates_args=())
def propose(boxes: Tensor, objectness: Tensor, threshold: float, most: int) -> tuple[Tensor, Tensor]:
    """The image and anchor of each of (B, A, 4) boxes that is above `threshold` and survives NMS.

    It is an operator, so that an export can put ONNX's own NMS in its place.
    """
    require_finite(objectness, "objectness")
    images, anchors = [], []
    for image, (xyxy, scores) in enumerate(zip(boxes, objectness, strict=True)):
        likely = (scores > threshold).nonzero()[:, 0]
        anchors.append(likely[nms(xyxy[likely], scores[likely], PROPOSAL_IOU, max_detections=most)])
        images.append(torch.full_like(anchors[-1], image))
    return torch.cat(images), torch.cat(anchors)


@propose.register_fake
def _traced_proposals(boxes: Tensor, objectness: Tensor, threshold: float, most: int) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty(count, dtype=torch.int64), boxes.new_empty(count, dtype=torch.int64)


class SecondStage(nn.Module):
    """Pools from the finest map alone, which the pyramid has given the deep features too."""

    def __init__(self, width: int, stride: int, classes: int) -> None:
        super().__init__()
        self.stride = stride
        self.hidden = nn.Sequential(
            nn.Linear(width * _POOLED**2, _HIDDEN, bias=False),
            nn.LayerNorm(_HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
        )
        self.classify, self.refine = nn.Linear(_HIDDEN, 1 + classes), nn.Linear(_HIDDEN, 4)
        for layer in (self.classify, self.refine):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(R, 1 + C) logits with background first, and (R, 4) offsets from the boxes."""
        margin = _CONTEXT * (boxes[:, 2:] - boxes[:, :2])
        regions = torch.cat([image[:, None].float(), boxes[:, :2] - margin, boxes[:, 2:] + margin], dim=1)
        pooled = roi_align(features.float(), regions, _POOLED, 1 / self.stride, sampling_ratio=1, aligned=True)
        hidden = self.hidden(pooled.flatten(1))
        return self.classify(hidden).float(), self.refine(hidden).float()

    def losses(self, features: Tensor, regions: Sequence[Floats], targets: Targets) -> Outputs:
        """Cross-entropy over each image's regions, and smooth L1 over those that match an object."""
        classes, goals = [], []
        for boxes, objects, labels, ignore in zip(regions, *targets, strict=True):
            matched = assign(boxes, objects, _RULE, ignore=ignore).box_index
            positive = np.flatnonzero(matched >= 0)
            classes.append(np.where(matched == IGNORED, IGNORED, 0))
            classes[-1][positive] = 1 + labels[matched[positive]]
            goals.append(encode_boxes(priors_of(boxes, positive, REGION_CODE, None), objects[matched[positive]]))
        image = np.repeat(np.arange(len(regions)), list(map(len, regions)))
        class_logits, offsets = self(features, like(image, features), like(np.concatenate(regions), features))

        wanted = np.concatenate(classes)
        counted, positives = mean_over_ranks(np.array([(wanted >= 0).sum(), (wanted > 0).sum()]), least=1).tolist()
        naming = functional.cross_entropy(class_logits, like(wanted, features), ignore_index=IGNORED, reduction="sum")
        placing = smooth_l1(offsets[like(wanted > 0, features)], like(np.concatenate(goals), features), _BETA).sum()
        return {"class": naming / counted, "box": _BOX_WEIGHT * placing / positives}
