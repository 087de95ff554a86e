"""RetinaNet: a backbone, a feature pyramid, and one dense head shared by all levels."""

import math

import torch
from torch import Tensor, nn

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import Head, Loss, Postprocessing
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError
from anchorbox.models.backbone import Backbone
from anchorbox.models.neck import FeaturePyramid

_PRIOR = 0.01  # The starting probability of every class, so that background does not swamp the first steps.
_TOWER_DEPTH = 2


def with_retinanet_head(anchors: AnchorSpec) -> AnchorSpec:
    """The layout and rule of `anchors`, with this network's own code, loss and NMS."""
    return anchors.replace(
        code=DeltaCode(weights=(4, 4, 2, 2)),
        head=Head(),
        resize="pad-around",
        loss=Loss(class_loss="quality-focal", box_loss="giou", box_weight=2, normalize="batch"),
        postprocessing=Postprocessing(score_threshold=0.02, iou_threshold=0.6, max_detections=1000),
    )


class RetinaNet(nn.Module):
    """From (B, 3, H, W) pixels in 0..255 to (B, A, C) class logits and (B, A, 4) offsets, in the grid's order."""

    def __init__(self, spec: AnchorSpec, classes: int, backbone: str, width: int, *, pretrained: bool) -> None:
        super().__init__()
        self.spec, self.classes = spec, classes
        strides, per_cell = spec.network_strides(), _anchors_per_cell(spec)
        self.backbone = Backbone(backbone, finest_stride=min(strides), pretrained=pretrained)
        if missing := [s for s in strides if s < self.backbone.strides[-1] and s not in self.backbone.strides]:
            raise AnchorboxError(f"The anchors need stride {missing[0]}, but {backbone} has {self.backbone.strides}.")
        self.neck = FeaturePyramid(self.backbone.strides, self.backbone.channels, strides, width)
        self.tower = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(_TOWER_DEPTH))
        # Levels share weights but not statistics, which differ too much between them.
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(_TOWER_DEPTH * len(strides)))
        self.predict = nn.Conv2d(width, per_cell * (classes + 4), 3, padding=1)
        nn.init.normal_(self.predict.weight, std=0.01)
        bias = torch.tensor([math.log(_PRIOR / (1 - _PRIOR))] * classes + [0.0] * 4)
        self.predict.bias = nn.Parameter(bias.repeat(per_cell))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, AnchorGrid]:
        maps, rows = self.neck(self.backbone(pixels)), []
        height, width = pixels.shape[-2:]
        grid = self.spec.grid(width=width, height=height, grids=[tuple(features.shape[-2:]) for features in maps])
        for level, features in enumerate(maps):
            for depth, convolution in enumerate(self.tower):
                features = self.norms[level * _TOWER_DEPTH + depth](convolution(features)).relu_()
            fields = self.predict(features).unflatten(1, (-1, self.classes + 4))  # (B, K, F, H, W)
            order = (0, 1, 3, 4, 2) if self.spec.layout.is_anchor_major else (0, 3, 4, 1, 2)
            rows.append(fields.permute(order).flatten(1, 3))
        outputs = torch.cat(rows, dim=1).float()
        return outputs[..., : self.classes], outputs[..., self.classes :], grid


def _anchors_per_cell(spec: AnchorSpec) -> int:
    counts = [len(level.shapes) for level in spec.grid(width=1024, height=1024).levels]
    if len(set(counts)) > 1:
        raise AnchorboxError(
            f"The levels of {spec.name} have {', '.join(map(str, counts))} anchors a cell, but RetinaNet's one head "
            "serves them all. Give every level the same number of shapes."
        )
    return counts[0]
