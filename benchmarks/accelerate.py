"""A whole forward and backward pass of torchvision's RetinaNet-50, with and without `accelerate`."""

import copy
import functools

import numpy as np
import torch
from torchvision.models.detection import retinanet_resnet50_fpn

from anchorbox.integrations.torchvision import accelerate
from benchmarks.inputs import HEIGHT, WIDTH, objects
from benchmarks.timing import header, milliseconds, row, with_peak


def step(model, images, targets):
    model.zero_grad()
    with torch.autocast("cuda", torch.bfloat16, enabled=images[0].is_cuda):
        total = sum(model(images, targets).values())
    total.backward()
    return total.detach()


def main(device="cpu"):
    rng, batch = np.random.default_rng(), 8 if device == "cuda" else 1
    plain = retinanet_resnet50_fpn(weights_backbone=None, num_classes=80, max_size=WIDTH).to(device).train()
    fast, images = accelerate(copy.deepcopy(plain)), list(torch.rand(batch, 3, HEIGHT, WIDTH, device=device))
    header("Objects an image", "torchvision (ms)", "Accelerated (ms)", "Faster by", "Peak MB, theirs / ours")
    for count, median in ((7, 100), (500, 24)):
        labels = torch.tensor(rng.integers(0, 80, count), device=device)
        targets = [
            {"boxes": torch.tensor(objects(rng, count, median), device=device), "labels": labels} for _ in images
        ]
        calls = [functools.partial(step, model, images, targets) for model in (plain, fast)]
        (expected, their_peak), (loss, our_peak) = (with_peak(call, device) for call in calls)
        assert torch.isclose(loss, expected, rtol=1e-2 if device == "cuda" else 1e-4)
        theirs, ours = milliseconds(*calls)
        row(str(count), theirs, ours, f"{theirs / ours:.2f}x", f"{their_peak:,.0f} / {our_peak:,.0f}")
