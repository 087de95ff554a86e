"""The anchors that a rule leaves out for where they lie."""

import functools

import numpy as np

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.rules import AnyRule, OverlapRule
from anchorbox.arrays import Array, Bools, namespace
from anchorbox.assignment.inputs import Size
from anchorbox.errors import AnchorboxError

_NONE_EXCLUDED = np.zeros(0, np.bool_)


def beyond_edge(anchors: AnchorGrid | Array, xyxy: Array, rule: AnyRule, size: Size | None) -> Array:
    """(A,) booleans of the same kind as `xyxy`; empty if the rule leaves out none."""
    if not isinstance(rule, OverlapRule) or (rule.border is None and not rule.ignore_centers_outside):
        return _NONE_EXCLUDED
    if isinstance(anchors, AnchorGrid):
        size = size or (anchors.width, anchors.height)
        if isinstance(xyxy, np.ndarray):
            return _beyond_edge_of_grid(anchors, rule, size)
    if size is None:
        raise AnchorboxError("This rule leaves out anchors at the border. Pass image_sizes=(width, height) as well.")
    return _outside(xyxy, rule, size)


@functools.lru_cache(maxsize=64)
def _beyond_edge_of_grid(grid: AnchorGrid, rule: OverlapRule, size: Size) -> Bools:
    return _outside(grid.xyxy, rule, size)


def _outside(xyxy: Array, rule: OverlapRule, size: Size) -> Array:
    (x1, y1, x2, y2), (width, height) = xyxy.T, size
    outside = namespace(xyxy).zeros_like(x1, dtype=bool)
    if (border := rule.border) is not None:
        outside |= (x1 < -border) | (y1 < -border) | (x2 > width + border) | (y2 > height + border)
    if rule.ignore_centers_outside:
        # A centre that lies on the edge can come out of float32 corners a hair inside it.
        outside |= (x1 + x2 >= 2 * width - 1e-3) | (y1 + y2 >= 2 * height - 1e-3)
    return outside
