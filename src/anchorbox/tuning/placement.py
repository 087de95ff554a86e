"""A set's objects where the detector would see them: resized, and placed on each image's input canvas."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anchorbox.anchors.spec import PAD_MULTIPLE, AnchorSpec
from anchorbox.arrays import Floats, Ints
from anchorbox.data.dataset import Dataset
from anchorbox.errors import AnchorboxError
from anchorbox.names import Size
from anchorbox.settings import Count, checked


def input_size(size: int | Size) -> Size:
    """(width, height) from one number or a pair."""
    return checked(size if np.ndim(size) else (size, size), tuple[Count, Count], "size")


@dataclass(frozen=True, eq=False)
class Placed:
    """The M objects of a set, without its crowd boxes, and the N images that they lie in."""

    data: Dataset
    size: Size
    rows: Ints  # Each object's row in `data`.
    image: Ints
    xyxy: Floats
    canvases: Ints  # (N, 2)
    scales: Floats  # (N, 2)
    shifts: Floats  # (N, 2)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def sides(self) -> Floats:
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @cached_property
    def extent(self) -> Floats:
        """The side of a square of each object's area."""
        return np.sqrt(self.sides.prod(axis=1))

    @cached_property
    def labels(self) -> Ints:
        return self.data.labels[self.rows]

    def class_weights(self, balance: float) -> Floats:
        """Weights that sum to 1. A balance of 0 counts every object alike, and 1 every class."""
        weights = np.bincount(self.labels)[self.labels] ** -float(balance)
        return weights / weights.sum()

    def by_canvas(self) -> Iterator[tuple[Size, Ints]]:
        """Each canvas size in use, with the objects on it, in order."""
        keys = (self.canvases[:, 0] << 32 | self.canvases[:, 1])[self.image]
        order = np.argsort(keys, kind="stable")
        for objects in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
            width, height = self.canvases[self.image[objects[0]]].tolist()
            yield (width, height), objects


def place(data: Dataset, spec: AnchorSpec, size: Size) -> Placed:
    """Objects in images of unknown size cannot be resized. They are left out, and `data.problems` has named them."""
    rows = np.flatnonzero(~data.crowd & data.sizes.all(axis=1)[data.image_index])
    image = data.image_index[rows]
    if not len(rows) and not data.crowd.all():
        raise AnchorboxError(f"{data.source} gives no image sizes, and its images were not found. Pass --images DIR.")
    original, canvases = data.sizes.clip(1), np.tile(size, (len(data), 1))
    resized = canvases
    if spec.resize != "stretch":
        resized = np.round(original * (canvases / original).min(axis=1, keepdims=True)).clip(1).astype(np.int64)
    if spec.resize in ("pad", "pad-around"):
        canvases = -(-resized // PAD_MULTIPLE) * PAD_MULTIPLE
    shifts = (canvases - resized) // 2 * (spec.resize in ("letterbox", "pad-around"))
    scales = resized / original
    xyxy = (data.xyxy[rows] * np.tile(scales[image], 2) + np.tile(shifts[image], 2)).astype(np.float32)
    return Placed(data, size, rows, image, xyxy, canvases, scales, shifts.astype(np.float64))
