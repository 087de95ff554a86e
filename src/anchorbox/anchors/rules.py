"""Settings of the assignment rules. `anchorbox.assignment` acts on them."""

from typing import Any, Literal

import numpy as np

from anchorbox.errors import AnchorboxError
from anchorbox.settings import Count, Fraction, NonNegative, Positive, Settings

type Rescue = Literal["torchvision", "mmdet", "ssd", "tensorflow", "retinaface", "caffe"]


class Rule(Settings, frozen=True, kw_only=True, tag_field="type"):
    """How every rule treats ignore regions, such as crowds.

    Attributes:
        ignore_threshold: An anchor is in a region when they share more than this of the anchor's area.
        ignore_relative_to: "region" measures against the region's area instead.
    """

    ignore_threshold: Fraction = 0.5
    ignore_relative_to: Literal["anchor", "region"] = "anchor"


class OverlapRule(Rule, frozen=True, kw_only=True):
    """Rules that can leave anchors out before they match. Those anchors come back as `IGNORED`.

    Attributes:
        border: Leave out anchors that cross the image's edge by more than this many pixels.
        ignore_centers_outside: Leave out anchors centred on or past the right or bottom edge.
        ignore_positives: Leave out all anchors in an ignore region, as MMDetection does. By default a region
            only replaces background, so an object inside a crowd is still learned.
    """

    border: NonNegative | None = None
    ignore_centers_outside: bool = False
    ignore_positives: bool = False


class MaxIoU(OverlapRule, frozen=True, kw_only=True, tag="max-iou"):
    """Give each anchor the object that it overlaps most; on a tie, the lowest row.

    Attributes:
        positive: An anchor with IoU >= this learns its object.
        negative: An anchor with IoU < this is background; between the two it is ignored.
        rescue: Which framework's way to make each object's best anchors positive however low their IoU, or None.
        rescue_min_iou: Objects whose best IoU is below this are not rescued.
        negative_inclusive: An IoU of exactly `negative` is background too, as in keras-retinanet.
        precision: The float type of the IoUs, which decides what ties.
    """

    positive: Fraction = 0.5
    negative: Fraction = 0.4
    rescue: Rescue | None = "torchvision"
    rescue_min_iou: Fraction = 0
    negative_inclusive: bool = False
    precision: Literal["float32", "float64"] = "float32"

    def check(self) -> None:
        if self.positive < 1e-30:
            raise AnchorboxError(f"MaxIoU.positive = {self.positive} would make every anchor positive. Try 0.5.")
        if self.negative > self.positive:
            raise AnchorboxError(
                f"MaxIoU.negative = {self.negative} is above positive = {self.positive}, so an anchor could be both. "
                f"Pass negative={self.positive} or less."
            )

    def background_below(self, real: type[np.floating[Any]]) -> float:
        """`negative` as a strict bound on IoUs of this type."""
        inclusive = self.negative_inclusive and self.negative < self.positive
        return float(np.nextafter(real(self.negative), real(1))) if inclusive else self.negative


class ATSS(OverlapRule, frozen=True, kw_only=True, tag="atss"):
    """Adaptive training sample selection. An object's candidates are the `top_k` nearest anchors of each level.

    Those whose IoU reaches the candidates' mean plus standard deviation, and whose centre is in the object, learn it.
    """

    top_k: Count = 9


class BestShape(Rule, frozen=True, kw_only=True, tag="best-shape"):
    """YOLOv2 and v3: the one shape most like the object's, in the cell of its centre.

    YOLOv4 adds every other shape whose IoU with the object, on a shared centre, is above `extra_iou`.
    """

    extra_iou: Fraction = 1


class ShapeRatio(Rule, frozen=True, kw_only=True, tag="shape-ratio"):
    """YOLOv5 and v7: every shape whose sides are within `max_ratio` of the object's.

    Each learns it in the cell of its centre and, with `neighbours`, in the nearer cell along each axis.
    """

    max_ratio: Positive = 4
    neighbours: bool = True

    def check(self) -> None:
        if self.max_ratio <= 1:
            raise AnchorboxError(f"ShapeRatio.max_ratio = {self.max_ratio} can match nothing. Pass more than 1.")


type AnyRule = MaxIoU | ATSS | BestShape | ShapeRatio
