"""YOLOv5 at 640: raw outputs to detections, and assignment of a batch."""

import cv2
import numpy as np
import torch
from torchvision import ops

import anchorbox as ab
from benchmarks.inputs import objects
from benchmarks.timing import figure, header, milliseconds, row

GRID = ab.preset("yolov5").grid(width=640, height=640)
CENTERS, SIDES = np.hsplit(GRID.boxes("cxcywh"), 2)
STRIDES = np.repeat([level.stride for level in GRID.levels], list(map(len, GRID.levels)), axis=0).astype(np.float32)
TENSORS = list(map(torch.tensor, (CENTERS, SIDES, STRIDES)))
THRESHOLD, IOU = 0.25, 0.45


def raw_output(rng, count=10):
    """(1, 25200, 85) as a trained head gives it: background everywhere, but for the anchors of a few objects."""
    raw = rng.normal(-6.5, 1, (1, len(GRID), 85)).astype(np.float32)
    raw[..., :4] = rng.normal(0, 0.5, (len(GRID), 4))
    boxes = ab.clip(objects(rng, count, 80, 640, 640), width=640, height=640)
    assignment = ab.assign(GRID, boxes)
    _, anchors, rows = assignment.pairs
    raw[0, anchors, :4] = ab.encode(GRID, boxes, assignment) + rng.normal(0, 0.05, (len(rows), 4))
    raw[0, anchors, 4], raw[0, anchors, 5 + rng.integers(0, 80, count)[rows]] = rng.normal(1, 1.5, (2, len(rows)))
    return raw


def with_opencv(raw, filter_first):
    """The usual decoder activates everything. A careful one first drops anchors by their objectness logit."""
    if filter_first:
        rows = np.flatnonzero(raw[0, :, 4] > np.log(THRESHOLD / (1 - THRESHOLD)))
        values = 1 / (1 + np.exp(-raw[0, rows]))
    else:
        values = 1 / (1 + np.exp(-raw[0]))
        values = values[rows := np.flatnonzero(values[:, 4] > THRESHOLD)]
    sides = (2 * values[:, 2:4]) ** 2 * SIDES[rows]
    boxes = np.hstack([CENTERS[rows] + (2 * values[:, :2] - 1) * STRIDES[rows] - sides / 2, sides])
    scores, labels = values[:, 4] * values[:, 5:].max(axis=1), values[:, 5:].argmax(axis=1)
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, labels, THRESHOLD, IOU)
    return scores[kept], boxes[kept], labels[kept]


def with_torchvision(raw):
    values = raw[0].sigmoid()
    rows = (values[:, 4] > THRESHOLD).nonzero()[:, 0]
    values, (centers, sides, strides) = values[rows], (each[rows] for each in TENSORS)
    boxes = torch.cat([centers + (2 * values[:, :2] - 1) * strides, (2 * values[:, 2:4]) ** 2 * sides], 1)
    scores, labels = (values[:, 4:5] * values[:, 5:]).max(1)
    boxes, labels, scores = (
        each[scores > THRESHOLD] for each in (ops.box_convert(boxes, "cxcywh", "xyxy"), labels, scores)
    )
    kept = ops.batched_nms(boxes, scores, labels, IOU)
    return scores[kept], boxes[kept], labels[kept]


def dense_assignment(image, cxcywh, shapes):
    """(image, anchor, box) for a whole batch at once, by the ratio rule with neighbouring cells."""
    steps, found = torch.tensor([[0, 0], [-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]]), []
    for level, start, anchors in zip(GRID.levels, GRID.level_starts, shapes, strict=False):
        cells = cxcywh / 640 * level.columns
        ratios = cells[None, :, 2:] / anchors[:, None]
        shape, box = (torch.maximum(ratios, 1 / ratios).amax(2) < 4).nonzero().T
        margins = torch.cat([cells[box, :2], level.columns - cells[box, :2]], 1)
        near = torch.cat([torch.ones(len(box), 1, dtype=torch.bool), (margins % 1 < 0.5) & (margins > 1)], 1)
        pair, step = near.nonzero().T
        x, y = (margins[pair, :2] + steps[step]).long().clamp(0, level.columns - 1).T
        found.append((image[box[pair]], start + (shape[pair] * level.rows + y) * level.columns + x, box[pair]))
    return [torch.cat(column) for column in zip(*found, strict=True)]


def compare(name, *calls):
    theirs, *ours = milliseconds(*calls)
    row(name, theirs, *ours, f"{figure(theirs / max(ours))}x")


def main():
    rng = np.random.default_rng()
    raw = raw_output(rng)
    tensor = torch.tensor(raw)
    peers = {
        "NumPy + OpenCV": lambda: with_opencv(raw, False),
        "torch + torchvision": lambda: with_torchvision(tensor),
        "NumPy + OpenCV that filters logits first": lambda: with_opencv(raw, True),
    }
    header("Operation", "Peer (ms)", "NumPy (ms)", "torch (ms)", "Faster by")
    for name, peer in peers.items():
        assert np.allclose(ab.postprocess(GRID, raw)[0].scores, peer()[0], atol=1e-5)
        compare(
            f"Decode 25,200 x 85, against {name}",
            peer,
            lambda: ab.postprocess(GRID, raw),
            lambda: ab.postprocess(GRID, tensor),
        )

    boxes = [objects(rng, 7, 100, 640, 640) for _ in range(16)]
    tensors, shapes = (
        list(map(torch.tensor, boxes)),
        [torch.tensor(level.shapes) / level.stride[0] for level in GRID.levels],
    )
    table = torch.arange(16).repeat_interleave(7), ab.convert(torch.cat(tensors), "xyxy", "cxcywh"), shapes
    assert sorted(ab.assign(GRID, boxes).pairs.anchor.tolist()) == sorted(dense_assignment(*table)[1].tolist())
    compare(
        "Assign a batch of 16 with 7 objects each, against dense torch",
        lambda: dense_assignment(*table),
        lambda: ab.assign(GRID, boxes).pairs,
        lambda: ab.assign(GRID, tensors).pairs,
    )
