"""What each framework lets its users change about its anchors, in one common form: some sizes and some ratios.

Sizes are pixels, on the finest level where levels share them. Ratios are height / width.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from anchorbox.anchors import layouts
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.layouts import AnyLayout
from anchorbox.anchors.layouts.base import pair, tall
from anchorbox.errors import AnchorboxError

type Numbers = Sequence[float]


class Knobs(NamedTuple):
    """`kind` "crossed" pairs every size with every ratio on every level; "listed" sizes are each used once."""

    kind: Literal["crossed", "listed"]
    sizes: int
    ratios: int
    build: Callable[[Numbers, Numbers], AnyLayout]
    paired: bool = False  # Size i goes with ratio i.


def knobs_of(grid: AnchorGrid, per_cell: int | None) -> Knobs:
    """The knobs of the grid's layout, with its own number of anchors a cell or else `per_cell`."""
    layout = grid.spec.layout
    if isinstance(layout, layouts.ShapeLayout):
        return _free_shapes(layout, grid, per_cell)
    if isinstance(layout, layouts.TorchvisionSSDLayout | layouts.CaffeSSDLayout | layouts.TFSSDLayout):
        if per_cell is not None:
            raise AnchorboxError("An SSD's anchors a cell follow from its ratios, so --per-cell does not apply.")
        return _ssd_ladder(layout, grid)
    if isinstance(layout, layouts.MediaPipeLayout):
        raise AnchorboxError("MediaPipe's anchors mark only positions, so they have no shapes to fit.")

    shapes = grid.levels[0].shapes
    ratios = _own_ratio_count(layout) if per_cell is None else _most_ratios(per_cell)
    sizes = (per_cell or len(shapes)) // ratios
    strides = [pair(stride)[0] for stride in getattr(layout, "strides", (1,))]

    def per_level(values: Numbers) -> list[list[float]]:
        return [[value * stride / strides[0] for value in values] for stride in strides]

    def build(values: Numbers, tall_ratios: Numbers) -> AnyLayout:
        values, tall_ratios = sorted(values), sorted(tall_ratios)
        wide_ratios = [1 / ratio for ratio in reversed(tall_ratios)]
        match layout:
            case layouts.TorchvisionLayout() | layouts.PyramidLayout():
                return layout.replace(sizes=per_level(values), aspect_ratios=[tall_ratios])
            case layouts.MMDetLayout():
                base = layout.base_sizes[0] if layout.base_sizes else strides[0]
                return layout.replace(scales=[value / base for value in values], ratios=tall_ratios)
            case layouts.FasterRCNNLayout():
                return layout.replace(scales=[value / layout.base_size for value in values], ratios=tall_ratios)
            case layouts.TFGridLayout() | layouts.RelativeLayout():
                x, y = layout.base_size if isinstance(layout, layouts.TFGridLayout) else (grid.width, grid.height)
                scales = [value / math.sqrt(x * y) for value in values]
                return layout.replace(scales=scales, aspect_ratios=[ratio * y / x for ratio in wide_ratios])
            case layouts.TFMultiscaleLayout():
                scale = values[0] / strides[0]
                return layout.replace(anchor_scale=scale, aspect_ratios=wide_ratios, scales_per_octave=sizes)
            case layouts.EfficientDetLayout():
                return layout.replace(
                    anchor_scale=[values[0] / strides[0]], aspect_ratios=wide_ratios, num_scales=sizes
                )

    # These two space their scales evenly over an octave, so only the first is free.
    free_sizes = 1 if isinstance(layout, layouts.TFMultiscaleLayout | layouts.EfficientDetLayout) else sizes
    return Knobs("crossed", free_sizes, ratios, build)


def _own_ratio_count(layout: AnyLayout) -> int:
    if isinstance(layout, layouts.TorchvisionLayout | layouts.PyramidLayout):
        return len(layout.aspect_ratios[0])
    return len(getattr(layout, "ratios", None) or getattr(layout, "aspect_ratios", ()))


def _most_ratios(per_cell: int) -> int:
    """Levels already spread the sizes, so of two factors the larger goes to ratios."""
    return min(count for count in range(1, per_cell + 1) if per_cell % count == 0 and count**2 >= per_cell)


def _free_shapes(layout: layouts.ShapeLayout, grid: AnchorGrid, per_cell: int | None) -> Knobs:
    counts = [per_cell or len(level.shapes) for level in grid.levels]
    fine_to_coarse = np.argsort([level.stride[0] for level in grid.levels], kind="stable").tolist()
    # The face detectors take one number an anchor, and they are the only framework layouts without a YOLO rule.
    squares = all(w == h for level in layout.shapes for w, h in level) and grid.spec.head.background is not None

    def build(sizes: Numbers, ratios: Numbers) -> AnyLayout:
        shapes = iter(tall(*both) for both in sorted(zip(sizes, ratios or [1.0] * len(sizes), strict=True)))
        by_level = {level: [next(shapes) for _ in range(counts[level])] for level in fine_to_coarse}
        return layout.replace(shapes=[by_level[level] for level in range(len(counts))])

    return Knobs("listed", sum(counts), 0 if squares else sum(counts), build, paired=not squares)


def _ssd_ladder(
    layout: layouts.TorchvisionSSDLayout | layouts.CaffeSSDLayout | layouts.TFSSDLayout, grid: AnchorGrid
) -> Knobs:
    levels = len(grid.levels)
    if isinstance(layout, layouts.TFSSDLayout):
        side = min(grid.width, grid.height)

        def build_tensorflow(sizes: Numbers, ratios: Numbers) -> AnyLayout:
            return layout.replace(scales=[size / side for size in sorted(sizes)], aspect_ratios=[1 / r for r in ratios])

        return Knobs("listed", levels + 1, len(layout.aspect_ratios), build_tensorflow)

    def build(sizes: Numbers, ratios: Numbers) -> AnyLayout:
        # Each ratio comes with its inverse, and Caffe skips a ratio of 1 or a repeat.
        spread = [value + 0.01 * place for place, value in enumerate(sorted(max(r, 1 / r) for r in ratios), 1)]
        sizes, chosen = sorted(sizes), [spread[: len(own)] for own in layout.aspect_ratios]
        if isinstance(layout, layouts.TorchvisionSSDLayout):
            side = math.sqrt(grid.width * grid.height)
            return layout.replace(scales=[size / side for size in sizes], aspect_ratios=chosen)
        rungs = [[max(round(size), 1)] for size in sizes]
        return layout.replace(min_sizes=rungs[:-1], max_sizes=layout.max_sizes and rungs[1:], aspect_ratios=chosen)

    return Knobs("listed", levels + 1, max(map(len, layout.aspect_ratios)), build)
