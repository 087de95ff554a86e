"""The audit and fit report: one HTML file that loads nothing. Users' text reaches it only through autoescaping."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, ScalarFormatter

from anchorbox.data.dataset import Dataset
from anchorbox.data.images import read_image
from anchorbox.data.problems import Problem
from anchorbox.errors import AnchorboxError
from anchorbox.files import write_atomically
from anchorbox.report.style import PALETTE, rendered
from anchorbox.tuning.audit import Audit, Miss
from anchorbox.tuning.fit import Fit
from anchorbox.tuning.measure import MIN_CELLS

_MOST_POINTS = 6000
_CROP_PIXELS = 280


def write_report(result: Audit | Fit, path: Path, problems: list[Problem]) -> None:
    fitted = result if isinstance(result, Fit) else None
    if isinstance(result, Audit):
        audits = {"": result}
    else:
        audits = {"Before": result.before, "After": result.after} if result.changed else {"": result.before}
    final = list(audits.values())[-1]
    data = final.outcome.placed.data
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("anchorbox.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}
    page = environment.get_template("page.html").render(
        result=result,
        fit=fitted,
        audits=audits,
        final=final,
        source=data.source.name,
        plots={title: _data_uri(rendered(_plot_sizes(each))) for title, each in audits.items() if each.objects},
        curve=_data_uri(rendered(_plot_curve(fitted))) if fitted and fitted.curve else None,
        worst=[(miss, _scene(miss, data)) for miss in final.worst],
        problems=problems,
        min_cells=MIN_CELLS,
    )
    write_atomically(path, page.encode(errors="replace"))


def _data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _plot_sizes(audit: Audit) -> Figure:
    outcome, figure = audit.outcome, Figure(figsize=(4.6, 4.9), layout="constrained")
    axes = figure.subplots()
    shown = np.random.default_rng(0).permutation(audit.objects)[:_MOST_POINTS]
    sides, passes = outcome.placed.sides[shown], outcome.passes[shown]
    dots = np.where(passes, PALETTE[5], PALETTE[1])
    axes.scatter(sides[:, 0], sides[:, 1], s=np.clip(12000 / len(shown), 4, 25), c=dots, alpha=0.5, linewidths=0)
    axes.scatter([], [], s=25, c=PALETTE[5], label="covered")
    axes.scatter([], [], s=25, c=PALETTE[1], label="uncovered")
    planes = outcome.grid.planes
    axes.scatter(
        planes["width"], planes["height"], s=26, marker="s", facecolors="none", edgecolors="black", label="anchor"
    )
    limits = 0.7 * min(sides.min(), planes["width"].min(), planes["height"].min()), 1.4 * max(outcome.placed.size)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, aspect="equal")
    axes.set(xlabel="width in the input, px", ylabel="height in the input, px")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _plot_curve(fit: Fit) -> Figure:
    figure, before = Figure(figsize=(4.6, 3.2), layout="constrained"), fit.before
    axes = figure.subplots()
    axes.plot(
        list(fit.curve), [1 - trial.uncovered for trial in fit.curve.values()], "o-", color=PALETTE[0], label="fitted"
    )
    own = np.mean([len(level.shapes) for level in before.levels])
    axes.plot(own, 1 - before.total.share(before.uncovered), "s", color=PALETTE[1], label="before")
    axes.set(xlabel="anchors a cell", ylabel="objects covered", ylim=(0, 1.04), xticks=list(fit.curve))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return figure


def _scene(miss: Miss, data: Dataset) -> dict[str, Any]:
    """A square around the object and its best anchor, with that part of the photo if the photo is there."""
    corners = np.array([miss.xyxy, miss.best_anchor or miss.xyxy]).reshape(-1, 2)
    side = int(max(1.5 * np.ptp(corners, axis=0).max(), 24))
    x, y = ((corners.min(axis=0) + corners.max(axis=0) - side) / 2).astype(int).tolist()
    scene: dict[str, Any] = {"x": x, "y": y, "side": side, "photo": None}
    try:
        photo = read_image(path) if (path := data.image_path(miss.image_index)) else None
    except AnchorboxError:
        return scene
    if photo is not None and photo.size == tuple(data.sizes[miss.image_index]):
        content = io.BytesIO()
        photo.crop((x, y, x + side, y + side)).resize((_CROP_PIXELS,) * 2).save(content, "JPEG", quality=80)
        scene["photo"] = _data_uri(content.getvalue(), "jpeg")
    return scene
