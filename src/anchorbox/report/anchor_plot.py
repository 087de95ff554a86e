"""The picture that explains a grid: its cells, one cell's anchors, and how the levels differ."""

import math

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.layouts import Level
from anchorbox.boxes.letterbox import letterbox
from anchorbox.errors import AnchorboxError
from anchorbox.report.style import colour

_HALO = [patheffects.withStroke(linewidth=3.2, foreground="white")]
_MARK = "#ffd400"


def plot_anchors(grid: AnchorGrid, photo: Image.Image | None = None, level: int | None = None) -> Figure:
    """`level` is the one to explain; by default, the one whose anchors are easiest to see."""
    if level is None:
        reach = [max(max(w / grid.width, h / grid.height) for w, h in each.shapes) for each in grid.levels]
        level = int(np.abs(np.log(np.array(reach) / 0.7)).argmin())
    if not 0 <= level < len(grid.levels):
        raise AnchorboxError(f"There is no level {level}; they run from 0 to {len(grid.levels) - 1}.")
    shown, panels = grid.levels[level], 2 + (len(grid.levels) > 1)
    tall = float(np.clip(grid.height / grid.width, 0.4, 1.5))
    figure = Figure(figsize=(4.6 * panels, 4.3 * tall + 2.0), layout="constrained")
    figure.suptitle(
        "An anchor is a ready-made box. For each one, the network says what is in it and how to move it to fit.\n"
        f"{grid.spec.name} lays {len(grid):,} of them over a {grid.width} x {grid.height} input.",
        parse_math=False,
    )
    axes = figure.subplots(1, panels)
    backdrop = None if photo is None else letterbox(photo, width=grid.width, height=grid.height)[0]
    for each in axes:
        if backdrop is not None:
            each.imshow(backdrop, extent=(0, grid.width, grid.height, 0), alpha=0.75)
        each.set(xlim=(0, grid.width), ylim=(grid.height, 0), aspect="equal", anchor="N", facecolor="#f4f4f2")
        each.tick_params(labelsize=8)

    _draw_cells(axes[0], shown, dots=True)
    axes[0].set_title(
        f"1. A grid of {shown.columns} x {shown.rows} cells,\n{shown.stride[0]:.4g} px apart (the stride)", fontsize=11
    )
    _legend(axes[0], 2)
    _draw_cells(axes[1], shown, dots=False)
    for index, shape in enumerate(shown.shapes):
        _draw_anchor(axes[1], _middle(shown), shape, index, f"{shape[0]:.0f} x {shape[1]:.0f}")
    count = len(shown.shapes)
    axes[1].set_title(
        f"2. Every cell holds the same {count} anchor{'s' * (count > 1)}:\n"
        f"{shown.columns} x {shown.rows} x {count} = {len(shown):,} on this level",
        fontsize=11,
    )
    _legend(axes[1], 3)
    if panels == 3:
        for index, each in enumerate(grid.levels):
            squarest = min(each.shapes, key=lambda shape: (round(abs(math.log(shape[0] / shape[1])), 1), shape))
            _draw_anchor(
                axes[2],
                (grid.width / 2, grid.height / 2),
                squarest,
                index,
                f"stride {each.stride[0]:.4g}: {len(each):,}",
            )
        axes[2].set_title(
            f"3. There are {len(grid.levels)} such grids (levels).\nFiner ones hold smaller anchors", fontsize=11
        )
        _legend(axes[2], 2)
    return figure


def _middle(level: Level) -> tuple[float, float]:
    return level.origin[0] + level.columns // 2 * level.stride[0], level.origin[1] + level.rows // 2 * level.stride[1]


def _draw_cells(axes: Axes, level: Level, *, dots: bool) -> None:
    (step_x, step_y), (x, y) = level.stride, _middle(level)
    xs, ys = (
        level.origin[0] + step_x * (np.arange(level.columns + 1) - 0.5),
        level.origin[1] + step_y * (np.arange(level.rows + 1) - 0.5),
    )
    lines = {"color": "black", "linewidth": 0.5, "alpha": 0.45 if dots else 0.15}
    axes.vlines(xs, ys[0], ys[-1], **lines)  # type: ignore[arg-type]
    axes.hlines(ys, xs[0], xs[-1], **lines)  # type: ignore[arg-type]
    cell = Rectangle((x - step_x / 2, y - step_y / 2), step_x, step_y, facecolor=_MARK, alpha=0.8)
    axes.add_patch(cell).set_label("the cell in step 2" if dots else "_")
    if dots:
        size = min(10, 4000 / max(level.columns, level.rows) ** 2)
        axes.scatter(
            *np.meshgrid(xs[:-1] + step_x / 2, ys[:-1] + step_y / 2),
            s=size,
            c="black",
            linewidths=0,
            label="anchor centres",
        )


def _draw_anchor(axes: Axes, center: tuple[float, float], shape: tuple[float, float], index: int, label: str) -> None:
    (x, y), (width, height) = center, shape
    box = Rectangle((x - width / 2, y - height / 2), width, height, fill=False, edgecolor=colour(index), linewidth=1.7)
    axes.add_patch(box).set(label=label, path_effects=_HALO)
    axes.plot(x, y, ".", color="black", markersize=4)


def _legend(axes: Axes, columns: int) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=columns, frameon=False, fontsize=9)
