"""`postprocess` and `nms` for CUDA tensors. Only counts come back to the host, since they size the results."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from anchorbox.anchors.heads import Postprocessing
from anchorbox.arrays import Array, constant, is_tensor, widened
from anchorbox.assignment.inputs import Size
from anchorbox.kernels.codes import INDEX_MASK
from anchorbox.kernels.gpu.line_up import by_score, tidy
from anchorbox.kernels.gpu.nms import BROKEN, greedy_nms
from anchorbox.kernels.gpu.select import select
from anchorbox.postprocessing.candidates import Selection, not_finite
from anchorbox.postprocessing.detections import Detections
from anchorbox.postprocessing.finish import finish
from anchorbox.postprocessing.outputs import Output, Raw

_UNBROKEN = 2**63 - 1
_BUFFER, _SPARE = 1 << 17, 8  # Keys for one image, and at least this many times what a group keeps.


def nms_on_gpu(boxes: Tensor, scores: Array, labels: Array, iou_threshold: float, most: int | None) -> Tensor | None:
    """None for input that is empty, odd or bad, which the host then handles or explains."""
    shape, columns = boxes.shape, [scores] if labels is None else [scores, labels]
    if shape[1:] != (4,) or not shape[0] or (is_tensor(labels) and labels.is_floating_point()):
        return None
    if not all(is_tensor(each) and each.device == boxes.device and each.shape == shape[:1] for each in columns):
        return None
    groups = None if labels is None else labels.long().contiguous()
    ranked, order = by_score(widened(boxes).contiguous(), widened(scores).contiguous(), groups)
    kept = order.new_empty(min(most or shape[0], shape[0]))
    count = int(greedy_nms(*ranked, _threshold(iou_threshold, ranked.boxes), kept, order))
    return None if count < 0 else kept[:count]


def _threshold(iou_threshold: float, xyxy: Tensor) -> Tensor:
    return constant((_rounded_down(iou_threshold) if xyxy.dtype == torch.float32 else iou_threshold,), xyxy)


@functools.lru_cache(maxsize=64)
def _rounded_down(threshold: float) -> float:
    """To float32, so that comparing with it is comparing with the exact one."""
    rounded = np.float32(threshold)
    return float(np.nextafter(rounded, np.float32(0)) if float(rounded) > threshold else rounded)


def detections_on_gpu(raw: Raw, plan: Selection, sizes: Sequence[Size], settings: Postprocessing) -> list[Detections]:
    keys, counts = _best_keys(plan, settings)
    index, classes = (keys ^ INDEX_MASK) & INDEX_MASK, plan.classes[1] - plan.classes[0]
    scores, anchors, labels = (keys >> 32).int().view(torch.float32), index // classes * (keys > 0), index % classes
    image = constant(tuple(range(len(keys))), keys)[:, None]
    xyxy, marks = raw.decode(anchors, lambda output: _rows(output, image, anchors))
    xyxy = xyxy.float().contiguous()
    found = Detections(xyxy, scores, labels, anchors, marks)
    if settings.nms != "greedy":  # The other methods change scores or boxes as they go, one box after another.
        return [
            finish(found[place, :count].numpy(), raw.starts, place, size, settings).like(keys)
            for place, (count, size) in enumerate(zip(counts, sizes, strict=True))
        ]

    limits = constant(tuple(side for size in sizes for side in size), xyxy) if settings.clip else None
    states = tidy(xyxy, keys, limits, constant((settings.min_size,), xyxy))
    groups = None if settings.class_agnostic else labels
    if settings.nms_per_level:
        levels = torch.bucketize(anchors, constant(raw.starts, anchors), right=True)
        groups = levels if groups is None else levels + groups * len(raw.starts)
    measured = xyxy + constant((0, 0, 1, 1), xyxy) if settings.inclusive_nms else xyxy
    kept = keys.new_zeros((len(keys), min(settings.max_detections or keys.shape[1], keys.shape[1])))
    left = greedy_nms(measured, states, groups, _threshold(settings.iou_threshold, xyxy), kept)
    found, totals = found[image, kept], left.tolist()
    if -1 in totals:
        place, rank = (states == BROKEN.value).nonzero()[0].tolist()
        raise not_finite("An offset", place, int(anchors[place, rank]))
    return [found[place, :count] for place, count in enumerate(totals)]


def _best_keys(plan: Selection, settings: Postprocessing) -> tuple[Tensor, list[int]]:
    """(B, K) keys, best first and padded with 0, and how many each image has.

    If a group overflows its buffer, the best `room` of those in it give a bar that all of the true best reach too,
    and the pass is made again. Each one cuts the crowd by about the ratio of the two sizes.
    """
    some, shape = plan.scores.blocks[0].values, (plan.scores.images, plan.groups)
    above = int(np.float32(settings.score_threshold).view(np.int32)) + 1
    bars = some.new_full(shape, above << 32, dtype=torch.int64)
    size = max(_BUFFER // plan.groups, _SPARE * plan.room if settings.top_k else 1)
    while True:
        keys, status = bars.new_zeros((*shape, size)), bars.new_zeros(bars.numel() + 1)
        status[-1:].fill_(_UNBROKEN)
        for level, (values, start, _) in enumerate(plan.scores.blocks):
            gate = plan.objectness and plan.objectness.blocks[level].values[..., 0].reshape(values.shape[:3])
            what = plan.classes, plan.activation, settings.multi_label
            select(values, gate, start, *what, bars, keys, status, plan.group_of[level])
        *counts, broken = status.tolist()
        if broken != _UNBROKEN:
            raise not_finite("A score", broken >> 32, broken & INDEX_MASK)
        if (most := max(*counts, 1)) <= size:
            break
        if settings.top_k:
            bars = torch.maximum(bars, keys.topk(plan.room, dim=2, sorted=False).values.amin(2))
        else:
            size = most
    keys = keys[..., :most] if most <= plan.room else keys[..., :most].topk(plan.room, dim=2, sorted=False).values
    totals = np.minimum(counts, plan.room).reshape(shape).sum(axis=1).tolist()
    return keys.flatten(1).sort(dim=1, descending=True).values[:, : max(*totals, 1)].contiguous(), totals


def _rows(output: Output, image: Tensor, anchors: Tensor) -> Tensor:
    """(B, K, fields) float32 for each image's anchors."""
    rows = None
    for values, start, _ in output.blocks:
        inner = values.shape[2]
        own = anchors if len(output.blocks) == 1 else (anchors - start).clamp_(0, values.shape[1] * inner - 1)
        taken = values[:, 0][image, own] if values.shape[1] == 1 else values[image, own // inner, own % inner]
        rows = taken if rows is None else torch.where((anchors >= start)[..., None], taken, rows)
    return widened(rows).float()
