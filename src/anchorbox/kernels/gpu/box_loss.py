"""The box loss of a delta code and its gradient. Only positives are read, and the host never learns which they are."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels.gpu.iou import NO_BOX
from anchorbox.kernels.gpu.jit import blocks, launch

KINDS = ("l1", "smooth-l1", "iou", "giou")
_SMOOTH_L1, _GIOU = (tl.constexpr(KINDS.index(kind)) for kind in ("smooth-l1", "giou"))
_BLOCK, _EPSILON = tl.constexpr(512), tl.constexpr(1e-12)


class BoxLoss(NamedTuple):
    """`settings` holds the code's 4 weights, its least and greatest log size, and smooth L1's beta (0 for L1)."""

    kind: str
    y_first: bool
    settings: Tensor


@triton.jit
def _other_axis(pairs):
    x, y = tl.split(pairs)
    return tl.join(y, x)


@triton.jit
def _share_below(a, b):
    """How much of min(a, b)'s slope goes to a. As in torch, a tie splits it."""
    return tl.where(a < b, 1.0, tl.where(a == b, 0.5, 0.0))


@triton.jit
def _smooth_l1(error, beta):
    size, width = tl.abs(error), tl.where(beta > 0, beta, 1.0)
    sign = tl.where(error > 0, 1.0, tl.where(error < 0, -1.0, 0.0))
    near = size < beta
    return tl.where(near, 0.5 * size * size / width, size - 0.5 * beta), tl.where(near, error / width, sign)


# One program owns a block of one image's anchors. Each value is a pair, for x and y. REDO is as in the class loss.
@triton.jit(do_not_specialize=["count"])
def _box_loss(
    offsets, anchors, boxes, box_index, weights, settings, scale, losses, quality, gradient,
    image_stride, anchor_stride, field_stride, total, count,
    KIND: tl.constexpr, Y_FIRST: tl.constexpr, REDO: tl.constexpr,
):  # fmt: skip
    factor = 1.0 if scale is None else tl.load(scale)
    if REDO:
        if factor == 1:
            return
    image, own = tl.program_id(1).to(tl.int64), tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    axis = tl.arange(0, 2)[None, :]
    field = 1 - axis if Y_FIRST else axis
    box = tl.load(box_index + image * total + own, own < total, -1)
    at = boxes + (image * count + box)[:, None] * 4 + axis
    positive = ((box >= 0) & (box < count))[:, None] & (axis >= 0)
    positive &= tl.load(at + 2, positive, NO_BOX) != NO_BOX
    goal_low, goal_high = tl.load(at, positive, 0.0), tl.load(at + 2, positive, 1.0)
    at = anchors + own[:, None] * 4 + axis
    anchor_low = tl.load(at, positive, 0.0)
    anchor_size, goal_size = tl.load(at + 2, positive, 1.0) - anchor_low, goal_high - goal_low
    fields = offsets + image * image_stride + own[:, None] * anchor_stride + field * field_stride
    shift = tl.load(fields, positive, 0.0).to(tl.float32)
    growth = tl.load(fields + 2 * field_stride, positive, 0.0).to(tl.float32)
    shift_weight, growth_weight = tl.load(settings + axis), tl.load(settings + 2 + axis)

    log_size = tl.minimum(tl.maximum(growth / growth_weight, tl.load(settings + 4)), tl.load(settings + 5))
    size, center = tl.exp(log_size) * anchor_size, shift / shift_weight * anchor_size + (anchor_low + 0.5 * anchor_size)
    low, high = center - 0.5 * size, center + 0.5 * size
    across = tl.minimum(high, goal_high) - tl.maximum(low, goal_low)
    down = _other_axis(tl.maximum(across, 0.0))
    shared = tl.maximum(across, 0.0) * down
    union = tl.maximum(size * _other_axis(size) + goal_size * _other_axis(goal_size) - shared, _EPSILON)
    if KIND <= _SMOOTH_L1:
        wanted_shift = ((goal_low + 0.5 * goal_size) - (anchor_low + 0.5 * anchor_size)) / anchor_size * shift_weight
        shift_loss, by_shift = _smooth_l1(shift - wanted_shift, tl.load(settings + 6))
        growth_loss, by_growth = _smooth_l1(
            growth - tl.log(goal_size / anchor_size) * growth_weight, tl.load(settings + 6)
        )
        loss = shift_loss + growth_loss
    else:
        loss, by_union, by_span = 1 - shared / union, shared / (union * union), tl.zeros_like(union)
        if KIND == _GIOU:
            span = size + goal_size - across
            hull = tl.maximum(span * _other_axis(span), _EPSILON)
            loss, by_union = loss + 1 - union / hull, by_union - 1 / hull
            by_span = union / (hull * hull) * _other_axis(span)
        by_size = by_union * _other_axis(size) + by_span
        by_across = tl.where(across >= 0, (-1 / union - by_union) * down, 0.0) - by_span
        at_high, at_low = _share_below(high, goal_high), _share_below(goal_low, low)
        by_shift = by_across * (at_high - at_low) * anchor_size / shift_weight
        by_growth = (by_size + 0.5 * by_across * (at_high + at_low)) * size / growth_weight
        by_growth = tl.where(log_size == growth / growth_weight, by_growth, 0.0)
        loss = 0.5 * loss + 0 * (shift + growth)  # Both axes hold it. Minima and maxima would hide a NaN.

    share, places = tl.where(positive, tl.load(weights + image), 0.0), image * total + own
    tl.store(losses + image * tl.num_programs(0) + tl.program_id(0), tl.sum(tl.sum(loss * share, 1), 0))
    if quality is not None:
        tl.store(quality + places, tl.max(shared / union, 1), own < total)
    if gradient is not None:
        out = gradient + places[:, None] * 4 + field
        tl.store(out, by_shift * (share * factor), (own < total)[:, None])
        tl.store(out + 2, by_growth * (share * factor), (own < total)[:, None])


def box_loss(
    offsets: Tensor,
    anchors: Tensor,
    boxes: Tensor,
    box_index: Tensor,
    form: BoxLoss,
    weights: Tensor,
    quality: Tensor | None,
    scale: Tensor | None,
    gradient: Tensor | None,
    redo: bool,
) -> Tensor:
    """Partial sums of the loss. Fills (B, A) `quality`, where positive, with the IoU of the predicted box."""
    images, total = box_index.shape
    losses = offsets.new_empty((images, blocks(total, _BLOCK.value)), dtype=torch.float32)
    launch(
        _box_loss,
        (losses.shape[1], images),
        *(offsets, anchors, boxes, box_index, weights, form.settings, scale, losses, quality, gradient),
        *(*offsets.stride(), total, boxes.shape[1]),
        KIND=KINDS.index(form.kind),
        Y_FIRST=form.y_first,
        REDO=redo,
    )
    return losses
