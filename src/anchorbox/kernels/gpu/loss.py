"""The class loss of a dense head and its gradient, in one pass over the logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.kernels import codes
from anchorbox.kernels.codes import ClassLoss
from anchorbox.kernels.gpu import faults
from anchorbox.kernels.gpu.faults import BAD_INDEX, BAD_LABEL, report
from anchorbox.kernels.gpu.iou import INFINITY
from anchorbox.kernels.gpu.jit import blocks, launch, power_of_two

_IGNORED = tl.constexpr(codes.IGNORED)
_TILE = 2048


@triton.jit
def _sigmoid_loss(logits, targets, GAMMA: tl.constexpr):
    """Cross-entropy * |target - probability|^gamma, and its slope."""
    small = tl.exp(-tl.abs(logits))
    high = 1 / (1 + small)
    chance = tl.where(logits > 0, high, small * high)
    series = small * (1 - small * (0.5 - small * (1 / 3 - small * 0.25)))  # Where 1 + small would round it away.
    entropy = tl.maximum(logits, 0.0) + tl.where(small < 0.02, series, tl.log(1 + small))
    entropy -= tl.where(targets > 0, logits, 0.0) * targets
    miss = chance - targets
    if GAMMA == 0:
        loss, slope = entropy, miss
    elif GAMMA == 2:
        loss, slope = entropy * miss * miss, miss * (miss * miss + 2 * entropy * small * high * high)
    else:
        miss = tl.where(tl.abs(miss) < 1e-30, 1e-30, miss)
        focus = tl.exp(GAMMA * tl.log(tl.abs(miss)))
        loss, slope = entropy * focus, focus * (miss + GAMMA * entropy * (small * high * high / miss))
    return loss, slope


# One program owns a few whole rows of one image's logits. With REDO, `gradient` already holds the result for a
# scale of 1, so nothing is done unless the scale is another. Only the GPU can know that without waiting.
@triton.jit(do_not_specialize=["count"])
def _class_loss(
    logits, box_index, labels, quality, weights, scale, anchor_losses, gradient, slots,
    image_stride, anchor_stride, column_stride, total, count, positive_weight, negative_weight,
    WIDTH: tl.constexpr, FIRST: tl.constexpr, STOP: tl.constexpr, BACKGROUND: tl.constexpr, GAMMA: tl.constexpr,
    REDO: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    factor = 1.0 if scale is None else tl.load(scale)
    if REDO:
        if factor == 1:
            return
    image, own = tl.program_id(1).to(tl.int64), tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column, places = tl.arange(0, COLUMNS)[None, :], image * total + own
    box = tl.load(box_index + places, own < total, _IGNORED)
    positive = (box >= 0) & (box < count)
    label = tl.load(labels + image * count + box, positive, 0)
    report(slots, BAD_INDEX, image, box, box >= count)
    report(slots, BAD_LABEL, image, box, (label < 0) | (label >= STOP - FIRST))
    hot = column == tl.where(positive, FIRST + label, BACKGROUND)[:, None]

    inside = (own < total)[:, None] & (column < WIDTH)
    at = logits + image * image_stride + own[:, None] * anchor_stride + column.to(tl.int64) * column_stride
    values = tl.load(at, inside, 0.0).to(anchor_losses.dtype.element_ty)
    if BACKGROUND >= 0:
        values = tl.where(column < WIDTH, values, -INFINITY)
        values -= tl.max(values, 1)[:, None]
        mass = tl.sum(tl.exp(values), 1)
        losses = tl.log(mass) - tl.sum(tl.where(hot, values, 0.0), 1)
        slopes = tl.exp(values) / mass[:, None] - tl.where(hot, 1.0, 0.0)
    else:
        target = 1.0 if quality is None else tl.load(quality + places, positive, 0.0)[:, None]
        entries, slopes = _sigmoid_loss(values, tl.where(hot, target, 0.0), GAMMA)
        balance = tl.where((column >= FIRST) & (column < STOP), tl.where(hot, positive_weight, negative_weight), 0.0)
        losses, slopes = tl.sum(entries * balance, 1), slopes * balance

    share = tl.where(box == _IGNORED, 0.0, tl.load(weights + image))
    tl.store(anchor_losses + places, losses * share, own < total)
    if gradient is not None:
        tl.store(gradient + places[:, None] * WIDTH + column, slopes * (share * factor)[:, None], inside)


def class_loss(
    logits: Tensor,
    box_index: Tensor,
    labels: Tensor,
    quality: Tensor | None,
    form: ClassLoss,
    weights: Tensor,
    scale: Tensor | None,
    gradient: Tensor | None,
    redo: bool,
) -> Tensor:
    """(B, A) losses from (B, A, C) logits and padded (B, G) labels. See the CPU kernel."""
    images, total, width = logits.shape
    losses = logits.new_empty((images, total), dtype=torch.promote_types(logits.dtype, torch.float32))
    columns = power_of_two(width)
    rows = max(_TILE // columns, 1)
    launch(
        _class_loss,
        (blocks(total, rows), images),
        *(logits, box_index, labels, quality, weights, scale, losses, gradient, faults.slots(logits.device)),
        *(*logits.stride(), total, labels.shape[1], form.positive_weight, form.negative_weight),
        WIDTH=width,
        FIRST=form.first,
        STOP=form.stop,
        BACKGROUND=form.background,
        GAMMA=form.gamma,
        REDO=redo,
        ROWS=rows,
        COLUMNS=columns,
        exact=False,
    )
    return losses
