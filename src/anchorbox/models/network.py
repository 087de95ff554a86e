"""What all three families share: a backbone, a feature pyramid, and one dense head for all levels."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import Postprocessing
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Floats, Ints
from anchorbox.assignment.result import Assignment
from anchorbox.errors import AnchorboxError
from anchorbox.losses.detection import detection_loss
from anchorbox.models.backbone import Backbone
from anchorbox.models.blueprint import Blueprint
from anchorbox.models.neck import FeaturePyramid

type Outputs = dict[str, Tensor]

RARE = math.log(0.01 / 0.99)  # A logit that starts here keeps background from swamping the first steps.
DETECTIONS = Postprocessing(score_threshold=0.005, iou_threshold=0.6, max_detections=1000)
_TOWER_DEPTH = 2


class Field(NamedTuple):
    """Some of the numbers that the head predicts for each anchor, and their starting value."""

    size: int
    bias: float = 0.0


class Targets(NamedTuple):
    """For each image of a batch."""

    boxes: Sequence[Floats]
    labels: Sequence[Ints]
    ignore: Sequence[Floats]


class Network(nn.Module):
    """Takes (B, 3, H, W) pixels in 0..255. A family says what its spec and its fields are, and may add a stage."""

    needs_anchors: ClassVar[bool] = False  # Whether `finish` reads its `anchors`.

    @staticmethod
    def compose(anchors: AnchorSpec) -> AnchorSpec:
        """The layout of `anchors`, with this family's code, loss and NMS, and a rule that suits them."""
        raise NotImplementedError

    @staticmethod
    def fields(classes: int) -> dict[str, Field]:
        """By the names that `detection_loss` and `postprocess` have for them."""
        raise NotImplementedError

    def __init__(self, blueprint: Blueprint, *, pretrained: bool = False) -> None:
        super().__init__()
        self.blueprint, self.spec, self._fields = blueprint, blueprint.spec, self.fields(len(blueprint.class_names))
        self.strides, width = self.spec.network_strides(), blueprint.width
        bias = [field.bias for field in self._fields.values() for _ in range(field.size)]
        self._per_cell = _anchors_per_cell(self.spec)
        self.backbone = Backbone(blueprint, pretrained=pretrained)
        self.neck = FeaturePyramid(self.backbone.strides, self.backbone.channels, self.strides, width)
        self.tower = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(_TOWER_DEPTH))
        # Levels share weights but not statistics, which differ too much between them.
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(_TOWER_DEPTH * len(self.strides)))
        self.predict = nn.Conv2d(width, self._per_cell * len(bias), 3, padding=1)
        nn.init.normal_(self.predict.weight, std=0.01)
        self.predict.bias = nn.Parameter(torch.tensor(bias * self._per_cell))

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], Outputs, AnchorGrid]:
        maps, dense = self.dense(pixels)
        height, width = pixels.shape[-2:]
        grid = self.spec.grid(width=width, height=height, grids=[tuple(features.shape[-2:]) for features in maps])
        return maps, dense, grid

    def dense(self, pixels: Tensor) -> tuple[list[Tensor], Outputs]:
        """The pyramid's maps, and each field as float32 (B, A, size) in the grid's order."""
        maps, rows = self.neck(self.backbone(pixels)), []
        for level, features in enumerate(maps):
            for depth, convolution in enumerate(self.tower):
                features = self.norms[level * _TOWER_DEPTH + depth](convolution(features)).relu_()
            fields = self.predict(features).unflatten(1, (self._per_cell, -1))  # (B, K, F, H, W)
            order = (0, 1, 3, 4, 2) if self.spec.layout.is_anchor_major else (0, 3, 4, 1, 2)
            rows.append(fields.permute(order).flatten(1, 3))
        parts = torch.cat(rows, dim=1).float().split([field.size for field in self._fields.values()], dim=-1)
        return maps, dict(zip(self._fields, parts, strict=True))

    def finish(self, maps: list[Tensor], dense: Outputs, anchors: Tensor | None) -> Outputs:
        """The outputs that become detections."""
        return dense

    def losses(
        self, maps: list[Tensor], dense: Outputs, grid: AnchorGrid, targets: Targets, assignment: Assignment
    ) -> Outputs:
        """The terms to sum, normalised over the batches of all ranks."""
        return detection_loss(
            grid,
            dense.get("class_logits"),
            dense["offsets"],
            targets.boxes,
            targets.labels,
            objectness=dense.get("objectness"),
            assignment=assignment,
            across_ranks=True,
        )


def _anchors_per_cell(spec: AnchorSpec) -> int:
    counts = [len(level.shapes) for level in spec.grid(width=1024, height=1024).levels]
    if len(set(counts)) > 1:
        raise AnchorboxError(
            f"The levels of {spec.name} have {', '.join(map(str, counts))} anchors a cell, but one head "
            "serves them all. Give every level the same number of shapes."
        )
    return counts[0]
