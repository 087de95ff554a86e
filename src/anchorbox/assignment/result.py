"""Assignment: what each anchor should learn."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from anchorbox.arrays import Array, Ints, like, to_numpy


class Pairs(NamedTuple):
    """The positive (anchor, object) pairs, as three (P,) int64 arrays, image by image."""

    image: Array
    anchor: Array
    box: Array


class Assignment:
    """The result of `assign`, for one image or a batch.

    Attributes:
        box_index: (A,) or (B, A) integers: a row of that image's boxes, `BACKGROUND` or `IGNORED`.
        pairs: Every positive pair. A YOLO rule can give one anchor to several objects, or twice to the same one;
            `box_index` then holds the lowest row, and `pairs` all of them.
    """

    def __init__(self, box_index: Array, pairs: Pairs | None = None) -> None:
        self.box_index = box_index
        self._listed_pairs = pairs

    @cached_property
    def host_index(self) -> Ints:
        """`box_index` as (B, A) NumPy, whatever it came as."""
        return np.atleast_2d(to_numpy(self.box_index))

    @cached_property
    def host_pairs(self) -> Pairs:
        if self._listed_pairs is not None:
            return Pairs(*map(to_numpy, self._listed_pairs))
        places = np.flatnonzero(self.host_index >= 0)
        return Pairs(*np.divmod(places, self.host_index.shape[1] or 1), self.host_index.take(places).astype(np.int64))

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(*(like(column, self.box_index) for column in self.host_pairs))

    def __repr__(self) -> str:
        return f"<Assignment of {tuple(self.box_index.shape)} anchors: {len(self.host_pairs.anchor):,} positive pairs>"
