"""Choices that both the library and the command line offer. Importing this costs nothing."""

from typing import Literal

type BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx", "cycxhw", "xyxy-inclusive"]
type Size = tuple[int, int]  # Width and height.
type Framework = Literal[
    "torchvision",
    "detectron2",
    "mmdetection",
    "yolov5",
    "darknet",
    "keras-retinanet",
    "tf-object-detection",
    "efficientdet",
]
Family = Literal["retinanet", "yolo", "faster-rcnn"]

DEFAULT_FAMILY: Family = "retinanet"
DEFAULT_BACKBONE = "mobilenetv3_large_100.ra_in1k"
DEFAULT_LEARNING_RATE = 2e-3
