"""AnchorGrid: a spec laid over one input size."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.anchors.layouts.base import Cells, Frame, Layout, Level
from anchorbox.arrays import Floats, Ints
from anchorbox.boxes.formats import clipped, convert
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.planes import PLANE
from anchorbox.names import BoxFormat

if TYPE_CHECKING:
    from anchorbox.anchors.spec import AnchorSpec

MAX_ANCHORS = 100_000_000  # 1.6 GB of corners; RetinaNet at 8,192 x 8,192 has an eighth of it.


@dataclass(frozen=True, eq=False, repr=False)
class AnchorGrid:
    """The anchors of one input size, level after level, in the framework's own order. Made by `AnchorSpec.grid`."""

    spec: AnchorSpec
    width: int
    height: int
    levels: tuple[Level, ...]

    def __len__(self) -> int:
        return self.level_starts[-1]

    def __repr__(self) -> str:
        return f"<AnchorGrid of {self.spec.name} at {self.width}x{self.height}: {len(self):,} anchors>"

    @cached_property
    def level_starts(self) -> tuple[int, ...]:
        """Level i holds the anchors from `level_starts[i]` up to `level_starts[i + 1]`."""
        return tuple(itertools.accumulate(map(len, self.levels), initial=0))

    @cached_property
    def xyxy(self) -> Floats:
        """(A, 4) float32 corners, in pixels. Read-only."""
        return self._corners(np.float32)

    @cached_property
    def xyxy64(self) -> Floats:
        """The same computed in float64, as some frameworks do."""
        return self._corners(np.float64)

    def boxes(self, format: BoxFormat = "xyxy", *, normalized: bool = False) -> Floats:
        """A writable (A, 4) float32 copy in any format, in pixels or as shares of the image."""
        if normalized and format == "xyxy-inclusive":
            raise AnchorboxError("Inclusive corners count pixels, so they cannot be normalised. Use xyxy.")
        unit = (self.width, self.height) * 2 if normalized else 1
        return convert(self._corners(np.float64) / unit, "xyxy", format).astype(np.float32)

    def level_of(self, anchors: Ints) -> Ints:
        """The level of each anchor index."""
        return self._level_stops.searchsorted(anchors, side="right")

    def plane_of(self, anchors: Ints) -> Ints:
        """The shape of each anchor index, counting through the levels: a row of `planes`."""
        levels, counts = self.level_of(anchors), np.array([len(level.shapes) for level in self.levels])
        within, cells = anchors - np.take(self.level_starts, levels), np.diff(self.level_starts) // counts
        place = within // cells[levels] if self.spec.layout.is_anchor_major else within % counts[levels]
        return (counts.cumsum() - counts)[levels] + place

    @cached_property
    def _level_stops(self) -> Ints:
        return np.array(self.level_starts[1:])

    @cached_property
    def planes(self) -> NDArray[Any]:
        """The grid as kernels read it: one record for each shape of each level."""
        records = []
        for index, level in enumerate(self.levels):
            cells, count = level.rows * level.columns, len(level.shapes)
            span = max(map(abs, level.origin)) + max(level.columns * level.stride[0], level.rows * level.stride[1])
            for place, shape in enumerate(level.shapes):
                first, step = (place * cells, 1) if self.spec.layout.is_anchor_major else (place, count)
                geometry = (*level.origin, *level.stride, *shape, 1e-6 * (span + max(shape)))
                records.append((*geometry, level.columns, level.rows, self.level_starts[index] + first, step, index))
        return np.array(records, PLANE)

    def _corners(self, dtype: type[np.floating[Any]]) -> Floats:
        # Centres and half-sides are rounded apart and then added, as in torchvision, Detectron2 and MMDetection.
        out = np.empty((len(self), 4), dtype)
        for level, start in zip(self.levels, self.level_starts, strict=False):
            x = (level.origin[0] + level.stride[0] * np.arange(level.columns)).astype(dtype)
            y = (level.origin[1] + level.stride[1] * np.arange(level.rows)).astype(dtype)
            sides = np.array([(-w / 2, -h / 2, w / 2, h / 2) for w, h in level.shapes], dtype)
            top_row = x[:, None, None] * np.array([1, 0, 1, 0], dtype) + sides
            # Written in place along whole rows of cells: (shapes or 1, rows, the numbers of one row).
            runs = top_row.swapaxes(0, 1) if self.spec.layout.is_anchor_major else top_row[None]
            block = out[start : start + len(level)].reshape(len(runs), level.rows, -1)
            np.multiply(y[:, None], (np.arange(block.shape[2]) & 1).astype(dtype), out=block)
            block += runs.reshape(len(runs), 1, -1)
        if self.spec.layout.clips_corners:
            out = clipped(out, self.width, self.height)
        out.flags.writeable = False
        return out


def lay_levels(layout: Layout, width: int, height: int, cells: Sequence[Cells] | None = None) -> tuple[Level, ...]:
    """The levels of `layout` at one size, on its own cells or on those of a network."""
    usual = layout.cells(width, height)
    if cells is not None and len(cells) != len(usual):
        raise AnchorboxError(f"grids has {len(cells)} levels, but the anchors have {len(usual)}. Give one for each.")
    levels = []
    for index, (rows, columns) in enumerate(cells or usual):
        if not (1 <= rows <= height and 1 <= columns <= width):
            raise AnchorboxError(
                f"At {width}x{height}, level {index} would have {columns} x {rows} cells. Use a larger input."
            )
        level = layout.lay(Frame(index, width, height, rows, columns))
        if min(map(min, level.shapes)) <= 0:
            raise AnchorboxError(f"Level {index} has an anchor with a side that rounds to 0. Use larger sizes.")
        levels.append(level)
    if cells is not None and any(_misses_image(*both, width, height) for both in zip(levels, usual, strict=True)):
        raise AnchorboxError(
            f"The anchors have strides {_listed(level.stride[0] for level in levels)}, but maps of "
            f"{', '.join(f'{columns}x{rows}' for rows, columns in cells)} on a {width}x{height} input have strides "
            f"{_listed(width / columns for _, columns in cells)}. Use those strides; grids are (rows, columns)."
        )
    if (count := sum(map(len, levels))) > MAX_ANCHORS:
        raise AnchorboxError(f"{width}x{height} gives {count:,} anchors; the limit is {MAX_ANCHORS:,}. Tile the image.")
    return tuple(levels)


def _misses_image(level: Level, usual: Cells, width: int, height: int) -> bool:
    """Whether the cells cover much more or less than the image, beyond anything that rounding explains."""
    axes = ((level.columns, level.stride[0], width), (level.rows, level.stride[1], height))
    return (level.rows, level.columns) != usual and any(
        abs(cells * stride - size) > max(2.5 * stride, size / 5) for cells, stride, size in axes
    )


def _listed(numbers: Any) -> str:
    return ", ".join(f"{number:.4g}" for number in numbers)
