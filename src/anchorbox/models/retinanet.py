"""RetinaNet: each anchor scores every class, under a focal loss."""

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.heads import Head, Loss
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.models.network import DETECTIONS, RARE, Field, Network


class RetinaNet(Network):
    @staticmethod
    def compose(anchors: AnchorSpec) -> AnchorSpec:
        return anchors.replace(
            code=DeltaCode(weights=(4, 4, 2, 2)),
            head=Head(),
            loss=Loss(class_loss="quality-focal", box_loss="giou", box_weight=2, normalize="batch"),
            postprocessing=DETECTIONS,
        )

    @staticmethod
    def fields(classes: int) -> dict[str, Field]:
        return {"class_logits": Field(classes, RARE), "offsets": Field(4)}
