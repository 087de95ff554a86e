"""torchvision's RetinaNet and Faster R-CNN, trained against the clock on our backbone, batches and augmentation."""

import math
import time

import numpy as np
import torch
from torchvision.models import detection
from torchvision.ops import feature_pyramid_network as pyramid

import anchorbox as ab
from anchorbox.data.images import read_image
from anchorbox.inference.evaluation import score
from anchorbox.models.backbone import Backbone
from anchorbox.models.hardware import on_device, training_autocast
from anchorbox.training.batches import Batches
from anchorbox.training.design import design
from anchorbox.training.record import Plan
from anchorbox.training.splits import load_splits

CPU, BATCH, WARM_UP = torch.device("cpu"), 4, 0.1
SHARED = {"backbone": "resnet18.a1_in1k", "size": (320, 320)}
CANVAS = {"width": 320, "height": 256}  # What BCCD's 640x480 comes to, so torchvision has nothing to resize.


class WithPyramid(torch.nn.Module):
    out_channels = 256

    def __init__(self, blueprint, coarser):
        super().__init__()
        self.body = Backbone(blueprint, pretrained=True)
        self.body.freeze_early_layers()
        self.pyramid = pyramid.FeaturePyramidNetwork(self.body.channels, self.out_channels, coarser)

    def forward(self, pixels):
        maps = self.body(pixels.contiguous(memory_format=torch.channels_last))
        return self.pyramid({str(level): features for level, features in enumerate(maps)})


def build(family, blueprint):
    """Stock heads and anchors, from stride 8: Faster R-CNN's usual stride 4 would cost it half of its steps."""
    ratios, classes = (0.5, 1, 2), 1 + len(blueprint.class_names)
    shared = {"min_size": 256, "max_size": 320, "image_mean": [0] * 3, "image_std": [1] * 3}
    if family == "retinanet":
        sizes = [(side, int(side * 2 ** (1 / 3)), int(side * 2 ** (2 / 3))) for side in (32, 64, 128, 256)]
        anchors = detection.anchor_utils.AnchorGenerator(sizes, [ratios] * 4)
        backbone = WithPyramid(blueprint, pyramid.LastLevelP6P7(256, 256))
        return detection.RetinaNet(backbone, classes, anchor_generator=anchors, score_thresh=0.005, **shared)
    anchors = detection.anchor_utils.AnchorGenerator([(32,), (64,), (128,)], [ratios] * 3)
    backbone = WithPyramid(blueprint, pyramid.LastLevelMaxPool())
    return detection.FasterRCNN(backbone, classes, rpn_anchor_generator=anchors, box_score_thresh=0.005, **shared)


def train_for(source, family, learning_rate, seconds, clock=time.monotonic):
    """Validation figures and steps. AdamW warms up and decays by the clock, so the schedule ends with the time."""
    torch.manual_seed(0)
    training, validation = load_splits(source, None, 0, False, lambda _: None)
    blueprint = design(Plan(**SHARED), training, lambda _: None)
    model = build(family, blueprint).to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], fused=True)
    batches, started, steps = Batches(training, blueprint.spec.input_size, BATCH, 0), clock(), 0
    while (progress := (clock() - started) / seconds) < 1:
        samples = batches.batch(steps, progress)
        pixels = on_device(np.stack([sample.pixels for sample in samples]), CPU)
        targets = [{"boxes": torch.tensor(each.boxes), "labels": torch.tensor(each.labels + 1)} for each in samples]
        decay = 0.5 * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP)))
        optimizer.param_groups[0]["lr"] = learning_rate * (progress / WARM_UP if progress < WARM_UP else decay)
        optimizer.zero_grad()
        with training_autocast(CPU):
            total = sum(model(list(pixels), targets).values())
        total.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        steps += 1
    found = [detect(model.eval(), image.path) for image in validation.images]
    metrics = score(validation, found, ["background", *blueprint.class_names])
    return {"ap": metrics.ap, "ap50": metrics.ap50, "epochs": steps / len(batches), "seconds": seconds}


@torch.inference_mode()
def detect(model, path):
    pixels, fit = ab.letterbox(read_image(path), **CANVAS)
    [found] = model(list(on_device(np.stack([pixels]), CPU)))
    boxes, scores, labels = (found[name].numpy() for name in ("boxes", "scores", "labels"))
    return ab.Detections(boxes, scores, labels, np.zeros_like(labels)).unletterbox(fit)
