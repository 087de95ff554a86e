"""Muon for the hidden weights and AdamW for the rest, under one schedule.

Muon steps along the nearest orthogonal matrix to the momentum, so rare directions move as fast as common ones.
torch's own takes no convolutions.
"""

import functools
import math

import torch
from torch import Tensor, nn

from anchorbox.models.network import Network

_WARM_UP = 0.1
_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.05
_MUON_RATE = 5  # A step's size as a share of the weight's, in learning rates.
_UNNORMALISED_RATE = 0.1  # BatchNorm absorbs large steps. A pretrained backbone without it would be wrecked by them.
_DEPTHWISE_RATE = 0.3  # These small networks have no weights to spare, and at the full rate forget what they knew.
_LEAST_SIDE = 16  # Narrower matrices are output layers or depthwise filters, whose rows do differ in importance.
_MOST_RANK = 256  # The cost grows with its cube, and a backbone's widest, last layers gain least from moving far.
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 4


class Optimizer:
    def __init__(self, network: Network, learning_rate: float, *, pretrained: bool) -> None:
        share = _pretrained_rate(network) if pretrained else 1
        self._weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._rates = {name: learning_rate * (share if name.startswith("backbone.") else 1) for name in self._weights}
        self._momenta = {
            name: torch.zeros_like(weight) for name, weight in self._weights.items() if _is_hidden(name, weight)
        }
        kinds: dict[tuple[float, float], list[Tensor]] = {}
        for name, weight in self._weights.items():
            if name not in self._momenta:
                kinds.setdefault((self._rates[name], _WEIGHT_DECAY * (weight.ndim > 1)), []).append(weight)
        groups = [{"params": each, "peak": rate, "weight_decay": decay} for (rate, decay), each in kinds.items()]
        self._adam = torch.optim.AdamW(groups, fused=True)

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """`progress` is the share of the run that is done: a linear warm-up, then a cosine decay to nothing."""
        decay = 0.5 * (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP)))
        share = progress / _WARM_UP if progress < _WARM_UP else decay
        for group in self._adam.param_groups:
            group["lr"] = share * group["peak"]
        self._adam.step()
        for name, momentum in self._momenta.items():
            if (weight := self._weights[name]).grad is None:
                continue
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            ahead = weight.grad.lerp_(momentum, _MOMENTUM).movedim(1, -1)  # Channels last, as it lies in memory.
            direction = _orthogonal(ahead.flatten(1))
            size = share * self._rates[name] * _MUON_RATE * weight.norm().clamp(1e-3) / min(direction.shape) ** 0.5
            weight.movedim(1, -1).addcmul_(direction.reshape(ahead.shape), size, value=-1)

    def state(self) -> dict[str, Tensor]:
        adam = {
            f"{name}/{key}": value
            for name, weight in self._weights.items()
            for key, value in self._adam.state.get(weight, {}).items()
        }
        return self._momenta | adam

    def restore(self, state: dict[str, Tensor]) -> None:
        for stored, value in state.items():
            name, _, key = stored.partition("/")
            weight = self._weights[name]
            if not key:
                self._momenta[name].copy_(value)
            else:  # The fused step pairs elements by their place in memory.
                laid_out = torch.empty_like(weight).copy_(value) if key != "step" else value.to(weight.device)
                self._adam.state[weight][key] = laid_out


def _pretrained_rate(network: Network) -> float:
    """Large objects are known by deep features, which must be kept. For small ones the early layers must change."""
    layers, large_objects = list(network.backbone.modules()), network.blueprint.deepest_stride is None
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in layers):
        return _UNNORMALISED_RATE
    depthwise = any(isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels for layer in layers)
    return _DEPTHWISE_RATE if depthwise and large_objects else 1


def _is_hidden(name: str, weight: Tensor) -> bool:
    outputs = ("predict.", "second.classify.")
    if weight.ndim not in (2, 4) or name.startswith(outputs):
        return False
    return min(weight.shape[:2]) >= _LEAST_SIDE and min(weight.flatten(1).shape) <= _MOST_RANK


def _orthogonal(matrix: Tensor) -> Tensor:
    """Drives every singular value to about 1 with an odd polynomial, which needs only matrix products.

    Each round multiplies by a polynomial of the small Gram matrix, so the rounds are composed there and applied once.
    """
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(1e-12)
    gram, factors = matrix @ matrix.T, list[Tensor]()
    for _ in range(_ITERATIONS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal().add_(linear)
    return functools.reduce(torch.matmul, [*reversed(factors), matrix])
