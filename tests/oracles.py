"""The slow, obvious versions of the kernels, and seeded inputs for them."""

import json

import numpy as np

import anchorbox as ab
from anchorbox.arrays import to_numpy


def random_boxes(rng, count, width=320, height=256, median=40, whole=False):
    """`whole` pixels make exact ties common."""
    center = rng.uniform(0, 1, (count, 2)) * (width, height)
    size = median * np.exp(rng.normal(0, 0.9, (count, 1)) + rng.normal(0, 0.4, (count, 2)))
    boxes = np.hstack([center - size / 2, center + size / 2])
    return (np.round(boxes / 2) * 2 if whole else boxes).astype(np.float32)


def assert_close(actual, expected, atol=1e-4, rtol=1e-5):
    np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), atol=atol, rtol=rtol)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(to_numpy(actual), to_numpy(expected))


def coco_file(path, boxes, size=(640, 640), labels=None, names=("thing",), per_image=5):
    """Write xyxy boxes as a COCO file, a few to an image, and load it."""
    labels = [0] * len(boxes) if labels is None else labels
    images = [
        {"id": index, "file_name": f"{index}.jpg", "width": size[0], "height": size[1]}
        for index in range(max(-(-len(boxes) // per_image), 1))
    ]
    annotations = [
        {"image_id": row // per_image, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for row, ((x1, y1, x2, y2), label) in enumerate(zip(np.array(boxes, float).tolist(), labels, strict=True))
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return ab.load_dataset(path)


def areas(boxes):
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def dense_intersection(a, b):
    sides = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0)
    return sides[..., 0] * sides[..., 1]


def dense_iou(a, b):
    shared = dense_intersection(a, b)
    return shared / np.maximum(areas(a)[:, None] + areas(b) - shared, np.float32(1e-30))


def dense_max_iou(anchors, boxes, rule, excluded=None):
    if not len(boxes):
        return np.where(False if excluded is None else excluded, -2, np.full(len(anchors), -1))
    table = dense_iou(boxes.astype(anchors.dtype), anchors)
    if excluded is not None:
        table[:, excluded] = -1
    best, owner = table.max(axis=0), table.argmax(axis=0)
    background = best <= rule.negative if rule.negative_inclusive else best < rule.negative
    result = np.where(best >= rule.positive, owner, np.where(background, -1, -2))
    tops, firsts = table.max(axis=1), table.argmax(axis=1)
    worthy = [row for row, top in enumerate(tops) if top > 0 and top >= rule.rescue_min_iou]
    for row in worthy[::-1] if rule.rescue == "tensorflow" else worthy:
        ties = table[row] == tops[row]
        if rule.rescue in ("torchvision", "mmdet"):
            result[ties] = owner[ties] if rule.rescue == "torchvision" else row
        elif rule.rescue in ("ssd", "tensorflow", "retinaface"):
            result[firsts[row]] = row
    for row in np.flatnonzero(tops > 0) if rule.rescue == "retinaface" else ():
        if result[firsts[row]] >= 0:
            result[firsts[row]] = row
    while rule.rescue == "caffe" and table.max() > 0 and table.max() >= rule.rescue_min_iou:
        anchor, row = np.unravel_index(table.T.argmax(), table.T.shape)
        result[anchor], table[row], table[:, anchor] = row, -1, -1
    return result if excluded is None else np.where(excluded, -2, result)


def dense_atss(grid, boxes, top_k):
    table, centers = dense_iou(boxes, grid.xyxy), (grid.xyxy[:, :2] + grid.xyxy[:, 2:]) / 2
    claims = np.full(table.shape, -1.0)
    for row, box in enumerate(boxes):
        distance = np.sqrt(((centers - (box[:2] + box[2:]) / 2) ** 2).sum(axis=1))
        spans = zip(grid.level_starts, grid.level_starts[1:], strict=False)
        near = np.concatenate(
            [start + np.argsort(distance[start:stop], kind="stable")[:top_k] for start, stop in spans]
        )
        values = table[row, near].astype(np.float64)
        inside = np.hstack([centers[near] - box[:2], box[2:] - centers[near]]).min(axis=1) > 0.01
        chosen = near[(values >= np.float32(values.mean()) + np.float32(values.std(ddof=1))) & inside]
        claims[row, chosen] = table[row, chosen]
    return np.where(claims.max(axis=0) >= 0, claims.argmax(axis=0), -1)


def greedy_nms(boxes, scores, threshold, labels=None, overlap=dense_iou):
    """The kept rows, and the rows that each one took with it."""
    left, kept, clusters = np.argsort(-scores, kind="stable"), [], []
    while len(left):
        gone = overlap(boxes[left[:1]], boxes[left])[0].astype(np.float64) > threshold
        gone &= True if labels is None else labels[left] == labels[left[0]]
        gone[0] = True
        kept.append(left[0])
        clusters.append(left[gone])
        left = left[~gone]
    return kept, clusters
