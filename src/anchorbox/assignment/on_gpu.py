"""`assign` for CUDA tensors: the whole batch at once, and never a wait for the device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.rules import ATSS, AnyRule, BestShape, MaxIoU, OverlapRule, ShapeRatio
from anchorbox.arrays import Array, constant, like
from anchorbox.assignment.edges import beyond_edge
from anchorbox.assignment.inputs import padded_boxes, per_image_sizes, require_one_each
from anchorbox.assignment.result import Assignment, Pairs
from anchorbox.boxes.checks import box_rows
from anchorbox.kernels.codes import BACKGROUND, IGNORED, RESCUES
from anchorbox.kernels.dispatch import resident
from anchorbox.kernels.gpu.atss import assign_atss
from anchorbox.kernels.gpu.max_iou import assign_max_iou
from anchorbox.kernels.gpu.search import mark_regions
from anchorbox.kernels.gpu.yolo import assign_by_shape, plane_table


def assign_on_gpu(anchors: Any, boxes: Any, rule: AnyRule, ignore: Any, image_sizes: Any, device: Tensor) -> Assignment:
    """Gives (B, A), for one image too. `device` is any tensor there."""
    double = isinstance(rule, MaxIoU) and rule.precision == "float64"
    xyxy, table = corners_on(anchors, device, double=double), padded_boxes(boxes, "boxes", device, double=double)
    sizes = [None] * table.shape[0] if image_sizes is None else per_image_sizes(image_sizes, len(table))
    single = corners_on(anchors, device) if double else xyxy
    by_size = {size: beyond_edge(anchors, single, rule, size) for size in set(sizes)}
    excluded = torch.stack([by_size[size] for size in sizes]) if any(map(len, by_size.values())) else None
    crowded = None
    if ignore is not None:
        regions = padded_boxes(ignore, "ignore", device, double=double)
        require_one_each(len(regions), len(table), "ignore")
        threshold = constant((rule.ignore_threshold,), xyxy)
        crowded = mark_regions(xyxy, regions, threshold, rule.ignore_relative_to == "anchor")
        if isinstance(rule, OverlapRule) and rule.ignore_positives:
            excluded = crowded if excluded is None else excluded | crowded

    result = _run(rule, anchors, xyxy, excluded, table)
    if excluded is not None:
        result.box_index.masked_fill_(excluded, IGNORED)
    if crowded is not None:
        result.box_index.masked_fill_(crowded & (result.box_index == BACKGROUND), IGNORED)
    return result


def corners_on(anchors: AnchorGrid | Array, device: Tensor, *, double: bool = False) -> Tensor:
    """(A, 4), contiguous."""
    if isinstance(anchors, AnchorGrid):
        return resident(anchors, ("xyxy", double), device, lambda: anchors.xyxy64 if double else anchors.xyxy)
    return like(box_rows(anchors, "anchors"), device).to(torch.float64 if double else torch.float32).contiguous()


def _run(rule: AnyRule, grid: Any, xyxy: Tensor, excluded: Tensor | None, table: Tensor) -> Assignment:
    match rule:
        case MaxIoU():
            negative = rule.background_below(np.float64 if xyxy.dtype == torch.float64 else np.float32)
            limits = constant((rule.positive, negative, rule.rescue_min_iou), xyxy)
            return Assignment(assign_max_iou(xyxy, table, excluded, limits, RESCUES.index(rule.rescue)))
        case ATSS():
            starts = resident(grid, "level starts", xyxy, lambda: np.array(grid.level_starts, np.int32))
            top_k = min(rule.top_k, len(grid))
            room = table[..., 0].numel() * top_k * len(grid.levels)
            return Assignment(assign_atss(xyxy, table, excluded, starts, top_k), room=room)
        case BestShape():
            limit, options = rule.extra_iou, {"by_ratio": False, "neighbours": False}
        case ShapeRatio():
            limit, options = rule.max_ratio, {"by_ratio": True, "neighbours": rule.neighbours}
    planes = resident(grid, "planes", xyxy, lambda: plane_table(grid.planes))
    box_index, slots = assign_by_shape(table, planes, len(grid), constant((limit,), planes), **options)
    owners = torch.arange(slots.numel(), device=slots.device) // slots.shape[2]
    anchor, count = slots.flatten(), slots.shape[1]
    return Assignment(box_index, Pairs(owners // count, anchor.clip(0), torch.where(anchor >= 0, owners % count, -1)))
