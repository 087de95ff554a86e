"""Numbers that kernels and their callers agree on."""

from typing import NamedTuple

BACKGROUND = -1
IGNORED = -2

RESCUES = (None, "torchvision", "mmdet", "ssd", "tensorflow", "retinaface", "caffe")
NO_RESCUE, TORCHVISION, MMDET, SSD, TENSORFLOW, RETINAFACE, CAFFE = range(len(RESCUES))

SIGMOID, SOFTMAX, ACTIVATED = range(3)
INDEX_MASK = 0xFFFF_FFFF

OVERLAPS = ("iou", "giou", "diou", "ciou")
IOU, GIOU, DIOU, CIOU = range(len(OVERLAPS))

NO_BOX = -1e9  # Every corner of the rows that pad a batch's boxes to one length.


class ClassLoss(NamedTuple):
    """One formula for every class loss of a sigmoid head: weight * cross-entropy * |target - probability|^gamma.

    Attributes:
        first, stop: The columns that are classes. Label 0 is column `first`.
        background: With a softmax head, the background's column, and the loss is plain cross-entropy. Otherwise -1.
    """

    first: int
    stop: int
    background: int = -1
    gamma: float = 0.0
    positive_weight: float = 1.0
    negative_weight: float = 1.0
