"""The one model of anchors: levels, each a regular grid of cells that all hold the same shapes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from anchorbox.errors import AnchorboxError
from anchorbox.settings import Positive, Settings, Several, checked

type Pair = tuple[float, float]  # x then y; width then height.
type Cells = tuple[int, int]  # Rows, then columns.
# msgspec 0.23 crashes on a bounded float in a union with a fixed tuple, so layouts check these bounds themselves.
type NumberOrPair = float | tuple[float, float]
type Numbers = Several[Positive]
type PerLevel = Several[Numbers]  # One list for each level; a single list serves all of them.


@dataclass(frozen=True, slots=True)
class Level:
    """One grid of anchors, in continuous pixels. `origin` is the centre of the first cell's anchors."""

    rows: int
    columns: int
    stride: Pair
    origin: Pair
    shapes: tuple[Pair, ...]

    def __len__(self) -> int:
        return self.rows * self.columns * len(self.shapes)


@dataclass(frozen=True, slots=True)
class Frame:
    """What a layout is told when it lays one level."""

    index: int
    width: int
    height: int
    rows: int
    columns: int

    @property
    def fitted_stride(self) -> Pair:
        """The stride at which the cells span the image exactly."""
        return self.width / self.columns, self.height / self.rows

    def of[T](self, per_level: Sequence[T]) -> T:
        return per_level[self.index if len(per_level) > 1 else 0]

    def level(
        self, shapes: Iterable[Pair], stride: float | Pair, *, offset: float | Pair = 0.5, origin: Pair | None = None
    ) -> Level:
        """The first centre is `origin` in pixels, or else `offset` in cells."""
        stride, offset = pair(stride), pair(offset)
        origin = origin or (offset[0] * stride[0], offset[1] * stride[1])
        return Level(self.rows, self.columns, stride, origin, tuple((float(w), float(h)) for w, h in shapes))


class Layout(Settings, frozen=True, kw_only=True, tag_field="type"):
    """A framework's own anchor parameters, and how they become levels at any image size."""

    def cells(self, width: int, height: int) -> list[Cells]:
        """The cells of each level, unless the caller knows better."""
        raise NotImplementedError

    def lay(self, frame: Frame) -> Level:
        raise NotImplementedError

    @property
    def is_anchor_major(self) -> bool:
        """Whether a level lists its anchors by shape, row, column rather than by row, column, shape."""
        return False

    @property
    def clips_corners(self) -> bool:
        return False

    def require_per_level(self, levels: int, **lists: Sequence[Any] | None) -> None:
        for name, groups in lists.items():
            if groups and len(groups) not in (1, levels):
                raise AnchorboxError(
                    f"{type(self).__name__} has {len(groups)} groups of {name} for {levels} levels. "
                    "Give one group for each level, or a single group for all of them."
                )


class StridedLayout(Layout, frozen=True, kw_only=True):
    """A layout whose network pads as "same", so that a level has ceil(size / stride) cells."""

    strides: Several[NumberOrPair]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("strides", self.strides)

    def require_positive(self, name: str, values: Sequence[NumberOrPair]) -> None:
        for value in values:
            for number in pair(value):
                checked(number, Positive, f"One of {type(self).__name__}.{name}")

    def cells(self, width: int, height: int) -> list[Cells]:
        return [(math.ceil(height / y), math.ceil(width / x)) for x, y in map(pair, self.strides)]


def pair(value: float | Pair) -> Pair:
    return (float(value[0]), float(value[1])) if isinstance(value, tuple) else (float(value), float(value))


def tall(size: float, ratio: float) -> Pair:
    """The shape of area size² whose height / width is `ratio`."""
    width = math.sqrt(size**2 / ratio)
    return width, ratio * width


def wide(size: float, ratio: float) -> Pair:
    """The shape of area size² whose width / height is `ratio`."""
    return size * math.sqrt(ratio), size / math.sqrt(ratio)


def combine(sizes: Iterable[float], ratios: Sequence[Any], *, sizes_outer: bool) -> list[tuple[float, Any]]:
    """Every (size, ratio) pair, in the order in which a cell lists them."""
    sizes = list(sizes)
    return [(s, r) for s in sizes for r in ratios] if sizes_outer else [(s, r) for r in ratios for s in sizes]


def octave(steps: int) -> tuple[float, ...]:
    """`steps` scales from 1 up to, but short of, 2."""
    return tuple(2 ** (step / steps) for step in range(steps))


def ladder(lowest: float, highest: float, levels: int) -> tuple[float, ...]:
    """SSD's scales: one for each level, evenly spaced, and then 1 for the last level to interpolate towards."""
    return (*(lowest + (highest - lowest) * step / max(levels - 1, 1) for step in range(levels)), 1.0)
