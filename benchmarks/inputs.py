"""The made-up objects, boxes and heads that benchmarks and tests share."""

import numpy as np

WIDTH, HEIGHT = 1344, 800


def objects(rng, count, median, width=WIDTH, height=HEIGHT):
    """Placed uniformly, with a log-normal size (sigma 0.8) and a little variation in shape."""
    center = rng.uniform(0, 1, (count, 2)) * (width, height)
    size = median * np.exp(rng.normal(0, 0.8, (count, 1)) + rng.normal(0, 0.25, (count, 2)))
    return np.hstack([center - size / 2, center + size / 2]).astype(np.float32)


def clustered(rng, count):
    """20 boxes around each object, with corners jittered by 8% of its side."""
    boxes = objects(rng, -(-count // 20), 50).repeat(20, axis=0)[:count]
    return (boxes + rng.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)).astype(np.float32)


def head(rng, images, anchors, classes, mean=-6.5):
    """Class logits and offsets."""
    logits = rng.standard_normal((images, anchors, classes), np.float32) + np.float32(mean)
    return logits, rng.normal(0, 0.2, (images, anchors, 4)).astype(np.float32)
