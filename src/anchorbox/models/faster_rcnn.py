"""Faster R-CNN: the dense head is a region proposal network, and a second stage names and refines its proposals."""

import numpy as np
import torch
from torch import Tensor

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import Head, Loss
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import like, to_numpy
from anchorbox.assignment.result import Assignment
from anchorbox.coding.formulas import Priors, decode_boxes
from anchorbox.models.blueprint import Blueprint
from anchorbox.models.network import DETECTIONS, RARE, Field, Network, Outputs, Targets
from anchorbox.models.second_stage import SecondStage, propose

_CODE = DeltaCode(weights=(4, 4, 2, 2))
_LEAST_OBJECTNESS, _MOST_PROPOSALS = 0.01, 2000
_TRAINING_PROPOSALS, _PER_OBJECT = 32, 4


class FasterRCNN(Network):
    needs_anchors = True

    @staticmethod
    def compose(anchors: AnchorSpec) -> AnchorSpec:
        """The rule, code and loss are the proposal network's. NMS is that of the final detections."""
        return anchors.replace(
            code=_CODE,
            head=Head(),
            loss=Loss(box_loss="giou", box_weight=2, objectness_target="iou", normalize="batch"),
            postprocessing=DETECTIONS,
        )

    @staticmethod
    def fields(classes: int) -> dict[str, Field]:
        return {"offsets": Field(4), "objectness": Field(1, RARE)}

    def __init__(self, blueprint: Blueprint, *, pretrained: bool = False) -> None:
        super().__init__(blueprint, pretrained=pretrained)
        self._finest = self.strides.index(min(self.strides))
        self.second = SecondStage(blueprint.width, min(self.strides), len(blueprint.class_names))

    def finish(self, maps: list[Tensor], dense: Outputs, anchors: Tensor | None) -> Outputs:
        """One row for each proposal of the whole batch. `source` has its image and its anchor."""
        boxes, objectness = _decoded(dense, anchors)
        image, anchor = propose(boxes, objectness, _LEAST_OBJECTNESS, _MOST_PROPOSALS)
        proposals = boxes[image, anchor]
        class_logits, offsets = self.second(maps[self._finest], image, proposals)
        return {
            "class_logits": class_logits,
            "offsets": offsets,
            "objectness": objectness[image, anchor],
            "proposals": proposals,
            "source": torch.stack([image, anchor], dim=1),
        }

    def losses(
        self, maps: list[Tensor], dense: Outputs, grid: AnchorGrid, targets: Targets, assignment: Assignment
    ) -> Outputs:
        """The second stage learns from the objects and the best proposals, which are also the hardest background."""
        first = super().losses(maps, dense, grid, targets, assignment)
        with torch.no_grad():
            boxes, objectness = _decoded(dense, like(grid.xyxy, dense["offsets"]))
        regions = []
        for image, objects in enumerate(targets.boxes):
            most = _TRAINING_PROPOSALS + _PER_OBJECT * len(objects)
            _, chosen = propose(boxes[image, None], objectness[image, None], 0, most)
            regions.append(np.concatenate([objects, to_numpy(boxes[image, chosen])]))
        second = self.second.losses(maps[self._finest], regions, targets)
        return {"objectness": first["objectness"], "proposal": first["box"], **second}


def _decoded(dense: Outputs, anchors: Tensor | None) -> tuple[Tensor, Tensor]:
    boxes = decode_boxes(Priors(_CODE, anchors, weights=_CODE.weights), dense["offsets"])
    return boxes, dense["objectness"][..., 0].sigmoid()
