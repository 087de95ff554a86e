"""Run a spec's own rule on the real grid, and record what became of every object."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.rules import ATSS, AnyRule, BestShape, MaxIoU, ShapeRatio
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.assignment.assign import assign, resolve_rule, searchable
from anchorbox.assignment.edges import beyond_edge
from anchorbox.kernels.cpu.coverage import best_anchors
from anchorbox.tuning.placement import Placed

MIN_CELLS = 1.5  # Objects narrower than this many cells were barely learned; see docs/fitting.md.
CAUSES = ("size", "shape", "stride")

_ANCHORS_AT_ONCE = 1 << 20  # Of `box_index`, so that it is still in the CPU's cache when it is read back.


@dataclass(frozen=True, eq=False)
class Outcome:
    """One entry for each object of `placed`, unless it says otherwise.

    Attributes:
        passes: Some anchor passes the rule for it, without a rescue.
        eligible: It would have a positive if it were alone in its image.
        stride: That of the finest level on which it has a positive; inf if it has none.
        usage: For each shape of each level, in order, how many positives it has.
    """

    placed: Placed
    spec: AnchorSpec
    grid: AnchorGrid
    best_iou: Floats
    best_anchor: Floats
    positives: Ints
    passes: Bools
    eligible: Bools
    stride: Floats
    usage: Ints

    @property
    def rescued(self) -> Bools:
        return ~self.passes & (self.positives > 0)

    @property
    def taken(self) -> Bools:
        """Left with no positive because a neighbour took its anchor."""
        return self.eligible & (self.positives == 0)

    @property
    def too_small(self) -> Bools:
        """Passes the rule, but spans too few cells to be learned."""
        return self.passes & (self.positives > 0) & (self.placed.extent < MIN_CELLS * self.stride)

    @cached_property
    def cause(self) -> Ints:
        """For objects that do not pass, an index into `CAUSES`; otherwise -1.

        Stride: an anchor would pass if it sat on the object. Shape: one of that size would, with other
        proportions. Size: none would.
        """
        missed, rule = np.flatnonzero(~self.passes), self.spec.rule
        sides = self.placed.sides[missed]
        area, (fits, sized) = sides.prod(axis=1), np.zeros((2, len(missed)), np.bool_)
        bar = rule.positive if isinstance(rule, MaxIoU) else rule.max_ratio**-2 if isinstance(rule, ShapeRatio) else 0.5
        for width, height in {shape for level in self.grid.levels for shape in level.shapes}:
            shared = np.minimum(sides[:, 0], width) * np.minimum(sides[:, 1], height)
            fits |= shared >= bar * (area + width * height - shared)
            sized |= np.minimum(area, width * height) >= bar * np.maximum(area, width * height)
        if isinstance(rule, ShapeRatio):  # Position plays no part in it.
            fits[:] = False
        elif isinstance(rule, ATSS):  # Any shape will do, if a cell's centre falls inside the object.
            fits |= self.eligible[missed] | (sides.min(axis=1) < self.grid.planes["stride_x"].min())
        cause = np.full(len(self.passes), -1)
        cause[missed] = np.where(fits, 2, sized)
        return cause


def measure(placed: Placed, spec: AnchorSpec) -> Outcome:
    whole = spec.grid(width=placed.size[0], height=placed.size[1])
    rule, count = resolve_rule(whole, None), len(placed)
    best_iou, best_anchor = np.zeros(count), np.zeros((count, 4), np.float32)
    positives, paired, stride = np.zeros(count, np.int64), np.zeros(count, np.bool_), np.full(count, np.inf)
    usage = np.zeros(len(whole.planes), np.int64)

    for (width, height), objects in placed.by_canvas():
        grid = spec.grid(width=width, height=height)
        source = searchable(grid, rule)
        boxes = placed.xyxy[objects].astype(source.xyxy.dtype)
        best_iou[objects], nearest = best_anchors(*source, beyond_edge(grid, source.xyxy, rule, None), boxes)
        best_anchor[objects] = np.where(nearest[:, None] >= 0, grid.xyxy[nearest], np.nan)

        anchors, owners, kept = _pairs(grid, rule, boxes, placed.image[objects])
        paired[objects[owners]] = True
        planes, owners = grid.plane_of(anchors[kept]), objects[owners[kept]]
        positives += np.bincount(owners, minlength=count)
        usage += np.bincount(planes, minlength=len(usage))
        np.minimum.at(stride, owners, np.sqrt(grid.planes["stride_x"] * grid.planes["stride_y"])[planes])

    passes = eligible = paired
    if isinstance(rule, MaxIoU):
        passes = best_iou >= np.dtype(rule.precision).type(rule.positive)
        eligible = passes | ((rule.rescue is not None) & (best_iou > 0) & (best_iou >= rule.rescue_min_iou))
    elif isinstance(rule, ATSS):
        eligible = paired | _would_pass_alone(placed, spec, np.flatnonzero(~paired))
    return Outcome(placed, spec, whole, best_iou, best_anchor, positives, passes, eligible, stride, usage)


def _pairs(grid: AnchorGrid, rule: AnyRule, boxes: Floats, image: Ints) -> tuple[Ints, Ints, Bools]:
    """Anchors and rows of `boxes`, and which of those pairs are trained: in Darknet a shared anchor learns one."""
    starts = np.r_[0, np.flatnonzero(np.diff(image)) + 1, len(boxes)]
    step, found = max(_ANCHORS_AT_ONCE // len(grid), 1), []
    for first in range(0, len(starts) - 1, step):
        edges = starts[first : first + step + 1]
        result = assign(grid, [boxes[start:stop] for start, stop in itertools.pairwise(edges)], rule)
        pairs = result.host_pairs
        kept = (result.host_index[pairs.image, pairs.anchor] == pairs.box) | (not isinstance(rule, BestShape))
        found.append((pairs.anchor, edges[pairs.image] + pairs.box, kept))
    anchors, owners, kept = map(np.concatenate, zip(*found, strict=True))
    return anchors, owners, kept


def _would_pass_alone(placed: Placed, spec: AnchorSpec, doubtful: Ints) -> Bools:
    alone = np.zeros(len(placed), np.bool_)
    alone[doubtful] = True
    for (width, height), objects in placed.by_canvas():
        if len(objects := objects[alone[objects]]):
            grid, alone[objects] = spec.grid(width=width, height=height), False
            owners = _pairs(grid, resolve_rule(grid, None), placed.xyxy[objects], np.arange(len(objects)))[1]
            alone[objects[owners]] = True
    return alone
