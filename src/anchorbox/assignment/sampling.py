"""Thin out an assignment, so that background does not drown the positives. Anchors left out become `IGNORED`."""

from typing import Any

import numpy as np

from anchorbox.anchors.heads import BalancedSampling, HardNegatives
from anchorbox.arrays import Array, Ints, is_tensor, like, namespace, to_numpy
from anchorbox.assignment.result import Assignment, Pairs
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.codes import BACKGROUND, IGNORED


def sample_balanced(
    assignment: Assignment, *, count: int = 256, positive_fraction: float = 0.5, seed: Any = None
) -> Assignment:
    """Keep `count` random anchors an image: positives up to `positive_fraction` of it, and background for the rest.

    `seed` is an int or a NumPy Generator. Without one, tensors follow `torch.manual_seed`.
    """
    settings = BalancedSampling(count=count, positive_fraction=positive_fraction)
    if seed is None and is_tensor(assignment.box_index):
        seed = int(namespace(assignment.box_index).randint(2**62, ()))
    rng, chosen = np.random.default_rng(seed), []
    for row in assignment.host_index:
        positives, negatives = np.flatnonzero(row >= 0), np.flatnonzero(row == BACKGROUND)
        wanted = min(len(positives), int(settings.count * settings.positive_fraction))
        rest = min(len(negatives), settings.count - wanted)
        chosen.append(np.r_[rng.choice(positives, wanted, replace=False), rng.choice(negatives, rest, replace=False)])
    return _keep_only(assignment, chosen)


def mine_hard_negatives(assignment: Assignment, losses: Array, *, ratio: float = 3) -> Assignment:
    """Keep every positive, and in each image `ratio` times as many background anchors, highest loss first.

    An image with no positives keeps as many as it would for one, so that it still trains as background.

    Args:
        losses: Each anchor's loss as background, shaped like `box_index`. Ties go to the lowest anchor.
    """
    ratio, values = HardNegatives(ratio=ratio).ratio, np.atleast_2d(to_numpy(losses, "losses"))
    if values.shape != assignment.host_index.shape:
        raise AnchorboxError(
            f"losses has shape {values.shape}; it must match box_index, {assignment.host_index.shape}."
        )
    chosen = []
    for row, loss in zip(assignment.host_index, values, strict=True):
        positives, negatives = np.flatnonzero(row >= 0), np.flatnonzero(row == BACKGROUND)
        wanted = int(np.ceil(ratio * max(len(positives), 1)))
        if wanted < len(negatives):
            loss = loss[negatives]
            bar = np.partition(loss, -wanted)[-wanted]
            negatives = np.r_[negatives[loss > bar], negatives[loss == bar]][:wanted]
        chosen.append(np.r_[positives, negatives])
    return _keep_only(assignment, chosen)


def _keep_only(assignment: Assignment, chosen: list[Ints]) -> Assignment:
    box_index = np.full_like(assignment.host_index, IGNORED)
    for image, anchors in enumerate(chosen):
        box_index[image, anchors] = assignment.host_index[image, anchors]
    pairs = assignment.host_pairs
    kept = box_index[pairs.image, pairs.anchor] >= 0
    shaped = like(box_index.reshape(tuple(assignment.box_index.shape)), assignment.box_index)
    return Assignment(shaped, Pairs(*(column[kept] for column in pairs)))
