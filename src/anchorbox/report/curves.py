"""Plots of a run's progress, and of precision against recall."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from anchorbox.report.fonts import font_for
from anchorbox.report.style import PALETTE, colour


def plot_training(history: Sequence[Mapping[str, float]]) -> Figure:
    """`history` has one row an epoch, as `metrics.json` does."""
    losses = {key: key.removesuffix("_loss") for key in history[0] if key.endswith("_loss")}
    panels = {"Training loss": losses}
    if any("ap" in row for row in history):
        panels["Validation"] = {"ap50": "AP50", "ap": "AP"}
    figure = Figure(figsize=(4.8 * len(panels), 3.6), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for index, (key, label) in enumerate(lines.items()):
            epochs, values = zip(*((row["epoch"], row[key]) for row in history if key in row), strict=True)
            axes.plot(epochs, values, ".-", color=colour(index), label=f"{label} {values[-1]:.3f}", clip_on=False)
        axes.set(title=title, xlabel="Epoch", ylim=(0, None if lines is losses else 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def plot_precision_recall(curves: Mapping[str, Sequence[float]]) -> Figure:
    """Each class's precision at evenly spaced recalls. Of many classes, the worst are named and the rest are grey."""
    figure = Figure(figsize=(7.2, 4.4), layout="constrained")
    axes, ranked = figure.subplots(), sorted(curves, key=lambda name: float(np.mean(curves[name])))
    recall, named = np.linspace(0, 1, len(curves[ranked[0]])), {}
    for index, name in enumerate(ranked):
        shown = index < len(PALETTE)
        [line] = axes.plot(recall, curves[name], color=colour(index) if shown else "#cccccc", zorder=2 + shown)
        if shown:
            named[line] = f"{np.mean(curves[name]):.3f}  {' '.join(name.split())[:40]}"
    if len(ranked) > 1:
        mean = np.mean(list(curves.values()), axis=0)
        named[axes.plot(recall, mean, color="black", linewidth=2.5, zorder=4)[0]] = f"{mean.mean():.3f}  all classes"
    axes.set(title="Precision against recall, at IoU 0.5", xlabel="Recall", ylabel="Precision")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    title = "AP50" if len(ranked) <= len(PALETTE) else f"AP50, the worst {len(PALETTE)} of {len(ranked)}"
    legend = figure.legend(list(named), list(named.values()), loc="outside right upper", title=title, frameon=False)
    for text in legend.get_texts():
        file, shown_text = font_for(text.get_text())
        text.set(text=shown_text, parse_math=False, fontproperties=file, fontsize=10)
    return figure
