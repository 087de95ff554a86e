"""Settings for a network's head: what its outputs mean, how they are trained, and how they become detections."""

from typing import Literal

from anchorbox.settings import Count, Fraction, NonNegative, Positive, Settings

type BoxLossKind = Literal["l1", "smooth-l1", "iou", "giou", "diou", "ciou"]
type NMSMethod = Literal["greedy", "diou", "soft", "soft-linear", "weighted"]


class Head(Settings, frozen=True, kw_only=True):
    """What the class columns mean.

    Attributes:
        activation: What turns class logits into probabilities. A single column always takes a sigmoid.
        background: Which column is background, if any. Labels count the other columns from 0.
        objectness: Whether a packed output has an objectness field between its offsets and its classes.
        class_major: A channels-first class map runs class, then anchor, as in the 2015 Faster R-CNN.
    """

    activation: Literal["sigmoid", "softmax"] = "sigmoid"
    background: Literal["first", "last"] | None = None
    objectness: bool = False
    class_major: bool = False

    def class_columns(self, columns: int) -> tuple[int, int]:
        """Start and stop of the columns that are not background."""
        if columns == 1 or self.background is None:
            return 0, columns
        return (1, columns) if self.background == "first" else (0, columns - 1)

    def is_softmax(self, columns: int) -> bool:
        # A softmax over one class and no background is always 1, and YOLOv2 relies on that.
        return self.activation == "softmax" and (columns > 1 or self.background is None)


class BalancedSampling(Settings, frozen=True, kw_only=True, tag_field="type", tag="balanced"):
    """Train on `count` random anchors an image, of which at most `positive_fraction` are positive."""

    count: Count = 256
    positive_fraction: Fraction = 0.5


class HardNegatives(Settings, frozen=True, kw_only=True, tag_field="type", tag="hard-negatives"):
    """Train on every positive, and on the `ratio` times as many background anchors that have the highest loss."""

    ratio: Positive = 3


class Loss(Settings, frozen=True, kw_only=True):
    """The terms of `detection_loss`. The defaults are torchvision's RetinaNet.

    Attributes:
        class_loss: "cross-entropy" is binary or categorical, following the head. "quality-focal" trains a positive
            towards the IoU of its predicted box, so that the best-placed box also scores highest.
        focal_alpha: The weight of positives; negatives get the rest. None weighs both by 1.
        objectness_target: What a positive's objectness is trained towards: 1, or the IoU of its predicted box.
        normalize: Divide by each image's positives and then average ("image"), by the batch's positives ("batch"),
            or by the batch's anchors that are not ignored ("sampled").
    """

    class_loss: Literal["focal", "quality-focal", "cross-entropy"] = "focal"
    focal_alpha: Fraction | None = 0.25
    focal_gamma: NonNegative = 2
    box_loss: BoxLossKind = "l1"
    smooth_l1_beta: NonNegative = 1
    objectness_target: Literal["one", "iou"] = "one"
    class_weight: NonNegative = 1
    box_weight: NonNegative = 1
    objectness_weight: NonNegative = 1
    sampling: BalancedSampling | HardNegatives | None = None
    normalize: Literal["image", "batch", "sampled"] = "image"


class Postprocessing(Settings, frozen=True, kw_only=True):
    """The steps of `postprocess`, in order. The defaults are torchvision's RetinaNet.

    Attributes:
        score_threshold: Keep scores above this. With objectness, a score is objectness x class probability.
        multi_label: An anchor may give a detection for each class, not only for its best.
        top_k: Keep this many of the best candidates for each `top_k_per`.
        clip: Limit boxes to the image.
        min_size: Drop boxes with a side below this.
        nms: See `anchorbox.suppress` for the methods, and for `iou_threshold`, `sigma` and `diou_power`.
        class_agnostic: Boxes of different classes suppress each other.
        nms_per_level: Boxes from different levels never suppress each other, as in an FPN's proposal network.
        inclusive_nms: Count the last pixel in when measuring overlap (width = x2 - x1 + 1), as RetinaFace does.
    """

    score_threshold: Fraction = 0.05
    multi_label: bool = True
    top_k: Count | None = 1000
    top_k_per: Literal["level", "image", "class"] = "level"
    clip: bool = True
    min_size: NonNegative = 0
    nms: NMSMethod = "greedy"
    iou_threshold: Fraction = 0.5
    sigma: Positive = 0.5
    diou_power: Positive = 1
    class_agnostic: bool = False
    nms_per_level: bool = False
    inclusive_nms: bool = False
    max_detections: Count | None = 300
