"""The processes of a `torchrun` launch. Together they take the very steps that one process would."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from anchorbox.models.hardware import pick_device


@dataclass(frozen=True)
class Ranks:
    """This process is number `own` of `count`."""

    device: torch.device
    own: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the first rank prints and writes."""
        return self.own == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in order."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def shared_statistics(self) -> contextlib.AbstractContextManager[Any]:
        return _SharedStatistics() if self.count > 1 else contextlib.nullcontext()


@contextlib.contextmanager
def joined(device_name: str | None) -> Iterator[Ranks]:
    device = pick_device(device_name)
    ours = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    if ours and device.type == "cuda" and device.index is None:
        device = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
    if ours and device.type == "cuda":
        torch.cuda.set_device(device)
    if ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        together = distributed.is_available() and distributed.is_initialized()
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size()) if together else Ranks(device)
    finally:
        if ours:
            distributed.destroy_process_group()


class _SharedStatistics(TorchFunctionMode):
    """BatchNorm over the images of all ranks. Unlike SyncBatchNorm it runs on a CPU, and inside timm's subclasses."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.batch_norm and kwargs["training"]:
            return _batch_norm(*args, **kwargs)
        return function(*args, **(kwargs or {}))


class _Total(torch.autograd.Function):
    """A sum over ranks. Every rank's loss depends on it, so its gradient is such a sum too."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Total.forward(context, gradient)


def _batch_norm(
    maps: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    values = maps.float().movedim(1, -1)
    variance, mean = (each.double() for each in torch.var_mean(values.flatten(0, -2), dim=0, correction=0))
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (values.numel() // len(mean))
    count, total, squares = _Total.apply(moments)
    mean, variance = (total / count).float(), (squares / count - (total / count) ** 2).float()
    if running_mean is not None and running_variance is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_variance.lerp_((variance * count / (count - 1)).detach().float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift, values, scale).movedim(-1, 1).to(maps.dtype)
