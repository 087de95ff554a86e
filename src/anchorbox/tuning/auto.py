"""Anchors for a network of our own, where the levels and the input size are ours to choose too.

Training runs showed that what matters most is how many cells an object spans, far more than how well an anchor's
shape fits it. So this picks the stride and size first, and leaves shapes to ATSS, which adapts to each object.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anchorbox.anchors.layouts import PyramidLayout
from anchorbox.anchors.rules import ATSS
from anchorbox.anchors.spec import PAD_MULTIPLE, AnchorSpec
from anchorbox.arrays import Floats
from anchorbox.data.dataset import Dataset
from anchorbox.names import Size
from anchorbox.tuning.fit import fit
from anchorbox.tuning.measure import MIN_CELLS, measure
from anchorbox.tuning.placement import Placed, place

USUAL_SIDE = 320

_AFFORDABLE_SIDE, _LARGEST_SIDE = 448, 1024
_AMPLE_PIXELS = 24  # Smaller objects are found at the usual side, but their boxes gain from more pixels.
_STRIDES = (4, 8, 16, 32, 64, 128)
_ANCHOR_CELLS = 4  # An anchor's side, in cells of its level.
_WANTED_CELLS = 2  # What the small objects should span on the finest level.
_SMALL = 0.1  # "The small objects" are this quantile, with every class weighing the same.
_LEAST_USE = 0.02  # A level is kept if this share of objects, weighed likewise, need it.
_LEAST_LEVELS = 3  # ATSS sets its bar from all levels' candidates; with fewer, it is often above the best of them.
_SHALLOW, _SHALLOW_REACH = 16, 160  # At stride 16, a ResNet-18 sees about 200 px.
_WIDE_SPREAD = 5  # One shape serves until the middle 80% of aspect ratios span this factor.


@dataclass(frozen=True)
class Choice:
    spec: AnchorSpec
    summary: str


def choose_anchors(
    data: Dataset, size: Size | None = None, compose: Callable[[AnchorSpec], AnchorSpec] = lambda spec: spec
) -> Choice:
    """Levels, shapes and (unless given) the input size for a set. A rare class counts as much as a common one.

    `compose` gives a spec the rule, code and loss of the network that it is for.
    """
    usual = _spec((8, 16, 32), (1.0,), size or (USUAL_SIDE, USUAL_SIDE))
    placed = place(data, usual, usual.input_size)
    if not len(placed):
        return Choice(compose(usual), "There are no objects to choose anchors by, so these are the usual ones.")
    if size is None and (side := _input_side(data, _quantile(placed, placed.extent, _SMALL))) > USUAL_SIDE:
        placed = place(data, usual, (side, side))

    small = _quantile(placed, placed.extent, _SMALL)
    finest = 8 if small >= _WANTED_CELLS * 8 else 4
    low, middle, high = (_quantile(placed, placed.sides[:, 1] / placed.sides[:, 0], share) for share in (0.1, 0.5, 0.9))
    ratios = tuple(float(f"{ratio:.2g}") for ratio in ((low, middle, high) if high / low > _WIDE_SPREAD else (middle,)))
    strides = [stride for stride in _STRIDES if finest <= stride <= max(max(placed.size) // 4, finest)]

    # Each object needs the level whose anchors are nearest its size, or the next finer one.
    wanted = np.log2(placed.extent / _ANCHOR_CELLS / finest).clip(0, len(strides) - 1)
    first, last = math.floor(_quantile(placed, wanted, _LEAST_USE)), round(_quantile(placed, wanted, 1 - _LEAST_USE))
    last = min(max(last, first + _LEAST_LEVELS - 1), len(strides) - 1)  # Coarser levels cost almost nothing.
    first = max(min(first, last - _LEAST_LEVELS + 1), 0)
    spec = compose(_spec(tuple(strides[first : last + 1]), ratios, placed.size))
    if not isinstance(spec.rule, ATSS) and placed.class_weights(1) @ ~measure(placed, spec).passes > _LEAST_USE:
        spec = fit(data, spec, placed.size, per_cell=3).spec  # Only ATSS adapts to objects of any shape.
    return Choice(spec, _summary(spec, usual, placed))


def _input_side(data: Dataset, small: float) -> int:
    """For a set whose small objects are `small` pixels across at the usual side."""
    needed, ample = (USUAL_SIDE * pixels / small for pixels in (_WANTED_CELLS * _STRIDES[0], _AMPLE_PIXELS))
    photos = float(np.median(data.sizes.max(axis=1)))  # Enlarging them would add no detail.
    side = min(max(needed, min(ample, _AFFORDABLE_SIDE)), photos, _LARGEST_SIDE)
    return math.ceil(side / PAD_MULTIPLE) * PAD_MULTIPLE


def deepest_stride(data: Dataset, spec: AnchorSpec) -> int | None:
    """Where a backbone can be cut off; None for nowhere. Its last stage has most of the weights, and small objects
    gain nothing from its wide view."""
    placed = place(data, spec, spec.input_size)
    return _SHALLOW if len(placed) and _quantile(placed, placed.extent, 1 - _SMALL) <= _SHALLOW_REACH else None


def _spec(strides: tuple[int, ...], ratios: tuple[float, ...], size: Size) -> AnchorSpec:
    sizes = tuple((_ANCHOR_CELLS * stride,) for stride in strides)
    layout = PyramidLayout(strides=strides, sizes=sizes, aspect_ratios=(ratios,), offset=0.5)
    return AnchorSpec(
        name="auto", layout=layout, rule=ATSS(top_k=9 * len(ratios)), input_size=size, resize="pad-around"
    )


def _quantile(placed: Placed, values: Floats, share: float) -> float:
    return float(np.quantile(values, share, weights=placed.class_weights(1), method="inverted_cdf"))


def _summary(spec: AnchorSpec, usual: AnchorSpec, placed: Placed) -> str:
    grid, baseline = (each.grid(width=each.input_size[0], height=each.input_size[1]) for each in (spec, usual))
    cells, usual_cells = (sum(level.rows * level.columns for level in each.levels) for each in (grid, baseline))
    strides, shapes = spec.network_strides(), len(grid.levels[0].shapes)
    line = (
        f"Chose input {grid.width}x{grid.height}, strides {', '.join(map(str, strides))} and {shapes} "
        f"anchor{'s' * (shapes > 1)} a cell: {grid.width * grid.height / (baseline.width * baseline.height):.1f}x the "
        f"pixels and {cells / usual_cells:.1f}x the cells of strides 8 to 32 at {baseline.width}x{baseline.height}."
    )
    outcome = measure(placed, spec)
    if (lost := placed.class_weights(1) @ (~outcome.passes | outcome.too_small)) >= 0.05:
        line += f" {lost:.0%} of objects, by class, still span under {MIN_CELLS} cells or get no anchor: raise --size."
    return line
