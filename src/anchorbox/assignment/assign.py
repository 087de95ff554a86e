"""`assign`: check the inputs, work out which anchors take part, and run the rule's kernel on each image."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.rules import ATSS, AnyRule, BestShape, MaxIoU, OverlapRule, Rule, ShapeRatio
from anchorbox.arrays import Array, Bools, Floats, Ints, leader, like
from anchorbox.assignment.edges import beyond_edge
from anchorbox.assignment.inputs import is_batch, per_image_boxes, per_image_sizes, require_one_each
from anchorbox.assignment.result import Assignment, Pairs
from anchorbox.boxes.checks import host_boxes
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.codes import BACKGROUND, IGNORED, RESCUES
from anchorbox.kernels.cpu.atss import assign_atss
from anchorbox.kernels.cpu.max_iou import assign_max_iou
from anchorbox.kernels.cpu.search import mark_regions, summarize_runs
from anchorbox.kernels.cpu.yolo import assign_best_shape, assign_shape_ratio
from anchorbox.kernels.dispatch import uses_triton
from anchorbox.kernels.planes import PLANE

_NO_PLANES = np.zeros(0, PLANE)
_DEFAULT_RULE = MaxIoU()


class Searchable(NamedTuple):
    """Anchors as the search kernel takes them: with planes for a regular grid, and with runs otherwise."""

    xyxy: Floats
    planes: NDArray[Any]
    runs: Floats


def assign(
    anchors: AnchorGrid | Array, boxes: Any, rule: AnyRule | None = None, *, ignore: Any = None, image_sizes: Any = None
) -> Assignment:
    """Decide which anchors learn which object, without ever building an objects x anchors table.

    Args:
        anchors: A grid, or for `MaxIoU` a plain (A, 4) xyxy array.
        boxes: (G, 4) xyxy in the same pixels, or a list of them for a batch. G may be 0.
        rule: Defaults to the grid's own, and for a plain array to `MaxIoU()`.
        ignore: Regions, such as crowds, in which anchors are not background. Given like `boxes`.
        image_sizes: (width, height) of each image inside a padded batch, for the border rules.

    Returns:
        An `Assignment`, as NumPy or torch like `boxes`. An object that touches no anchor gets none. For CUDA
        tensors the call does not wait for the GPU, so a bad box is raised by a later call, or by `check_gpu`.

    Example:
        >>> assign([[0, 0, 10, 10], [20, 0, 30, 10]], [[0, 0, 10, 8]]).box_index.tolist()
        [0, -1]
    """
    rule = resolve_rule(anchors, rule)
    device = leader(*boxes, anchors) if isinstance(boxes, list | tuple) else leader(boxes, anchors)
    # Caffe's rescue pairs boxes off one after another, which a GPU cannot do in parallel.
    if uses_triton(device) and not (isinstance(rule, MaxIoU) and rule.rescue == "caffe"):
        from anchorbox.assignment.on_gpu import assign_on_gpu

        found = assign_on_gpu(anchors, boxes, rule, ignore, image_sizes, device)
        return found if is_batch(boxes) else Assignment(found.box_index[0], found.listed, found.room)

    source = searchable(anchors, rule)
    images, template = per_image_boxes(boxes, "boxes", source.xyxy.dtype)
    regions = None
    if ignore is not None:
        regions = per_image_boxes(ignore, "ignore", source.xyxy.dtype)[0]
        require_one_each(len(regions), len(images), "ignore")
    sizes = None if image_sizes is None else per_image_sizes(image_sizes, len(images))

    box_index, listed = np.empty((len(images), len(source.xyxy)), np.int32), []
    for image, objects in enumerate(images):
        result, crowded = box_index[image], None
        excluded = beyond_edge(anchors, source.xyxy, rule, sizes[image] if sizes else None)
        if regions is not None and len(regions[image]):
            crowded = mark_regions(*source, regions[image], rule.ignore_threshold, rule.ignore_relative_to == "anchor")
            if isinstance(rule, OverlapRule) and rule.ignore_positives:
                excluded = excluded | crowded if len(excluded) else crowded
        if (pairs := _run(rule, anchors, source, excluded, objects, result)) is not None:
            listed.append(pairs)
        if len(excluded):
            np.copyto(result, IGNORED, where=excluded)
        if crowded is not None:
            np.copyto(result, IGNORED, where=crowded & (result == BACKGROUND))

    shaped = like(box_index if is_batch(boxes) else box_index[0], leader(template, anchors))
    if not listed:
        return Assignment(shaped)
    owners = np.repeat(np.arange(len(listed)), [pairs.shape[1] for pairs in listed])
    return Assignment(shaped, Pairs(owners, *np.concatenate(listed, axis=1)))


def resolve_rule(anchors: AnchorGrid | Array, rule: AnyRule | None) -> AnyRule:
    if rule is not None and not isinstance(rule, Rule):
        raise AnchorboxError(f"rule = {rule!r} is not a rule. Pass one such as MaxIoU(positive=0.5, negative=0.4).")
    if not isinstance(anchors, AnchorGrid):
        if rule is not None and not isinstance(rule, MaxIoU):
            raise AnchorboxError(f"{type(rule).__name__} needs levels and cells. Pass spec.grid(...), not an array.")
        return rule or _DEFAULT_RULE
    if (rule := rule or anchors.spec.rule) is None:
        raise AnchorboxError(
            f"{anchors.spec.name} has no assignment rule, because its framework publishes no training code. "
            "It can decode, but to assign, pass a rule of your own."
        )
    return rule


def searchable(anchors: AnchorGrid | Array, rule: AnyRule) -> Searchable:
    double = isinstance(rule, MaxIoU) and rule.precision == "float64"
    if isinstance(anchors, AnchorGrid):
        return _searchable_grid(anchors, double)
    xyxy = host_boxes(anchors, "anchors", np.float64 if double else np.float32).view()
    xyxy.flags.writeable = False  # As a grid's are, so that both share one compiled kernel.
    return Searchable(xyxy, _NO_PLANES, summarize_runs(xyxy))


@functools.lru_cache(maxsize=16)
def _searchable_grid(grid: AnchorGrid, double: bool) -> Searchable:
    xyxy = grid.xyxy64 if double else grid.xyxy
    if grid.spec.layout.clips_corners:  # Clipped shapes vary from cell to cell, so the closed form does not hold.
        return Searchable(xyxy, _NO_PLANES, summarize_runs(xyxy))
    return Searchable(xyxy, grid.planes, np.zeros((0, 6), xyxy.dtype))


def _run(rule: AnyRule, grid: Any, source: Searchable, excluded: Bools, boxes: Floats, out: Ints) -> Ints | None:
    """Fill `out`. Rules that can share an anchor also give their pairs."""
    match rule:
        case MaxIoU():
            negative, rescue = rule.background_below(source.xyxy.dtype.type), RESCUES.index(rule.rescue)
            assign_max_iou(*source, excluded, boxes, rule.positive, negative, rescue, rule.rescue_min_iou, out)
        case ATSS():
            assign_atss(source.xyxy, grid.planes, excluded, boxes, min(rule.top_k, len(grid)), out)
        case BestShape():
            return assign_best_shape(grid.planes, boxes, rule.extra_iou, out)
        case ShapeRatio():
            return assign_shape_ratio(grid.planes, boxes, rule.max_ratio, rule.neighbours, out)
    return None
