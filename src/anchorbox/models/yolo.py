"""YOLO: objectness tells objects from background, and only the anchors around an object's centre learn it."""

import math

from anchorbox.anchors.codes import YoloCode
from anchorbox.anchors.heads import Head, Loss
from anchorbox.anchors.rules import BestShape, ShapeRatio
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.models.network import DETECTIONS, RARE, Field, Network


class Yolo(Network):
    @staticmethod
    def compose(anchors: AnchorSpec) -> AnchorSpec:
        # The code moves a centre by one cell at most, so it cannot serve a rule that matches by overlap.
        rule = anchors.rule if isinstance(anchors.rule, BestShape | ShapeRatio) else ShapeRatio(max_ratio=2.5)
        within_reach = isinstance(rule, ShapeRatio) and rule.max_ratio <= 4  # "square" grows a side up to 4 times.
        return anchors.replace(
            rule=rule,
            code=YoloCode(scale_xy=(2,), size="square" if within_reach else "exp"),
            head=Head(objectness=True),
            loss=Loss(
                class_loss="cross-entropy",
                box_loss="ciou",
                objectness_target="iou",
                class_weight=0.5,
                box_weight=3,
                objectness_weight=2,
                normalize="batch",
            ),
            # Many anchors learn each object and few fit it well, so their mean is better than the best-scored one.
            postprocessing=DETECTIONS.replace(nms="weighted", iou_threshold=0.55),
        )

    @staticmethod
    def fields(classes: int) -> dict[str, Field]:
        return {"class_logits": Field(classes, -math.log(classes)), "offsets": Field(4), "objectness": Field(1, RARE)}
