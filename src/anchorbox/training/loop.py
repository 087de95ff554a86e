"""The optimisation itself: one step at a time."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from anchorbox.assignment.assign import assign
from anchorbox.assignment.result import Assignment
from anchorbox.losses.ranks import mean_over_ranks
from anchorbox.models.hardware import on_device, training_autocast
from anchorbox.models.network import Network, Outputs, Targets
from anchorbox.training.augment import Sample
from anchorbox.training.optimizer import Optimizer
from anchorbox.training.ranks import Ranks
from anchorbox.training.record import Plan

_MAX_GRADIENT_NORM = 10.0


class DivergedError(Exception):
    """Its text says what is no longer finite."""


class Step(NamedTuple):
    losses: dict[str, float]
    unlearned: Counter[int]  # By label: this rank's objects that got no positive anchor.


class _Objective(nn.Module):
    """From pixels to losses in one call, since DistributedDataParallel must see every use of a weight."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, targets: Targets) -> tuple[Outputs, Assignment]:
        maps, dense, grid = self.network(pixels)
        for name, output in dense.items():
            if not output.sum().isfinite():
                raise DivergedError(f"the network's {name.replace('_', ' ')} are not finite")
        assignment = assign(grid, targets.boxes, ignore=targets.ignore)
        return self.network.losses(maps, dense, grid, targets, assignment), assignment


class Trainer:
    def __init__(self, network: Network, plan: Plan, ranks: Ranks) -> None:
        self.network = network.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._seed, self._ranks = plan.seed, ranks
        if plan.pretrained:
            network.backbone.freeze_early_layers()
        self.optimizer = Optimizer(network, plan.learning_rate, pretrained=plan.pretrained)
        self._objective: nn.Module = _Objective(network)
        if ranks.count > 1:  # A static graph may leave weights unused, as many backbones do.
            self._objective = nn.parallel.DistributedDataParallel(self._objective, static_graph=True)

    def step(self, samples: list[Sample], number: int, steps: int) -> Step:
        """Take step `number` of `steps`, unless it would spoil the weights."""
        pixels, *columns = map(list, zip(*samples, strict=True))
        targets, device = Targets(*columns), self._ranks.device
        if not self.network.training:
            self.network.train()
        # Dropout then depends on the step alone, so a resumed run repeats it.
        torch.manual_seed(int(np.random.default_rng([self._seed, number, self._ranks.own, 2]).integers(2**62)))
        with training_autocast(device), self._ranks.shared_statistics():
            terms, assignment = self._objective(on_device(np.stack(pixels), device), targets)
        losses = torch.stack(list(terms.values()))
        self.network.zero_grad()
        losses.sum().backward()
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        means = dict(zip(terms, mean_over_ranks(losses.detach(), -np.inf).tolist(), strict=True))
        for what, value in (*((f"{name} loss", mean) for name, mean in means.items()), ("gradient", norm.item())):
            if not np.isfinite(value):
                raise DivergedError(f"the {what} is {value}")
        self.optimizer.step((number + 1) / (steps + 1))

        pairs, unlearned = assignment.host_pairs, Counter[int]()
        for image, labels in enumerate(targets.labels):
            unlearned.update(np.delete(labels, pairs.box[pairs.image == image]).tolist())
        return Step(means, unlearned)

    def require_finite_weights(self) -> None:
        for name, values in self.network.state_dict().items():
            if not values.isfinite().all():
                raise DivergedError(f"{name} is not finite")
