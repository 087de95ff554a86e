"""Thin out an assignment, so that background does not drown the positives. Anchors left out become `IGNORED`."""

from typing import Any

import numpy as np

from anchorbox.anchors.heads import BalancedSampling, HardNegatives
from anchorbox.arrays import Array, Bools, is_tensor, like, namespace, to_numpy
from anchorbox.assignment.result import Assignment, Pairs
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.codes import BACKGROUND, IGNORED
from anchorbox.kernels.dispatch import uses_triton


def sample_balanced(
    assignment: Assignment, *, count: int = 256, positive_fraction: float = 0.5, seed: Any = None
) -> Assignment:
    """Keep `count` random anchors an image: positives up to `positive_fraction` of it, and background for the rest.

    `seed` is an int or a NumPy Generator, and gives the same sample on every device. Without one, tensors follow
    `torch.manual_seed`, and CUDA tensors are sampled on their GPU.
    """
    settings = BalancedSampling(count=count, positive_fraction=positive_fraction)
    most = int(settings.count * settings.positive_fraction)
    if seed is None and uses_triton(assignment.box_index):
        torch, index = namespace(assignment.box_index), _rows(assignment.box_index)
        luck = torch.rand(index.shape, device=index.device)
        kept = _highest(luck, index >= 0, most, most)
        kept |= _highest(luck, index == BACKGROUND, settings.count - kept.sum(1, keepdim=True), settings.count)
        return _keep_only(assignment, kept, room=len(index) * most)

    if seed is None and is_tensor(assignment.box_index):
        seed = int(namespace(assignment.box_index).randint(2**62, ()))
    rng, kept = np.random.default_rng(seed), np.zeros(assignment.host_index.shape, np.bool_)
    for row, chosen in zip(assignment.host_index, kept, strict=True):
        positives, negatives = np.flatnonzero(row >= 0), np.flatnonzero(row == BACKGROUND)
        wanted = min(len(positives), most)
        chosen[rng.choice(positives, wanted, replace=False)] = True
        chosen[rng.choice(negatives, min(len(negatives), settings.count - wanted), replace=False)] = True
    return _keep_only(assignment, kept)


def mine_hard_negatives(assignment: Assignment, losses: Array, *, ratio: float = 3) -> Assignment:
    """Keep every positive, and in each image `ratio` times as many background anchors, highest loss first.

    An image with no positives keeps as many as it would for one, so that it still trains as background.

    Args:
        losses: Each anchor's loss as background, shaped like `box_index`. Ties go to the lowest anchor.
    """
    ratio, on_gpu = HardNegatives(ratio=ratio).ratio, uses_triton(assignment.box_index)
    index: Array = _rows(assignment.box_index) if on_gpu else assignment.host_index
    values = _rows(like(losses, index) if on_gpu else to_numpy(losses, "losses"))
    if values.shape != index.shape:
        raise AnchorboxError(f"losses has shape {tuple(values.shape)}; it must match box_index, {tuple(index.shape)}.")
    kept = index >= 0
    if on_gpu:
        wanted = (ratio * kept.sum(1, keepdim=True).clip(1).double()).ceil()
        return _keep_only(assignment, kept | _highest(values, index == BACKGROUND, wanted, None), assignment.room)
    for row, loss, chosen in zip(index, values, kept, strict=True):
        negatives, wanted = np.flatnonzero(row == BACKGROUND), int(np.ceil(ratio * max(chosen.sum(), 1)))
        if wanted < len(negatives):
            loss = loss[negatives]
            bar = np.partition(loss, -wanted)[-wanted]
            negatives = np.r_[negatives[loss > bar], negatives[loss == bar]][:wanted]
        chosen[negatives] = True
    return _keep_only(assignment, kept)


def _rows(values: Array) -> Array:
    return values[None] if values.ndim == 1 else values


def _highest(values: Array, among: Array, wanted: Array, at_most: int | None) -> Array:
    """On a GPU: in each row, the `wanted` highest values of those `among`. Without a bound, ties go to the first."""
    torch, values = namespace(values), values.masked_fill(~among, -np.inf)
    if at_most is None:
        order = values.argsort(dim=1, descending=True, stable=True)
    else:
        order = values.topk(min(at_most, values.shape[1]), dim=1).indices
    early = torch.arange(order.shape[1], device=order.device) < wanted
    return among & torch.zeros_like(among).scatter_(1, order, early.expand_as(order))


def _keep_only(assignment: Assignment, kept: Bools | Array, room: int | None = None) -> Assignment:
    xp, listed = namespace(kept), assignment.listed
    index = xp.where(kept, _rows(assignment.box_index) if is_tensor(kept) else assignment.host_index, IGNORED)
    if listed is not None and is_tensor(kept):
        listed = listed._replace(box=xp.where(kept[listed.image, listed.anchor], listed.box, -1))
    elif listed is not None:
        pairs = assignment.host_pairs
        listed = Pairs(*(column[kept[pairs.image, pairs.anchor]] for column in pairs))
    return Assignment(like(index.reshape(tuple(assignment.box_index.shape)), assignment.box_index), listed, room)
