"""The optimisation itself: one epoch at a time."""

import math
import os
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from anchorbox.assignment.assign import assign
from anchorbox.errors import AnchorboxError
from anchorbox.losses.detection import detection_loss
from anchorbox.models.hardware import on_device, training_autocast
from anchorbox.models.retinanet import RetinaNet
from anchorbox.training.batches import Batches

_WARM_UP = 0.1
_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 10.0


class Trainer:
    """AdamW, with a linear warm-up and then a cosine decay to almost nothing."""

    def __init__(
        self, network: RetinaNet, batches: Batches, epochs: int, learning_rate: float, device: torch.device
    ) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batches, self.device = batches, device
        weights = [each for each in network.parameters() if each.requires_grad]
        groups = [
            {"params": [each for each in weights if each.ndim > 1], "weight_decay": _WEIGHT_DECAY},
            {"params": [each for each in weights if each.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=learning_rate, fused=True)
        steps = epochs * len(batches)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: _rate((step + 1) / (steps + 1)))
        self.unlearned: Counter[int] = Counter()  # By label, in the last epoch: objects that got no positive anchor.

    def run_epoch(self, epoch: int) -> Iterator[dict[str, float]]:
        """After each step, gives the mean of each loss term so far."""
        self.network.train()
        self.unlearned.clear()
        totals: dict[str, float] = {}
        # On a CPU the network has every core, and loading beside it would only slow both.
        threads = 0 if self.device.type == "cpu" else min(os.process_cpu_count() or 1, 8)
        for step, samples in enumerate(self.batches.epoch(epoch, threads), 1):
            pixels, boxes, labels, ignore = map(list, zip(*samples, strict=True))
            with training_autocast(self.device):
                class_logits, offsets, grid = self.network(on_device(np.stack(pixels), self.device))
            if not (class_logits.sum() + offsets.sum()).isfinite():
                raise AnchorboxError(
                    f"Training diverged at epoch {epoch + 1}, step {step}: the network's outputs are not finite. "
                    "Lower --learning-rate. Any checkpoint written so far is whole."
                )
            assignment = assign(grid, boxes, ignore=ignore)
            terms = detection_loss(grid, class_logits, offsets, boxes, labels, assignment=assignment)
            self.optimizer.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
            self.optimizer.step()
            self.schedule.step()

            pairs = assignment.host_pairs
            for image, classes in enumerate(labels):
                self.unlearned.update(np.delete(classes, pairs.box[pairs.image == image]).tolist())
            for name, term in terms.items():
                totals[name] = totals.get(name, 0.0) + term.item()
            yield {name: total / step for name, total in totals.items()}


def _rate(progress: float) -> float:
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return 0.5 * (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP)))
