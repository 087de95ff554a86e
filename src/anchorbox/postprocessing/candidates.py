"""Threshold and top-k: which (anchor, class) pairs of one image are worth decoding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import Postprocessing
from anchorbox.arrays import Floats, Ints
from anchorbox.errors import AnchorboxError, NotFiniteError
from anchorbox.kernels.cpu import select as kernels
from anchorbox.postprocessing.outputs import Output

_NO_ROWS = np.zeros(0, np.int32)
_NO_OBJECTNESS = np.zeros((0, 0), np.float32)


def best_candidates(
    grid: AnchorGrid, scores: Output, objectness: Output | None, image: int, settings: Postprocessing, activated: bool
) -> tuple[Ints, Ints, Floats]:
    """Anchors, labels and scores, best first. Ties go to the lowest anchor, and then to the lowest class."""
    head = grid.spec.head
    first, stop = head.class_columns(scores.fields)
    activation = (
        kernels.ACTIVATED if activated else kernels.SOFTMAX if head.is_softmax(scores.fields) else kernels.SIGMOID
    )
    scope = settings.top_k_per if settings.top_k else "image"
    if scope == "level" or (objectness and len(objectness.blocks) != len(scores.blocks)):
        scores, objectness = scores.by_level(grid), objectness and objectness.by_level(grid)

    possible = len(grid) * (stop - first)
    if possible > kernels.INDEX_MASK:
        raise AnchorboxError(
            f"{len(grid):,} anchors x {stop - first:,} classes is above the limit of 2^32. Tile the image."
        )
    groups = {"level": len(grid.levels), "image": 1, "class": stop - first}[scope]
    room = min(settings.top_k or possible, possible if settings.multi_label and scope != "class" else len(grid))
    heaps, counts = np.empty((groups, room), np.int64), np.zeros(groups, np.int64)

    for level, block in enumerate(scores.blocks):
        values, gate, gate_affine, rows = block.values[image], _NO_OBJECTNESS, (1.0, 0.0), None
        if objectness:
            gate, gate_affine = objectness.blocks[level].values[image, :, :, 0], objectness.blocks[level].affine
            gate = _for_kernel(gate.reshape(values.shape[:2]))
            rows = kernels.rows_gated(gate, kernels.raw_floor(settings.score_threshold, activated, gate_affine))
        if values.dtype == np.float16:
            values = _widened_rows(values, rows)
        if not objectness and activation != kernels.SOFTMAX:
            rows = _promising_rows(values, kernels.raw_floor(settings.score_threshold, activated, block.affine))
        broken = kernels.select(
            values,
            block.affine,
            gate,
            gate_affine,
            _NO_ROWS if rows is None else rows,
            rows is None,
            block.start,
            (first, stop),
            activation,
            settings.score_threshold,
            settings.multi_label,
            heaps,
            counts,
            {"level": level, "image": 0, "class": -1}[scope],
        )
        if broken >= 0:
            raise not_finite("A score", image, broken)

    keys = np.concatenate([heap[:count] for heap, count in zip(heaps, counts.tolist(), strict=True)])
    keys.sort()
    return kernels.unpack(keys, stop - first)


def not_finite(what: str, image: int, anchor: int) -> NotFiniteError:
    return NotFiniteError(
        f"{what} of anchor {anchor} in image {image} is NaN or infinite. The network overflowed or diverged: "
        "check its input's scale, or run it in float32."
    )


def _for_kernel(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float32) if values.dtype == np.float16 else values  # Numba has no float16.


def _widened_rows(values: NDArray[Any], rows: Ints | None) -> Floats:
    """float16 scores as float32. Rows that objectness has ruled out are never read, so they are left unset."""
    if rows is None:
        return _for_kernel(values)
    wide, needed = np.empty(values.shape, np.float32), np.divmod(rows, values.shape[1])
    wide[needed] = values[needed]
    return wide


def _promising_rows(values: NDArray[Any], floor: float) -> Ints | None:
    """A quick first pass, for the arrangements that allow one at memory speed. It lets NaN through."""
    if values.dtype.kind == "f":
        limit = np.nextafter(values.dtype.type(floor), -np.inf)
    elif floor >= np.iinfo(values.dtype).min:
        limit = values.dtype.type(min(np.floor(floor), np.iinfo(values.dtype).max))
    else:
        return None
    if values.flags.c_contiguous:
        return kernels.rows_above(values.reshape(-1), values.shape[2], limit)
    if values.strides[2] != values.itemsize:  # Channels first: the maximum is taken across whole planes.
        return np.flatnonzero(~(values.max(axis=2) <= limit)).astype(np.int32)
    return None
