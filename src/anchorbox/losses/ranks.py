"""Counts shared between the processes of a distributed run."""

import sys

from anchorbox.arrays import Array, like


def mean_over_ranks(counts: Array, least: float = 0) -> Array:
    """The mean of `counts` over all ranks, once their total has been raised to `least`. Alone, a rank has its own."""
    torch = sys.modules.get("torch")
    if torch is None or not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return counts.clip(least, None)
    total = torch.as_tensor(counts).to(torch.float32, copy=True)
    if torch.distributed.get_backend() == "nccl":
        total = total.cuda()
    torch.distributed.all_reduce(total)
    return like(total.clip(least, None) / torch.distributed.get_world_size(), counts)
