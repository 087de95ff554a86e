"""Each family's network, by the name that `--model` has for it."""

from anchorbox.models.blueprint import Blueprint
from anchorbox.models.faster_rcnn import FasterRCNN
from anchorbox.models.network import Network
from anchorbox.models.retinanet import RetinaNet
from anchorbox.models.yolo import Yolo
from anchorbox.names import Family

FAMILIES: dict[Family, type[Network]] = {"retinanet": RetinaNet, "yolo": Yolo, "faster-rcnn": FasterRCNN}


def build(blueprint: Blueprint, *, pretrained: bool = False) -> Network:
    return FAMILIES[blueprint.model](blueprint, pretrained=pretrained)
