"""Assignment: what each anchor should learn."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from anchorbox.arrays import Array, Ints, like, namespace, to_numpy
from anchorbox.kernels.dispatch import check_gpu, uses_triton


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
            `box_index` then holds the lowest row, and `pairs` all of them. On a GPU, reading it waits for the result.
        listed: The pairs as such a rule gave them. On a GPU the list is padded with pairs whose box is -1.
        room: A bound on the number of positives, if one is known without looking.
    """

    def __init__(self, box_index: Array, listed: Pairs | None = None, room: int | None = None) -> None:
        self.box_index, self.listed, self.room = box_index, listed, room

    @cached_property
    def host_index(self) -> Ints:
        """`box_index` as (B, A) NumPy, whatever it came as."""
        if uses_triton(self.box_index):
            check_gpu()
        return np.atleast_2d(to_numpy(self.box_index))

    @cached_property
    def host_pairs(self) -> Pairs:
        if self.listed is None:
            places = np.flatnonzero(self.host_index >= 0)
            boxes = self.host_index.take(places).astype(np.int64)
            return Pairs(*np.divmod(places, self.host_index.shape[1] or 1), boxes)
        if not uses_triton(self.listed.box):
            return Pairs(*map(to_numpy, self.listed))
        check_gpu()
        return Pairs(*(to_numpy(column[self.listed.box >= 0]) for column in self.listed))

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(*(like(column, self.box_index) for column in self.host_pairs))

    def padded_pairs(self) -> Pairs:
        """`pairs` without waiting: on a GPU their number is unknown, so they are padded as `listed` is."""
        if not uses_triton(self.box_index):
            return self.host_pairs
        if self.listed is not None:
            return self.listed
        torch, flat, anchors = namespace(self.box_index), self.box_index.flatten(), self.box_index.shape[-1]
        if self.room is None or self.room >= len(flat):
            places = torch.arange(len(flat), device=flat.device)
        else:
            places = torch.nonzero_static(flat >= 0, size=self.room)[:, 0]
        box, places = torch.where(places >= 0, flat[places], -1).clip(-1).long(), places.clip(0)
        return Pairs(places // anchors, places % anchors, box)

    def __repr__(self) -> str:
        return f"<Assignment of {tuple(self.box_index.shape)} anchors: {len(self.host_pairs.anchor):,} positive pairs>"
