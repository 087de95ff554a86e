"""Draws the pictures of docs/anchors.md. Every box and number in them comes from anchorbox.

python examples/life_of_an_anchor.py docs/pictures
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle

import anchorbox as ab

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#888888"
WIDTH, HEIGHT = 256, 160

layout = ab.layouts.PyramidLayout(strides=[16], sizes=[[64]], aspect_ratios=[[0.5, 1, 2]], offset=0.5)
grid = ab.AnchorSpec(layout=layout, rule=ab.MaxIoU(positive=0.5, negative=0.4, rescue=None)).grid(
    width=WIDTH, height=HEIGHT
)
objects = np.array([[22, 58, 124, 112], [164, 26, 216, 124], [136, 132, 152, 148]], np.float32)
assignment = ab.assign(grid, objects)
overlaps = ab.iou(objects, grid.xyxy)


def scenes(*titles):
    figure = Figure((3.6 * len(titles), 2.8), layout="constrained")
    panels = figure.subplots(1, len(titles))
    for panel, title in zip(panels, titles, strict=True):
        panel.set(xlim=(0, WIDTH), ylim=(HEIGHT, 0), aspect="equal", xticks=[], yticks=[], facecolor="#f7f7f5")
        panel.set_title(title, fontsize=10)
        for x, y, width, height in ab.convert(objects, "xyxy", "cxcywh"):
            panel.add_patch(Ellipse((x, y), width, height, color="#f0cf7a"))
    return figure, panels


def outline(panel, boxes, colour, **style):
    for x, y, width, height in ab.convert(boxes, "xyxy", "xywh"):
        panel.add_patch(Rectangle((x, y), width, height, fill=False, color=colour, **style))


def the_grid():
    figure, (cells, one, row) = scenes(
        "16 x 10 cells, 16 px apart", "Three anchors on one cell", "Every cell has the same three"
    )
    cells.scatter(*ab.convert(grid.xyxy, "xyxy", "cxcywh")[:, :2].T, s=4, color=BLUE)
    by_cell = grid.xyxy.reshape(10, 16, 3, 4)
    outline(one, by_cell[5, 4], BLUE)
    outline(row, by_cell[5, 4::4].reshape(-1, 4), BLUE)
    return figure


def matching():
    best = overlaps.argmax(axis=1)
    titles = (
        "Each object's best anchor, with its IoU",
        "Positive anchors: IoU of 0.5 or more",
        "Ignored anchors: 0.4 to 0.5",
    )
    figure, panels = scenes(*titles)
    outline(panels[0], grid.xyxy[best], BLUE)
    for (x, y, _, _), iou in zip(grid.xyxy[best], overlaps.max(axis=1), strict=True):
        panels[0].text(x + 2, y + 2, f"{iou:.2f}", va="top", color=BLUE, weight="bold")
    outline(panels[1], grid.xyxy[assignment.box_index >= 0], GREEN, linewidth=0.8)
    outline(panels[2], grid.xyxy[assignment.box_index == ab.IGNORED], GREY, linewidth=0.8)
    for panel in panels:
        outline(panel, objects, "black", linewidth=1.5)
    return figure


def offsets():
    pair = np.argmin(overlaps[assignment.pairs.box, assignment.pairs.anchor])
    anchor, target = grid.xyxy[assignment.pairs.anchor[[pair]]], ab.encode(grid, objects, assignment)[[pair]]
    x, y, width, height = target[0]
    figure, panels = scenes(
        "A positive anchor and its object",
        f"Moved by {x:+.2f} widths, {y:+.2f} heights",
        f"Scaled by exp({width:+.2f}), exp({height:+.2f})",
    )
    for panel, applied in zip(panels, ([0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1]), strict=True):
        outline(panel, objects[assignment.pairs.box[[pair]]], "black", linewidth=1.5)
        outline(panel, ab.decode(anchor, target * applied), ORANGE, linewidth=2, linestyle="--")
    return figure


def losses():
    figure = Figure((10.8, 2.8), layout="constrained")
    naming, placing = figure.subplots(1, 2)
    chance = np.linspace(0.005, 0.9, 200)
    for gamma, name, colour in ((0, "cross-entropy", GREY), (2, "focal", BLUE)):
        loss = ab.focal_loss(np.log(chance / (1 - chance)), 0 * chance, alpha=None, gamma=gamma, reduction="none")
        naming.plot(chance, loss, color=colour, label=name)
    naming.set(xlabel="Probability that a background anchor gives to a class", ylabel="Class loss")
    shifts, box = np.linspace(0, 3, 200), np.array([[0, 0, 1, 1]], float).repeat(200, axis=0)
    for kind, name, colour in (("iou", "IoU", GREY), ("giou", "GIoU", BLUE)):
        placing.plot(
            shifts,
            ab.iou_loss(box + shifts[:, None] * [1, 0, 1, 0], box, kind=kind, reduction="none"),
            color=colour,
            label=name,
        )
    placing.set(xlabel="How far a predicted box is off, in its own widths", ylabel="Box loss")
    for panel in (naming, placing):
        panel.legend(frameon=False)
        panel.spines[["top", "right"]].set_visible(False)
    return figure


def suppression():
    """A stand-in for a trained network: the targets, with a little noise."""
    pairs, rng = assignment.pairs, np.random.default_rng(0)
    logits, moves = np.full((1, len(grid), 1), -9.0), np.zeros((1, len(grid), 4))
    logits[0, pairs.anchor, 0] = 8 * overlaps[pairs.box, pairs.anchor] - 4
    moves[0, pairs.anchor] = ab.encode(grid, objects, assignment) + rng.normal(0, 0.05, (len(pairs.anchor), 4))
    [every], [kept] = (ab.postprocess(grid, logits, moves, iou_threshold=limit) for limit in (1, 0.5))
    figure, panels = scenes(
        f"{len(every)} anchors pass the threshold", "Moved by their offsets", f"NMS keeps {len(kept)}"
    )
    outline(panels[0], grid.xyxy[every.anchor_index], GREEN, linewidth=0.8)
    outline(panels[1], every.xyxy, ORANGE, linewidth=0.8)
    outline(panels[2], kept.xyxy, ORANGE, linewidth=2)
    for (x, y, _, _), score in zip(kept.xyxy, kept.scores, strict=True):
        panels[2].text(x, y - 3, f"{score:.2f}", color=ORANGE, weight="bold")
    return figure


if __name__ == "__main__":
    pictures = {"grid": the_grid, "matching": matching, "offsets": offsets, "losses": losses, "nms": suppression}
    for name, draw in pictures.items():
        draw().savefig(Path(sys.argv[1]) / f"{name}.png", dpi=90)
