"""The search for anchors: differential evolution over a layout's knobs, scored on each object's real position."""

from collections.abc import Callable

import numpy as np

from anchorbox.anchors.grid import lay_levels
from anchorbox.anchors.layouts import AnyLayout
from anchorbox.anchors.rules import MaxIoU, OverlapRule, ShapeRatio
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Floats, Ints
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.cpu.coverage import trial_overlaps
from anchorbox.tuning.knobs import Knobs, knobs_of
from anchorbox.tuning.placement import Placed

SAMPLE = 4000
_CLASS_BALANCE = 0.5
# An IoU counts most on the level where the object spans about this many cells. With fewer it is placed badly, and
# with more it takes so many positives that it drowns the smaller classes.
_COMFORTABLE_CELLS = 4.3
_SOFTNESS = 0.03  # The width of the ramp that stands in for the rule's threshold, so that the search has a slope.
_IOU_WEIGHT = 0.3
_NO_RESCUE_WEIGHT = 2  # The ratio rule has no rescue, so an object that it misses is never learned at all.
_EXTREMES = 150
_POPULATION = 24
_DIGITS = 3


class _Objective:
    """Higher is better: the weighted share of objects covered, plus some of their IoU on levels that can see them."""

    def __init__(self, placed: Placed, spec: AnchorSpec, objects: Ints, weights: Floats) -> None:
        self.size, self.rule, self.weights = placed.size, spec.rule, (weights / weights.sum()).astype(np.float32)
        self.sides = np.ascontiguousarray(placed.sides[objects].T)
        centers, canvases = (
            (placed.xyxy[objects, :2] + placed.xyxy[objects, 2:]) / 2,
            placed.canvases[placed.image[objects]],
        )
        levels = lay_levels(spec.layout, *placed.size)
        self.gaps = np.empty((len(levels), 2, len(objects)), np.float32)
        for width, height in np.unique(canvases, axis=0).tolist():
            here = (canvases == (width, height)).all(axis=1)
            for gaps, level in zip(self.gaps, lay_levels(spec.layout, width, height), strict=True):
                cells = np.round((centers[here] - level.origin) / level.stride).clip(
                    0, (level.columns - 1, level.rows - 1)
                )
                gaps[:, here] = np.abs(centers[here] - level.origin - cells * level.stride).T
        strides = np.array([level.stride[0] for level in levels])
        span = placed.extent[objects] / strides[:, None] / _COMFORTABLE_CELLS
        comfort = np.minimum(span, 1 / span)
        self.credit = ((comfort / comfort.max(axis=0)) ** 3).astype(np.float32)
        if not isinstance(spec.rule, OverlapRule):  # A YOLO rule gives an object as many positives on any level.
            self.credit[:] = 1
        self._found = np.empty((3 if isinstance(spec.rule, ShapeRatio) else 2, len(objects)), np.float32)

    def __call__(self, layout: AnyLayout) -> float:
        levels = lay_levels(layout, *self.size)
        shapes = np.array([shape for level in levels for shape in level.shapes], np.float32)
        owners = np.array([index for index, level in enumerate(levels) for _ in level.shapes])
        trial_overlaps(self.sides, self.gaps, self.credit, shapes, owners, self._found)
        worth = _IOU_WEIGHT * self._found[1]
        if isinstance(self.rule, MaxIoU):
            worth += ((self._found[0] - self.rule.positive) / _SOFTNESS + 0.5).clip(0, 1)
        elif isinstance(self.rule, ShapeRatio):
            worth += _NO_RESCUE_WEIGHT * ((self._found[2] - 1 / self.rule.max_ratio) / _SOFTNESS + 0.5).clip(0, 1)
        return float((worth * self.weights).sum())


def search(
    placed: Placed, spec: AnchorSpec, per_cell: int | None, seed: int, on_progress: Callable[[float], object] = float
) -> AnyLayout:
    """The best layout found for the placed objects, within what the spec's framework can express."""
    rng, grid = np.random.default_rng(seed), spec.grid(width=placed.size[0], height=placed.size[1])
    knobs = knobs_of(grid, per_cell)
    if exact := _exact_layout(placed, knobs):
        return exact
    # Rare classes are drawn more often, and what the draw did not even out is left to the weights.
    weights = placed.class_weights(_CLASS_BALANCE)
    chance = np.minimum(weights * SAMPLE, 1) if len(placed) > SAMPLE else np.ones(len(placed))
    if isinstance(spec.rule, ShapeRatio):  # It misses only the most extreme objects, which a plain sample would lack.
        for values in (placed.extent, placed.sides[:, 1] / placed.sides[:, 0]):
            order = np.argsort(values)
            chance[order[:_EXTREMES]] = chance[order[-_EXTREMES:]] = 1
    objects = np.flatnonzero(rng.random(len(placed)) < chance)
    objective = _Objective(placed, spec, objects, weights[objects] / chance[objects])

    def build(genes: Floats) -> AnyLayout:
        values = np.exp(genes).tolist()
        return knobs.build(values[: knobs.sizes], values[knobs.sizes :])

    def score(genes: Floats) -> float:
        try:
            return objective(build(genes))
        except AnchorboxError:  # The framework's rounding left an anchor with no width.
            return -1

    log_sizes, log_ratios = np.log(placed.extent[objects]), np.log(objective.sides[1] / objective.sides[0])
    population = _first_population(knobs, log_sizes, log_ratios, grid.planes["stride_x"], rng)
    lowest = np.r_[[min(log_sizes.min(), 0)] * knobs.sizes, [log_ratios.min() - 0.7] * knobs.ratios]
    highest = np.r_[[log_sizes.max() + 0.7] * knobs.sizes, [log_ratios.max() + 0.7] * knobs.ratios]
    best = _evolve(score, population, lowest, highest, rng, on_progress)
    return build(np.log([float(f"{value:.{_DIGITS}g}") for value in np.exp(best)]))


def distinct_shapes(placed: Placed) -> Floats:
    """The different (width, height) pairs, to a hundredth of a pixel."""
    keys = np.unique(np.round(placed.sides * 100).clip(1).astype(np.int64) @ np.array([1 << 32, 1]))
    return np.column_stack(np.divmod(keys, 1 << 32)) / 100


def _exact_layout(placed: Placed, knobs: Knobs) -> AnyLayout | None:
    """When the objects have so few shapes that each can have an anchor of its own. Spare anchors are larger."""
    shapes = distinct_shapes(placed)
    sizes, ratios = np.sqrt(shapes.prod(axis=1)), shapes[:, 1] / shapes[:, 0]
    if knobs.kind == "crossed":
        sizes, ratios = np.unique(sizes.round(4)), np.unique(ratios.round(6))
    if len(sizes) > knobs.sizes or len(ratios) > knobs.ratios or not (knobs.paired or knobs.kind == "crossed"):
        return None
    more_sizes = sizes.max() * 1.5 ** np.arange(1, knobs.sizes - len(sizes) + 1)
    spare = np.arange(knobs.ratios - len(ratios))
    more_ratios = np.where(spare % 2, ratios.max() * 2.0 ** (spare // 2 + 1), ratios.min() / 2.0 ** (spare // 2 + 1))
    try:
        layout = knobs.build([*sizes, *more_sizes], [*ratios, *(np.ones(len(spare)) if knobs.paired else more_ratios)])
        lay_levels(layout, *placed.size)
    except AnchorboxError:
        return None
    return layout


def _first_population(
    knobs: Knobs, log_sizes: Floats, log_ratios: Floats, strides: Floats, rng: np.random.Generator
) -> Floats:
    """Each member takes its values from the objects, one from each band of the distribution."""

    def spread(values: Floats, count: int) -> Floats:
        shares = (np.arange(count) + rng.random((_POPULATION, count))) / max(count, 1)
        return np.quantile(values, shares) if count else shares

    sizes, ratios = spread(log_sizes, knobs.sizes), spread(log_ratios, knobs.ratios)
    if knobs.paired:
        ratios = np.median(log_ratios) + 0.5 * (rng.permuted(ratios, axis=1) - np.median(log_ratios))
    if knobs.kind == "crossed" and strides.max() > strides.min():
        # The levels multiply these sizes, so they need only span an octave or two at the small end.
        start = np.minimum(np.quantile(log_sizes, rng.uniform(0.02, 0.4, _POPULATION)), np.log(4 * strides.min()))
        sizes = start[:, None] + np.arange(knobs.sizes) / knobs.sizes * rng.uniform(0.5, 2.2, (_POPULATION, 1))
        # Half start with every object on the finest level. That suits small objects, and is otherwise easy to miss.
        span = np.linspace(np.quantile(log_sizes, 0.03), np.quantile(log_sizes, 0.97), knobs.sizes)
        sizes[::2] = span + rng.normal(0, 0.15, sizes[::2].shape)
    return np.hstack([sizes, ratios])


def _evolve(
    score: Callable[[Floats], float],
    population: Floats,
    lowest: Floats,
    highest: Floats,
    rng: np.random.Generator,
    on_progress: Callable[[float], object],
) -> Floats:
    """Differential evolution: each member moves towards a good one, and by the difference of two others."""
    members, genes = population.shape
    scores, generations = np.array([score(member) for member in population]), 24 + 3 * min(genes, 24)
    for generation in range(generations):
        leaders = population[rng.choice(np.argsort(-scores)[: members // 4], members)]
        first, second = population[rng.permutation(members)], population[rng.permutation(members)]
        moved = population + rng.uniform(0.4, 1, (members, 1)) * (leaders - population + first - second)
        trials = np.where(rng.random(population.shape) < 0.8, moved, population).clip(lowest, highest)
        trial_scores = np.array([score(trial) for trial in trials])
        better = trial_scores > scores
        population[better], scores[better] = trials[better], trial_scores[better]
        on_progress((generation + 1) / generations)
    return population[scores.argmax()]
