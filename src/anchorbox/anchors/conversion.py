"""Say a grid's anchors in another framework's terms, and measure what that framework cannot express."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from anchorbox.anchors import layouts
from anchorbox.anchors.grid import AnchorGrid, lay_levels
from anchorbox.anchors.layouts import AnyLayout, Level
from anchorbox.anchors.snippets import KERAS_FIRST_SIZE, snippet
from anchorbox.arrays import Floats
from anchorbox.errors import AnchorboxError
from anchorbox.names import Framework
from anchorbox.settings import checked

_UNNOTICED = 0.05  # Pixels. Printed values are rounded by less than this.


@dataclass(frozen=True)
class Conversion:
    """`text` is what to paste, and `layout` what the framework makes of it. `changes` is empty if nothing was lost."""

    text: str
    layout: AnyLayout
    changes: list[str]


def to_framework(grid: AnchorGrid, framework: Framework) -> Conversion:
    """The nearest anchors that `framework` can lay at the grid's size, as its config or code."""
    layout = _nearest_layout(grid, checked(framework, Framework, "framework"))
    converted = lay_levels(layout, grid.width, grid.height)
    return Conversion(snippet(framework, layout, grid), layout, _changes(grid, layout, converted))


def _nearest_layout(grid: AnchorGrid, framework: Framework) -> AnyLayout:
    own = grid.spec.layout
    try:
        strides = grid.spec.network_strides()
    except AnchorboxError:
        strides = [round(level.stride[0]) for level in grid.levels]
    if framework == "darknet":
        levels = (
            _in_order(grid, strides)
            if not isinstance(own, layouts.ShapeLayout)
            else list(zip(strides, grid.levels, strict=True))
        )
        shapes = [level.shapes for _, level in levels]
        return layouts.ShapeLayout(strides=_plain([stride for stride, _ in levels]), shapes=_plain(shapes))
    strides, ordered = map(list, zip(*_in_order(grid, strides), strict=True))
    if len({len(level.shapes) for level in ordered}) > 1:
        counts = ", ".join(str(len(level.shapes)) for level in ordered)
        raise AnchorboxError(f"{framework} needs as many anchors a cell on every level, and these have {counts}.")
    sides = np.array([level.shapes for level in ordered])
    if framework == "yolov5":
        return layouts.ShapeLayout(strides=_plain(strides), shapes=_plain(sides), anchor_major=True)
    if isinstance(own, layouts.TorchvisionLayout):
        if framework == "torchvision":
            return own
        # Its rounding hides the sizes and ratios that it was given.
        meant = layouts.PyramidLayout(strides=own.strides, sizes=own.sizes, aspect_ratios=own.aspect_ratios)
        sides = np.array([level.shapes for level in lay_levels(meant, grid.width, grid.height)])[
            np.argsort(own.strides)
        ]

    offset = float(np.median([level.origin[0] / level.stride[0] for level in ordered]))
    per_level = [_factor(level[None]) for level in sides]
    if framework in ("torchvision", "detectron2") and len({len(sizes) for sizes, _ in per_level}) == 1:
        level_sizes, level_ratios = (_plain(each) for each in zip(*per_level, strict=True))
    else:
        bases = np.exp(np.log(sides).mean(axis=(1, 2)))
        scales, ratios = _factor(sides / bases[:, None, None])
        level_sizes, level_ratios = _plain(np.outer(bases, scales)), (_plain(ratios),)
    shared = {"strides": _plain(strides), "sizes": level_sizes, "aspect_ratios": level_ratios}
    if framework == "torchvision":
        return layouts.TorchvisionLayout(**shared)
    if framework == "detectron2":
        return layouts.PyramidLayout(**shared, offset=_plain(min(offset, 0.999)))
    if framework == "keras-retinanet":
        table = np.array(level_sizes)
        whole = np.round(table[:, 0] / table[0, 0] * KERAS_FIRST_SIZE).clip(1)
        shared["sizes"] = _plain(np.outer(whole / KERAS_FIRST_SIZE, table[0]))
        return layouts.PyramidLayout(**shared, offset=0.5, sizes_outer=False)

    in_cells = np.array(level_sizes) / np.array(strides)[:, None]
    if framework == "mmdetection":
        uniform = np.allclose(in_cells, in_cells[0], rtol=1e-4)
        return layouts.MMDetLayout(
            strides=_plain(strides),
            scales=_plain(in_cells[0]),
            ratios=level_ratios[0],
            base_sizes=None if uniform else _plain(np.array(level_sizes)[:, 0] / in_cells[0, 0]),
            centers=_plain([level.origin for level in ordered]) if offset else None,
        )
    return _tensorflow_layout(framework, strides, in_cells, _plain(1 / np.array(level_ratios[0])), ordered[0])


def _tensorflow_layout(
    framework: Framework, strides: list[int], in_cells: Floats, ratios: tuple[float, ...], first: Level
) -> AnyLayout:
    if len(strides) == 1 and framework == "tf-object-detection":
        scales = _plain(in_cells[0] * strides[0] / 256)
        return layouts.TFGridLayout(
            strides=_plain(strides), scales=scales, aspect_ratios=ratios, origin=_plain(np.round(first.origin))
        )
    if strides != [2 ** (strides[0].bit_length() - 1 + level) for level in range(len(strides))]:
        raise AnchorboxError(f"{framework} needs strides that double from a power of 2, and these are {strides}.")
    steps = in_cells.shape[1]
    starts = np.exp(np.log(np.sort(in_cells) / layouts.octave(steps)).mean(axis=1))
    if framework == "efficientdet":
        scale = _plain(starts[:1] if np.allclose(starts, starts[0], rtol=1e-4) else starts)
        return layouts.EfficientDetLayout(
            strides=_plain(strides), anchor_scale=scale, aspect_ratios=ratios, num_scales=steps
        )
    middle = _plain(math.exp(np.log(starts).mean()))
    return layouts.TFMultiscaleLayout(
        strides=_plain(strides), anchor_scale=middle, aspect_ratios=ratios, scales_per_octave=steps
    )


def _in_order(grid: AnchorGrid, strides: list[int]) -> list[tuple[int, Level]]:
    return sorted(zip(strides, grid.levels, strict=True), key=lambda both: both[0])


def _plain(values: Any) -> Any:
    """Nested tuples of numbers with the 7 digits that are printed, so that the layout is what the text says."""
    if isinstance(values, list | tuple) or np.ndim(values):
        return tuple(map(_plain, values))
    return float(f"{values:.7g}")


def _factor(sides: Floats) -> tuple[Floats, Floats]:
    """The sizes and height / width ratios whose product is nearest to (L, K, 2) shapes, in their order if exact."""
    log_size, log_ratio = np.log(sides).mean(axis=2), np.log(sides[..., 1] / sides[..., 0])
    count, options = sides.shape[1], []
    for sizes in (each for each in range(1, count + 1) if count % each == 0):
        cells = np.arange(count).reshape(sizes, -1)
        by_size = np.argsort(log_size.mean(axis=0).round(6), kind="stable").reshape(sizes, -1)
        by_both = np.take_along_axis(by_size, np.argsort(log_ratio.mean(axis=0)[by_size], axis=1), axis=1)
        for table in (cells, np.arange(count).reshape(-1, sizes).T, by_both):
            size, ratio = log_size[:, table].mean(axis=(0, 2)), log_ratio[:, table].mean(axis=(0, 1))
            error = ((log_size[:, table] - size[:, None]) ** 2 + (log_ratio[:, table] - ratio) ** 2 / 4).sum()
            options.append((round(float(error), 8), np.exp(size), np.exp(ratio)))
    return min(options, key=lambda option: option[0])[1:]


def _changes(grid: AnchorGrid, layout: AnyLayout, converted: tuple[Level, ...]) -> list[str]:
    before, after = (sorted(levels, key=lambda level: level.stride) for levels in (grid.levels, converted))
    resized = moved = 0.0
    reordered = grid.spec.layout.is_anchor_major != layout.is_anchor_major and len(grid.planes) > len(grid.levels)
    reordered |= [before.index(each) for each in grid.levels] != [after.index(each) for each in converted]
    for old, new in zip(before, after, strict=True):
        gaps = np.abs(np.array(old.shapes)[:, None] - np.array(new.shapes)).max(axis=2)
        resized = max(resized, gaps.min(axis=1).max())
        reordered |= bool((gaps.diagonal() > gaps.min(axis=1) + _UNNOTICED).any())
        shift, last = np.subtract(new.origin, old.origin), np.array([old.columns, old.rows]) - 1
        moved = max(moved, *np.abs(shift), *np.abs(shift + last * np.subtract(new.stride, old.stride)))
    recounted = [(level.rows, level.columns) for level in before] != [(level.rows, level.columns) for level in after]
    notes = {
        f"sides change by up to {resized:.1f} px": resized > _UNNOTICED,
        f"centres move by up to {moved:.1f} px": moved > _UNNOTICED,
        f"there are {sum(map(len, after)):,} anchors, not {len(grid):,}": recounted,
        "corners are no longer clipped": grid.spec.layout.clips_corners,
        "the anchors come in another order, so trained weights do not carry over": reordered,
    }
    return [note for note, applies in notes.items() if applies]
