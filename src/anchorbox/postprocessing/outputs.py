"""Raw outputs, in whatever arrangement a runtime returns them, as views in the grid's order. Nothing is transposed."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.layouts import Level
from anchorbox.anchors.mismatch import count_mismatch
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Array, Floats, Ints, is_tensor, leader, like, to_numpy
from anchorbox.boxes.formats import corners
from anchorbox.coding.formulas import decode_boxes, decode_points, priors_of
from anchorbox.errors import AnchorboxError
from anchorbox.settings import Finite, Positive, checked

type Channels = Literal["first", "last"]
type Shape = tuple[int, ...]
type Role = Literal["class_logits", "offsets", "objectness", "landmarks", "the output"]


@dataclass(frozen=True, slots=True)
class Quantized:
    """An integer output that stands for (values - zero_point) * scale. Only the values that matter are converted."""

    values: Array
    scale: float
    zero_point: float = 0


class Block(NamedTuple):
    """A run of anchors as (B, I, J, fields), where anchor `start + i * J + j` is at [:, i, j]."""

    values: Array
    start: int
    affine: tuple[float, float]

    def real(self, raw: NDArray[Any]) -> Floats:
        raw = raw.astype(np.float32, copy=False)
        return raw if self.affine == (1, 0) else (raw - self.affine[1]) * self.affine[0]


class Output(NamedTuple):
    """One of a network's outputs: a single block for all anchors, or one for each level."""

    blocks: list[Block]

    @property
    def images(self) -> int:
        return len(self.blocks[0].values)

    @property
    def fields(self) -> int:
        return self.blocks[0].values.shape[3]

    def columns(self, start: int, stop: int | None) -> Output:
        return Output([Block(values[..., start:stop], first, affine) for values, first, affine in self.blocks])

    def by_level(self, starts: Sequence[int]) -> Output:
        if len(self.blocks) == len(starts) - 1:
            return self
        values, _, affine = self.blocks[0]
        return Output([Block(values[:, :, start:stop], start, affine) for start, stop in itertools.pairwise(starts)])

    def rows(self, image: int, anchors: Ints) -> Floats:
        """(N, fields) float32 for some anchors."""
        if len(self.blocks) == 1:
            return _rows_of(self.blocks[0], image, anchors)
        out = np.empty((len(anchors), self.fields), np.float32)
        levels = np.searchsorted([block.start for block in self.blocks[1:]], anchors, side="right")
        for level, block in enumerate(self.blocks):
            if (places := (levels == level).nonzero()[0]).size:
                out[places] = _rows_of(block, image, anchors[places] - block.start)
        return out


class Raw(NamedTuple):
    """All of a batch's outputs, and what is needed to decode them. Level i starts at anchor `starts[i]`."""

    anchors: AnchorGrid | Array
    spec: AnchorSpec
    starts: tuple[int, ...]
    scores: Output
    boxes: Output
    objectness: Output | None = None
    points: Output | None = None
    activated: bool = False
    decoded: bool = False

    def decode(self, anchors: Array, rows_of: Callable[[Output], Array]) -> tuple[Array, Array]:
        """The boxes of some anchors, and their landmarks or None."""
        offsets = rows_of(self.boxes)
        priors = priors_of(self.anchors, anchors, self.spec.code, offsets)
        marks = decode_points(priors, rows_of(self.points)) if self.points else None
        if self.decoded:
            return corners(offsets[..., :2], offsets[..., 2:]), marks
        return decode_boxes(priors, offsets, activated=self.activated), marks


def _rows_of(block: Block, image: int, anchors: Ints) -> Floats:
    values = block.values[image]
    return block.real(values[0, anchors] if len(values) == 1 else values[np.divmod(anchors, values.shape[1])])


class _Recipe(NamedTuple):
    """How to see one array as a block: reshape, then transpose."""

    source: int
    shape: Shape
    axes: tuple[int, ...]
    start: int


def template_of(raw: Any) -> Array:
    """The tensor in `raw`, if it holds one."""
    raw = raw[0] if isinstance(raw, list | tuple) and raw else raw
    return leader(raw.values if isinstance(raw, Quantized) else raw)


def read_output(grid: AnchorGrid, raw: Any, role: Role, channels: Channels | None, gpu: Array) -> Output:
    """`raw` is one array for all anchors, or a list with one for each level. It becomes NumPy, or joins `gpu`."""
    per_level = isinstance(raw, list | tuple) and bool(raw) and not isinstance(raw[0], list | tuple | float | int)
    arrays, affines = zip(*(_unwrap(each, role, gpu) for each in (raw if per_level else [raw])), strict=True)
    recipes = _plan(grid, tuple(tuple(array.shape) for array in arrays), role, channels)
    return Output(
        [
            Block(_permuted(arrays[source].reshape(shape), axes), start, affines[source])
            for source, shape, axes, start in recipes
        ]
    )


def _permuted(array: Array, axes: tuple[int, ...]) -> Array:
    return array.permute(axes) if is_tensor(array) else array.transpose(axes)


def _unwrap(raw: Any, role: Role, gpu: Array) -> tuple[Array, tuple[float, float]]:
    if gpu is not None:
        if is_tensor(raw) and raw.is_floating_point():
            return like(raw.detach(), gpu), (1.0, 0.0)
        values, affine = _unwrap(raw, role, None)
        return like(Block(values, 0, affine).real(values), gpu), (1.0, 0.0)
    if isinstance(raw, Quantized):
        affine = (
            checked(raw.scale, Positive, "Quantized.scale"),
            checked(raw.zero_point, Finite, "Quantized.zero_point"),
        )
        return to_numpy(raw.values, role), affine
    array = np.asarray(raw, np.float32) if isinstance(raw, list | tuple) else to_numpy(raw, role)
    if array.dtype.kind != "f":
        raise AnchorboxError(
            f"{role} holds {array.dtype} values, not floats. "
            "If it is quantised, pass Quantized(values, scale, zero_point) from the model's output details."
        )
    return array, (1.0, 0.0)


@functools.lru_cache(maxsize=256)
def _plan(grid: AnchorGrid, shapes: tuple[Shape, ...], role: Role, channels: Channels | None) -> list[_Recipe]:
    """Find the one arrangement that all of the arrays fit."""
    checked(channels, Channels | None, "channels")
    if len(shapes) == 1 and (flat := _flat_recipe(shapes[0], len(grid), role, channels)):
        return [flat]
    described = ", ".join(map(str, shapes))
    if len(shapes) != len(grid.levels) and len(shapes) > 1:
        raise AnchorboxError(f"{role} has {len(shapes)} arrays, but {grid.spec.name} has {len(grid.levels)} levels.")

    plans = {}
    class_major = grid.spec.head.class_major and role == "class_logits"
    for letters, side in _ARRANGEMENTS if len(shapes) == len(grid.levels) else ():
        letters = "(FK)HW" if class_major and letters == "(KF)HW" else letters
        if channels in (None, side) and (plan := _per_level_recipes(grid, shapes, letters, role)):
            plans[letters] = plan
    if not plans:
        raise count_mismatch(grid, role, _anchor_counts(grid, shapes), described)
    letters, plan = next(iter(plans.items()))
    # A list of rows is read as (anchors, fields) when it could be either; two readings of a map are a real doubt.
    if len({_memory_order(each) for each in plans.values()}) > 1 and "N" not in letters:
        raise AnchorboxError(
            f"{role} of shape {described} could be arranged as {' or '.join(plans)} (K anchors a cell, F fields). "
            'Pass channels="first" or "last", or reshape it to (B, A, F).'
        )
    return plan


_ARRANGEMENTS: tuple[tuple[str, Channels], ...] = (
    ("(KF)HW", "first"),
    ("HW(KF)", "last"),
    ("KHWF", "last"),
    ("HWKF", "last"),
    ("KFHW", "first"),
    ("NF", "last"),
    ("FN", "first"),
    ("N", "last"),
)


def _plausible(fields: int, role: Role) -> bool:
    least = {"offsets": 4, "landmarks": 2, "the output": 5}.get(role, 1)
    return fields == 1 if role == "objectness" else fields >= least


def _flat_recipe(shape: Shape, anchors: int, role: Role, channels: Channels | None) -> _Recipe | None:
    if len(shape) == 4 and 1 in shape[1:3] and anchors in shape[1:3]:  # TensorFlow and ncnn keep a spare axis.
        shape = (shape[0], anchors, shape[3])
    if len(shape) == 2 and shape[0] == anchors and not (role == "objectness" and shape[1] != 1):
        shape = (1, *shape)
    elif len(shape) in (1, 2) and shape[-1] == anchors:
        shape = (math.prod(shape[:-1]), anchors, 1)
    if len(shape) != 3:
        return None
    if shape[1] == anchors and _plausible(shape[2], role) and not (channels == "first" and shape[2] == anchors):
        return _Recipe(0, (shape[0], 1, *shape[1:]), (0, 1, 2, 3), 0)
    if shape[2] == anchors and _plausible(shape[1], role):
        return _Recipe(0, (shape[0], 1, *shape[1:]), (0, 1, 3, 2), 0)
    return None


def _per_level_recipes(grid: AnchorGrid, shapes: tuple[Shape, ...], letters: str, role: Role) -> list[_Recipe] | None:
    """Runtimes list levels in any order, so each level takes the first array left that fits it."""
    first = grid.levels[0]
    for fields in dict.fromkeys(math.prod(shape[1:]) // len(first) for shape in shapes):
        left, recipes = dict(enumerate(shapes)), []
        for level, start in zip(grid.levels, grid.level_starts, strict=False):
            wanted = (*shapes[0][:1], *_expected(letters, level, fields))
            if (source := next((place for place, shape in left.items() if shape == wanted), None)) is None:
                break
            del left[source]
            recipes.append(_Recipe(source, *_view(grid, letters, level, wanted[0], fields), start))
        if not left and _plausible(fields, role):
            return recipes
    return None


def _expected(letters: str, level: Level, fields: int) -> Iterator[int]:
    count = len(level.shapes)
    sizes = {"K": count, "F": fields, "H": level.rows, "W": level.columns, "N": len(level), "C": count * fields}
    return (sizes[letter] for letter in letters.replace("(KF)", "C").replace("(FK)", "C"))


def _view(grid: AnchorGrid, letters: str, level: Level, images: int, fields: int) -> tuple[Shape, tuple[int, ...]]:
    if "N" in letters:
        held, wanted = "1" + letters + "F" * ("F" not in letters), "1NF"
    else:
        held = letters.replace("(", "").replace(")", "").replace("HW", "P")
        wanted = "KPF" if grid.spec.layout.is_anchor_major else "PKF"
    sizes = {"1": 1, "N": len(level), "K": len(level.shapes), "P": level.rows * level.columns, "F": fields}
    return (images, *(sizes[letter] for letter in held)), (0, *(1 + held.index(letter) for letter in wanted))


def _memory_order(plan: list[_Recipe]) -> tuple[Any, ...]:
    """Equal for plans that read the same numbers, as when they differ only in axes of length 1."""
    return tuple(
        (source, tuple((shape[axis], math.prod(shape[axis + 1 :])) for axis in axes if shape[axis] > 1))
        for source, shape, axes, _ in plan
    )


def _anchor_counts(grid: AnchorGrid, shapes: tuple[Shape, ...]) -> list[int]:
    """The likely readings of how many anchors the arrays hold."""
    if all(len(shape) <= 3 for shape in shapes) or len(shapes) != len(grid.levels):
        return [sum(max(shape[-3:], default=1) for shape in shapes)]
    if all(len(shape) == 5 for shape in shapes):
        return [sum(math.prod(shape[1:4]) for shape in shapes)]
    per_cell = [len(level.shapes) for level in grid.levels]
    readings = [
        sum(count * math.prod(shape[cells]) for count, shape in zip(per_cell, shapes, strict=True))
        for cells in (slice(2, 4), slice(1, 3))
    ]
    return readings if len({shape[1:2] for shape in shapes}) == 1 else readings[::-1]
