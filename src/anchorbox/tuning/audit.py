"""`audit`: which objects the anchors would teach, which they would not, and why."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from anchorbox.anchors.configs.load import load_anchors
from anchorbox.anchors.rules import MaxIoU
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Bools, Ints
from anchorbox.data.dataset import Dataset
from anchorbox.errors import AnchorboxError
from anchorbox.names import Size
from anchorbox.tuning.measure import CAUSES, MIN_CELLS, Outcome, measure
from anchorbox.tuning.placement import input_size, place

DEFAULT_ANCHORS = "torchvision-retinanet"
SIZE_EDGES = (8, 16, 32, 64, 128, 256)
NOTABLE = 0.05  # A share of objects below this is not worth acting on.

_WORST = 12
_LEAST_IN_CLASS = 10


@dataclass(frozen=True)
class Tally:
    """Counts for a group of objects. `covered`, `rescued`, `taken` and `unmatched` add up to `objects`.

    Attributes:
        covered: Passes the rule, and has a positive.
        rescued: Has a positive only through the rescue.
        taken: Has none, because a neighbour took its anchor.
        unmatched: Has none, and would have none alone.
        uncovered: No anchor passes the rule without a rescue. `causes` splits these into size, shape and stride.
        too_small: Covered, but spans too few cells to be learned.
    """

    objects: int
    covered: int
    rescued: int
    taken: int
    unmatched: int
    uncovered: int
    causes: dict[str, int]
    too_small: int
    mean_best_iou: float
    positives_per_object: float

    def share(self, count: float) -> float:
        return count / max(self.objects, 1)


@dataclass(frozen=True)
class LevelUse:
    stride: float
    positives: int
    shapes: list[tuple[float, float]]
    positives_by_shape: list[int]


@dataclass(frozen=True)
class Miss:
    """One badly served object. `xyxy` and `best_anchor` are in the photo's pixels, and `size` in the input's."""

    image: str
    image_index: int
    label_file: str
    class_name: str
    xyxy: list[float]
    size: list[float]
    best_iou: float
    best_anchor: list[float] | None
    positives: int
    reason: str


@dataclass(frozen=True, repr=False)
class Audit:
    """What a spec's own rule does with a set's objects. Print it for the verdict."""

    outcome: Outcome

    def __repr__(self) -> str:
        return f"{self.verdict} {self.advice}"

    @property
    def objects(self) -> int:
        return self.total.objects

    @property
    def uncovered(self) -> int:
        return self.total.uncovered

    @property
    def mean_best_iou(self) -> float:
        return self.total.mean_best_iou

    @cached_property
    def total(self) -> Tally:
        return self._tallies(np.zeros(len(self.outcome.placed), np.int64), 1)[0]

    @cached_property
    def by_class(self) -> dict[str, Tally]:
        names = self.outcome.placed.data.class_names
        tallies = self._tallies(self.outcome.placed.labels, len(names))
        return {name: tally for name, tally in zip(names, tallies, strict=True) if tally.objects}

    @cached_property
    def by_size(self) -> dict[str, Tally]:
        """By the side of a square of the object's area, in the input's pixels."""
        names = [f"{low}-{high} px" for low, high in zip((0, *SIZE_EDGES), SIZE_EDGES, strict=False)] + [
            f"{SIZE_EDGES[-1]}+ px"
        ]
        tallies = self._tallies(np.digitize(self.outcome.placed.extent, SIZE_EDGES), len(names))
        return {name: tally for name, tally in zip(names, tallies, strict=True) if tally.objects}

    @cached_property
    def levels(self) -> list[LevelUse]:
        grid, uses = self.outcome.grid, []
        for index, level in enumerate(grid.levels):
            counts = self.outcome.usage[grid.planes["level"] == index].tolist()
            shapes = [(round(w, 2), round(h, 2)) for w, h in level.shapes]
            uses.append(LevelUse(round(level.stride[0], 2), sum(counts), shapes, counts))
        return uses

    @property
    def unused_shapes(self) -> list[tuple[float, float]]:
        return [
            s for use in self.levels for s, count in zip(use.shapes, use.positives_by_shape, strict=True) if not count
        ]

    @cached_property
    def worst(self) -> list[Miss]:
        """The worst object of each of the worst files: no positive first, and then the lowest IoU."""
        outcome, placed = self.outcome, self.outcome.placed
        troubled = np.flatnonzero(~outcome.passes | outcome.taken | outcome.too_small)
        troubled = troubled[np.lexsort((outcome.best_iou[troubled], outcome.positives[troubled] > 0))]
        first_of_file = np.sort(np.unique(placed.image[troubled], return_index=True)[1])
        return [self._miss(index) for index in troubled[first_of_file[:_WORST]].tolist()]

    @property
    def verdict(self) -> str:
        total, spec, (width, height) = self.total, self.outcome.spec, self.outcome.placed.size
        if not total.objects:
            return "There are no objects to audit."
        need = f"no anchor at IoU {spec.rule.positive:g}" if isinstance(spec.rule, MaxIoU) else "no positive anchor"
        line = f"{total.share(total.uncovered):.1%} of {total.objects:,} objects have {need}"
        line += f" with {spec.name} at {width}x{height}"
        if total.share(total.uncovered) >= NOTABLE:
            line += f", mostly because of {max(total.causes, key=total.causes.__getitem__)}"
        if total.share(total.too_small) >= NOTABLE:
            line += f"; {total.share(total.too_small):.0%} more span under {MIN_CELLS} cells, too few to be learned"
        if total.share(total.taken) >= NOTABLE:
            line += f"; {total.share(total.taken):.0%} lose their anchor to a neighbour"
        if worst := self._worst_class():
            line += f". Worst class: {worst}, with {self._trouble(self.by_class[worst]):.0%} uncovered or too small"
        return line + "."

    @property
    def advice(self) -> str:
        total, outcome = self.total, self.outcome
        if not total.objects:
            return "Check the path, the split and the label problems."
        if max(self._trouble(total), total.share(total.taken)) < NOTABLE and not self._worst_class():
            return "The anchors fit: keep them."
        finest = min(use.stride for use in self.levels)
        tiny = outcome.placed.extent < MIN_CELLS * finest
        if tiny.mean() < NOTABLE and outcome.placed.class_weights(1)[tiny].sum() < NOTABLE:
            return "Run `anchorbox fit` for better shapes."
        return (
            f"{tiny.mean():.0%} of objects are under {MIN_CELLS * finest:g} px here, which no anchor shape can fix: "
            f"use stride {finest / 2:g}, a larger input or tiles. `anchorbox fit` measures each, and fits the rest."
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        head = {
            "verdict": self.verdict,
            "advice": self.advice,
            "anchors": self.outcome.spec.name,
            "size": self.outcome.placed.size,
        }
        parts = ("by_class", "by_size", "levels", "unused_shapes", "worst")
        return msgspec.to_builtins(head | vars(self.total) | {part: getattr(self, part) for part in parts})

    @staticmethod
    def _trouble(tally: Tally) -> float:
        return tally.share(tally.uncovered + tally.too_small)

    def _worst_class(self) -> str | None:
        """A class that is served badly, and clearly worse than the set as a whole."""
        troubles = {
            name: self._trouble(tally) for name, tally in self.by_class.items() if tally.objects >= _LEAST_IN_CLASS
        }
        worst = max(troubles, key=troubles.__getitem__, default=None)
        return worst if worst and troubles[worst] > self._trouble(self.total) + 3 * NOTABLE else None

    def _tallies(self, group: Ints, groups: int) -> list[Tally]:
        outcome, learns = self.outcome, self.outcome.positives > 0
        objects = np.bincount(group, minlength=groups)

        def count(chosen: Bools) -> list[int]:
            return np.bincount(group[chosen], minlength=groups).tolist()

        causes = {name: count(outcome.cause == index) for index, name in enumerate(CAUSES)}
        columns: dict[str, list[Any]] = {
            "objects": objects.tolist(),
            "covered": count(outcome.passes & learns),
            "rescued": count(outcome.rescued),
            "taken": count(outcome.taken),
            "unmatched": count(~learns & ~outcome.taken),
            "uncovered": count(~outcome.passes),
            "causes": [{name: counts[index] for name, counts in causes.items()} for index in range(groups)],
            "too_small": count(outcome.too_small),
            "mean_best_iou": (np.bincount(group, outcome.best_iou, groups) / objects.clip(1)).tolist(),
            "positives_per_object": (np.bincount(group, outcome.positives, groups) / objects.clip(1)).tolist(),
        }
        return [Tally(**{name: column[index] for name, column in columns.items()}) for index in range(groups)]

    def _miss(self, index: int) -> Miss:
        outcome, placed = self.outcome, self.outcome.placed
        image = int(placed.image[index])
        anchor = (outcome.best_anchor[index] - np.tile(placed.shifts[image], 2)) / np.tile(placed.scales[image], 2)
        reason = "too few cells" if outcome.passes[index] else CAUSES[outcome.cause[index]]
        return Miss(
            image=placed.data.images[image].name,
            image_index=image,
            label_file=str(placed.data.images[image].label_file),
            class_name=placed.data.class_names[placed.labels[index]],
            xyxy=[round(value, 2) for value in placed.data.xyxy[placed.rows[index]].tolist()],
            size=[round(value, 1) for value in placed.sides[index].tolist()],
            best_iou=float(outcome.best_iou[index]),
            best_anchor=anchor.round(2).tolist() if np.isfinite(anchor).all() else None,
            positives=int(outcome.positives[index]),
            reason="taken by a neighbour" if outcome.taken[index] else reason,
        )


def audit(data: Dataset, spec: AnchorSpec | str = DEFAULT_ANCHORS, size: int | Size = 640) -> Audit:
    """Resize the labels as the detector would, lay the real grid, and run the spec's own rule. Needs no images.

    Args:
        spec: A spec, or anything that `load_anchors` takes.
        size: The input's side, or its (width, height).
    """
    if not isinstance(data, Dataset):
        raise AnchorboxError(f"data must come from load_dataset(path), got {type(data).__name__}.")
    anchors = load_anchors(spec)
    return Audit(measure(place(data, anchors, input_size(size)), anchors))
