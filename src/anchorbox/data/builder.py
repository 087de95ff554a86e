"""Collects what readers find, then checks every box at once. A bad row becomes a Problem and never costs the set."""

import itertools
import math
import warnings
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anchorbox.arrays import Bools, Floats
from anchorbox.data.dataset import NO_CLASS, Dataset
from anchorbox.data.finder import ImageFinder, ImageRef
from anchorbox.data.images import image_size
from anchorbox.data.problems import Problem
from anchorbox.data.shapes import Box
from anchorbox.errors import AnchorboxError, AnchorboxWarning

UNMEASURED = "was not found to measure"

_ROUNDING = 1e-4  # Of the image's side. An overshoot this small comes from printing fractions, not from the labeller.
_LARGEST = 2**24  # Beyond this float32 cannot tell pixels apart.


class Part(NamedTuple):
    """Labels of one split in one place. Nothing is opened until `read` is called."""

    split: str | None
    source: Path
    read: Callable[[Builder], None]
    in_whole: bool = True  # False where other parts of the set hold the same images.
    in_splits: bool = True  # False for a part that serves only to read the whole set.


class Builder:
    def __init__(self, source: Path, finder: ImageFinder) -> None:
        self.source, self.finder = source, finder
        self.problems: list[Problem] = []
        self.seen: set[str] = set()  # For readers whose splits may overlap.
        self._images: list[ImageRef] = []
        self._sizes: list[tuple[int, int]] = []
        self._classes: dict[str | None, int] = {}
        self._declared: dict[str, None] = {}
        self._boxes = array("d")

    def drop(self, file: Path, row: int | None, cause: str) -> None:
        self.problems.append(Problem(file, row, "dropped", cause))

    def repair(self, file: Path, row: int | None, cause: str) -> None:
        self.problems.append(Problem(file, row, "repaired", cause))

    def keep(self, file: Path, row: int | None, cause: str) -> None:
        self.problems.append(Problem(file, row, "kept", cause))

    def drop_file(self, file: Path, error: AnchorboxError) -> None:
        """One of many files. If the user named it alone, there is no set to save."""
        if file == self.source:
            raise error
        self.drop(file, None, str(error).removeprefix(f"{file} "))

    def declare_classes(self, names: Iterable[str]) -> None:
        """Classes in the order that the format gives. Any others follow, sorted by name."""
        self._declared |= dict.fromkeys(names)

    def add_image(self, image: ImageRef, *stated: object) -> int:
        """`stated` is the width and height, if the format has them. A missing or impossible size is measured."""
        size = (_side(stated[0]), _side(stated[1])) if stated else (0, 0)
        if 0 in size:
            cause = "size {} x {} is not usable".format(*stated) if any(stated) or 0 in stated else "no size"
            size = self.measure(image) or (0, 0)
            if not all(size):
                self.keep(image.label_file, image.row, f"{cause}, and {image.name} {UNMEASURED}")
            elif stated:
                self.repair(image.label_file, image.row, f"{cause}; took {size[0]} x {size[1]} from the image")
        self._images.append(image)
        self._sizes.append(size)
        return len(self._images) - 1

    def required_size(self, image: int) -> tuple[int, int]:
        """For boxes that are given as shares of it. Raises ValueError."""
        if not all(size := self._sizes[image]):
            raise ValueError("the image is missing or unreadable, so its size is unknown")
        return size

    def measure(self, image: ImageRef) -> tuple[int, int] | None:
        try:
            return image_size(path) if (path := self.finder.find(image)) else None
        except AnchorboxError:
            return None

    def add_box(
        self, image: int, row: int, name: str | None, xyxy: Box, crowd: bool = False, area: float = math.nan
    ) -> None:
        """With no `name`, a region to ignore for every class."""
        label = self._classes.setdefault(name, len(self._classes))
        self._boxes.fromlist([*xyxy, image, row, label, crowd or name is None, area])

    def add_boxes(
        self,
        images: list[int],
        rows: list[int],
        names: list[str],
        xyxy: Floats,
        crowd: list[bool],
        areas: list[float | None],
    ) -> None:
        for name in set(names):
            self._classes.setdefault(name, len(self._classes))
        columns = images, rows, map(self._classes.get, names), crowd, areas
        self._boxes.frombytes(np.column_stack([xyxy, *(np.fromiter(each, float) for each in columns)]).tobytes())

    def _warn_of_twins(self, names: list[str]) -> None:
        """`Car` and `car` are usually a slip, but `A` and `a` may be two letters to read, so neither is guessed."""
        first: dict[str, str] = {}
        for name in names:
            if (twin := first.setdefault(name.casefold(), name)) != name:
                message = f"{self.source} has the classes {twin!r} and {name!r}, which differ only in letter case."
                warnings.warn(f"{message} They are kept apart; if they are one, rename it.", AnchorboxWarning, 4)

    def finish(self, splits: tuple[str, ...]) -> Dataset:
        rows = np.frombuffer(self._boxes).reshape(-1, 9)
        order = np.argsort(rows[:, 4] * 2**28 + rows[:, 5], kind="stable")  # By image, then row.
        columns = rows.T.take(order, axis=1)  # NumPy is several times quicker along columns than across four numbers.
        xyxy, (image, row, label, crowd), area = columns[:4], columns[4:8].astype(np.int64), columns[8]
        sizes = np.fromiter(itertools.chain.from_iterable(self._sizes), np.int64).reshape(-1, 2)
        alive = np.ones(len(order), np.bool_)

        def report(boxes: Bools, cause: str, *, fatal: bool = True) -> None:
            for index in np.flatnonzero(boxes & alive):
                corners = ", ".join(f"{value:g}" for value in xyxy[:, index])
                note = self.drop if fatal else self.repair
                note(self._images[image[index]].label_file, int(row[index]), f"box [{corners}] {cause}")
            if fatal:
                alive[boxes] = False

        report(~(np.abs(xyxy) < _LARGEST).all(axis=0), "is not finite, or far too large")
        report((xyxy[2:] < xyxy[:2]).any(axis=0), "ends before it starts; it may be x, y, width, height")
        inside = np.where(alive, xyxy, 0)
        report(_is_flat(inside), "has no area")
        limits = np.tile(sizes.T, (2, 1)).astype(float).take(image, axis=1)
        np.clip(inside, 0, limits, out=inside, where=limits > 0)
        report(_is_flat(inside), "lies outside its image")
        report((np.abs(inside - xyxy) > _ROUNDING * limits).any(axis=0), "was clipped to its image", fatal=False)
        report(_repeats([*inside, image, label, crowd]), "repeats an earlier one")

        used = set(np.bincount(label[alive]).nonzero()[0].tolist())
        met = {name for name, index in self._classes.items() if index in used and name is not None}
        names = [*self._declared, *sorted(met.difference(self._declared))]
        self._warn_of_twins(names[len(self._declared) :])
        places: dict[str | None, int] = {name: place for place, name in enumerate(names)}
        relabel = np.array([places.get(name, NO_CLASS) for name in self._classes], np.int64)
        kept = inside.compress(alive, axis=1)
        return Dataset(
            source=self.source,
            images=tuple(self._images),
            sizes=sizes,
            xyxy=kept.T.astype(np.float32, order="C"),
            labels=relabel[label[alive]],
            crowd=crowd[alive].astype(np.bool_),
            area=np.where(area[alive] >= 0, area[alive], (kept[2:] - kept[:2]).prod(axis=0)),
            image_index=image[alive],
            class_names=names,
            label_problems=self.problems,
            splits=splits,
            finder=self.finder,
        )


def _is_flat(xyxy: Floats) -> Bools:
    """Of (4, M) corners, as they will be stored: in float32."""
    stored = xyxy.astype(np.float32)
    return (stored[2:] <= stored[:2]).any(axis=0)


def _repeats(columns: list[np.ndarray]) -> Bools:
    """True for each row that equals an earlier one."""
    # Sorting one number a row is many times quicker, and leaves few rows to compare whole.
    keys = np.sum([column * math.pi**place for place, column in enumerate(columns)], axis=0)
    ordered = np.sort(keys)
    repeated = np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]])
    suspects = np.flatnonzero(repeated)
    rows = np.column_stack([column[suspects] for column in columns])
    repeated[suspects[np.unique(rows, axis=0, return_index=True)[1]]] = False
    return repeated


def number(text: str | None) -> float:
    """A number as label files write it, with a point or a decimal comma. Raises ValueError."""
    try:
        return float(text)  # type: ignore[arg-type]
    except TypeError:
        raise ValueError("a value is missing") from None
    except ValueError:
        whole, comma, fraction = str(text).strip().partition(",")
        if comma and len(fraction) == 3 and 1 <= len(whole.lstrip("-")) <= 3 and not whole.lstrip("-").startswith("0"):
            raise ValueError(f"{text!r} could have a decimal comma or a thousands separator") from None
        try:
            return float(f"{whole}.{fraction}" if comma else whole)
        except ValueError:
            raise ValueError(f"{text!r} is not a number") from None


def _side(value: object) -> int:
    if type(value) is int and 0 <= value < _LARGEST:
        return value
    try:
        side = number(value)  # type: ignore[arg-type]
    except ValueError, OverflowError:
        return 0
    return round(side) if 1 <= side < _LARGEST else 0
