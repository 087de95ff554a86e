"""`fit`: search for better anchors, and judge them with the real assigner on images that the search never saw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from anchorbox.anchors.configs.load import load_anchors
from anchorbox.anchors.layouts.base import StridedLayout, pair
from anchorbox.anchors.rules import MaxIoU
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.data.dataset import Dataset
from anchorbox.errors import AnchorboxError
from anchorbox.names import Size
from anchorbox.settings import Count, checked
from anchorbox.tuning.audit import DEFAULT_ANCHORS, NOTABLE, Audit, audit
from anchorbox.tuning.measure import MIN_CELLS
from anchorbox.tuning.placement import input_size, place
from anchorbox.tuning.search import SAMPLE, distinct_shapes, search

_LEAST_OBJECTS = 30
_HELD_OUT = 0.3
_MOST_JUDGED = 20_000
_COVERAGE_GAIN = 0.01  # New anchors must cover this much more of the objects,
_IOU_GAIN = 0.03  # or, where the rule covers nearly any shape, raise the mean best IoU by this much.
_BUDGETS = (1, 2, 3, 4, 6, 9, 12)


@dataclass(frozen=True)
class Trial:
    """Anchors fitted under some change, and judged on the held-out images. `missed` adds those too small to learn."""

    change: str
    anchors: int
    uncovered: float
    missed: float


@dataclass(frozen=True, repr=False)
class Fit:
    """The result of `fit`. Print it for the verdict.

    Attributes:
        spec: The anchors to use: the fitted ones, or the old ones where those are as good.
        before, after: Audits of the old and of the fitted anchors, on the held-out images.
        fitted_on: The images that the search saw; None if there were too few objects to search.
    """

    spec: AnchorSpec
    changed: bool
    before: Audit
    after: Audit
    fitted_on: Dataset | None
    seed: int
    per_cell: int | None

    def __repr__(self) -> str:
        return self.verdict

    @property
    def verdict(self) -> str:
        before, after = self.before.total, self.after.total
        if self.fitted_on is None:
            return f"{before.objects:,} objects are too few to fit to (under {_LEAST_OBJECTS}): keep {self.spec.name}."
        figures = (
            f"uncovered objects {before.share(before.uncovered):.1%} -> {after.share(after.uncovered):.1%}, "
            f"mean best IoU {before.mean_best_iou:.2f} -> {after.mean_best_iou:.2f}"
        )
        if not self.changed:
            return f"Keep {self.spec.name}: fitted anchors are no real gain ({figures})."
        return f"Fitted new anchors: {figures}. That is coverage, not AP; only training shows AP."

    @cached_property
    def notes(self) -> list[str]:
        """How it was judged, and anything odd about the result."""
        if self.fitted_on is None:
            return []
        seen, judged = place(self.fitted_on, self.spec, self.spec.input_size), self.after.outcome.placed
        sample = f"a sample of about {SAMPLE:,} of " * (len(seen) > SAMPLE)
        where = (
            "the same image, as there is no other"
            if judged.data is self.fitted_on
            else f"{len(judged.data):,} other images"
        )
        notes = [
            f"Searched on {sample}{len(seen):,} objects with seed {self.seed}; judged on {len(judged):,} in {where}."
        ]
        if (distinct := len(distinct_shapes(seen))) < len(self.after.outcome.usage):
            notes.append(
                f"The objects come in only {distinct} distinct size{'s' * (distinct > 1)}, fewer than the anchors."
            )
        if not self.changed:
            return notes
        everything = max(sum(use.positives for use in self.after.levels), 1)
        finest = min(use.stride for use in self.after.levels)
        if cramped := [use.stride for use in self.after.levels if min(w * h for w, h in use.shapes) < use.stride**2]:
            notes.append(
                f"Some anchors on stride {' and '.join(f'{stride:g}' for stride in cramped)} are smaller than their "
                f"cells, so of little use there. Prefer stride {finest / 2:g}, a larger input or tiles."
            )
        if idle := [f"{use.stride:g}" for use in self.after.levels if use.positives < 0.001 * everything]:
            notes.append(f"Almost no object uses stride {' or '.join(idle)}: of little use here.")
        return notes

    @cached_property
    def remedies(self) -> list[Trial]:
        """When shapes cannot help: the effect of a finer stride and of a larger input. Each is a new search."""
        outcome, base = self.after.outcome, self.before.outcome.spec
        if self.fitted_on is None or _missed(self.after) < NOTABLE:
            return []
        (width, height), trials = outcome.placed.size, [_trial("these strides and this size", self.after)]
        if isinstance(base.layout, StridedLayout) and not getattr(base.layout, "vgg", False):
            halved = [(x / 2 if x == y else (x / 2, y / 2)) for x, y in map(pair, base.layout.strides)]
            if (finest := min(pair(stride)[0] for stride in halved)) >= 2:
                finer = base.replace(layout=base.layout.replace(strides=halved))
                trials.append(self._refit(f"levels from stride {finest:g}", finer, (width, height), self.per_cell))
        return [*trials, self._refit(f"input {2 * width}x{2 * height}", base, (2 * width, 2 * height), self.per_cell)]

    @property
    def advice(self) -> str:
        if not self.remedies:
            return ""
        now, *others = self.remedies
        return (
            f"Shapes alone leave {now.missed:.0%} of objects uncovered or under {MIN_CELLS} cells wide. Refitted, "
            + ", and ".join(f"{trial.change} would leave {trial.missed:.0%}" for trial in others)
            + "."
        )

    @cached_property
    def curve(self) -> dict[int, Trial]:
        """Coverage against anchors a cell. Each point is a new search. Empty where the framework fixes the count."""
        base, size = self.before.outcome.spec, self.before.outcome.placed.size
        try:
            return {count: self._refit(f"{count} a cell", base, size, count) for count in _BUDGETS if self.fitted_on}
        except AnchorboxError:
            return {}

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        parts = ("verdict", "advice", "changed", "notes", "remedies", "spec")
        audits = {"before": self.before.to_dict(), "after": self.after.to_dict(), "curve": list(self.curve.values())}
        return msgspec.to_builtins({part: getattr(self, part) for part in parts} | audits)

    def _refit(self, change: str, spec: AnchorSpec, size: Size, per_cell: int | None) -> Trial:
        assert self.fitted_on is not None
        layout = search(place(self.fitted_on, spec, size), spec, per_cell, self.seed)
        return _trial(change, audit(self.before.outcome.placed.data, spec.replace(layout=layout), size))


def _missed(result: Audit) -> float:
    return result.total.share(result.uncovered + result.total.too_small)


def _trial(change: str, result: Audit) -> Trial:
    return Trial(change, len(result.outcome.grid), result.total.share(result.uncovered), _missed(result))


def fit(
    data: Dataset,
    spec: AnchorSpec | str = DEFAULT_ANCHORS,
    size: int | Size = 640,
    *,
    per_cell: int | None = None,
    seed: int = 0,
    on_progress: Callable[[float], object] = float,
) -> Fit:
    """Fit anchors to a set on the real grid, within what the spec's framework can express. Needs no images.

    Args:
        spec: A spec, or anything that `load_anchors` takes. Only its anchors' shapes change.
        size: The input's side, or its (width, height). The anchors are in pixels of that input.
        per_cell: Anchors a cell, if not as many as before.
        on_progress: Gets the share of the search that is done.
    """
    if not isinstance(data, Dataset):
        raise AnchorboxError(f"data must come from load_dataset(path), got {type(data).__name__}.")
    stock, per_cell = (
        load_anchors(spec).replace(input_size=input_size(size)),
        checked(per_cell, Count | None, "per_cell"),
    )
    if checked(seed, int, "seed") < 0:
        raise AnchorboxError(f"seed = {seed} is not valid. Pass 0 or more.")
    counts = np.bincount(place(data, stock, stock.input_size).image, minlength=len(data))
    if counts.sum() < _LEAST_OBJECTS:
        everything = audit(data, stock, size)
        return Fit(stock, False, everything, everything, None, seed, per_cell)

    fitted_on, held_out = _split(data, counts, seed)
    before = audit(held_out, stock, size)
    layout = search(place(fitted_on, stock, stock.input_size), stock, per_cell, seed, on_progress)
    fitted = stock.replace(name=f"{stock.name.removesuffix(' (fitted)')} (fitted)", layout=layout)
    after = audit(held_out, fitted, size)

    gain = before.total.share(before.uncovered - after.uncovered)
    lenient = not isinstance(stock.rule, MaxIoU) and after.mean_best_iou - before.mean_best_iou >= _IOU_GAIN
    # Whoever asks for another budget needs another head, so the old anchors are no answer.
    changed = gain >= _COVERAGE_GAIN or (lenient and gain >= 0) or len(after.outcome.grid) != len(before.outcome.grid)
    return Fit(fitted if changed else stock, changed, before, after, fitted_on, seed, per_cell)


def _split(data: Dataset, counts: np.ndarray, seed: int) -> tuple[Dataset, Dataset]:
    """Whole images go to one side or the other, since objects in one image are alike."""
    images = np.random.default_rng(seed).permutation(np.flatnonzero(counts))
    if len(images) == 1:
        return data, data
    wanted = min(_HELD_OUT * counts.sum(), _MOST_JUDGED)
    cut = int(np.clip(counts[images].cumsum().searchsorted(wanted), 1, len(images) - 1))
    return data.subset(images[cut:]), data.subset(images[:cut])
