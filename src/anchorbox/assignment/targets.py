"""From an assignment to training targets: the box, and so the offsets, that each positive pair should predict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anchorbox.anchors.codes import AnyCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, Ints, leader, like, require_finite, widened
from anchorbox.assignment.inputs import per_image_boxes, require_one_each
from anchorbox.assignment.result import Assignment
from anchorbox.coding.decode import usable_anchors
from anchorbox.coding.formulas import encode_boxes, encode_points, priors_of
from anchorbox.coding.quick import through_kernel
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.cpu.deltas import encode_deltas


def require_fitting(assignment: Assignment, counts: Sequence[int], anchors: int, *, look: bool = True) -> None:
    """Refuse an assignment that was made for other anchors or, if its values may be looked at, for other boxes."""
    *images, own = assignment.box_index.shape
    require_one_each(images[0] if images else 1, len(counts), "The assignment")
    if own != anchors:
        raise AnchorboxError(
            f"The assignment is for {own:,} anchors, but there are {anchors:,}. Assign on the same grid."
        )
    if not look:
        return
    pairs, sizes = assignment.host_pairs, np.array(counts)
    if (beyond := np.flatnonzero(pairs.box >= sizes[pairs.image])).size:
        image, row = pairs.image[beyond[0]], pairs.box[beyond[0]]
        raise AnchorboxError(
            f"The assignment points at box {row} of image {image}, which has {sizes[image]}. Pass the same boxes."
        )


def paired_rows(assignment: Assignment, counts: Sequence[int], anchors: int) -> Ints:
    """For each positive pair, its row among all images' boxes laid end to end."""
    require_fitting(assignment, counts, anchors)
    return (np.cumsum(counts) - counts)[assignment.host_pairs.image] + assignment.host_pairs.box


def encode(
    anchors: AnchorGrid | Array,
    boxes: Any,
    assignment: Assignment | None = None,
    *,
    code: AnyCode | None = None,
    activated: bool = False,
) -> Array:
    """The offsets that turn anchors into boxes. `decode` undoes it, within the code's clamps and reach.

    Args:
        anchors: A grid, or a plain (A, 4) xyxy array.
        boxes: What was given to `assign`. Without an assignment, (A, 4): one box for each anchor.
        code: Defaults to the grid's own, and for a plain array to `DeltaCode()`.
        activated: For a YOLO code, give the values after its sigmoids, not logits.

    Returns:
        (P, 4), one row for each of `assignment.pairs`.

    Example:
        >>> encode([[0, 0, 10, 10]], [[5, 0, 15, 10]]).tolist()
        [[0.5, 0.0, 0.0, 0.0]]
    """
    one_each = assignment is None and getattr(boxes, "ndim", 0) == 2
    if one_each and (offsets := through_kernel(encode_deltas, anchors, boxes, code)) is not None:
        return offsets
    source, (images, template) = usable_anchors(anchors), per_image_boxes(boxes, "boxes")
    targets, index = np.concatenate(images), None
    if assignment is not None:
        targets = targets[paired_rows(assignment, list(map(len, images)), len(source))]
        index = assignment.host_pairs.anchor
    elif len(targets) != len(source):
        raise AnchorboxError(f"There are {len(targets):,} boxes for {len(source):,} anchors. Pass an assignment.")
    if (empty := np.flatnonzero((targets[:, 2:] <= targets[:, :2]).any(axis=1))).size:
        raise AnchorboxError(f"The box {targets[empty[0]].tolist()} has no area, so it has no offsets. Drop it.")
    priors = priors_of(source, index, code, None)
    if (offsets := through_kernel(encode_deltas, priors.xyxy, targets, priors.code)) is None:
        offsets = encode_boxes(priors, targets, activated=activated)
    return like(offsets, leader(template, anchors))


def encode_landmarks(
    anchors: AnchorGrid | Array, landmarks: Any, assignment: Assignment, *, code: AnyCode | None = None
) -> Array:
    """(G, K, 2) x, y points for each box, or a list of them for a batch, to (P, 2K) offsets for the positive pairs."""
    source, images = usable_anchors(anchors), list(landmarks) if assignment.box_index.ndim == 2 else [landmarks]
    host = [like(widened(each, "landmarks"), None) for each in images]
    for each in host:
        if each.ndim != 3 or each.shape[1:] != (host[0].shape[1], 2):
            raise AnchorboxError(f"landmarks must have shape (G, K, 2), with one K for all images; got {each.shape}.")
        require_finite(each, "landmarks")
    points = np.concatenate(host)[paired_rows(assignment, list(map(len, host)), len(source))]
    return like(encode_points(priors_of(source, assignment.host_pairs.anchor, code, None), points), leader(*images))
