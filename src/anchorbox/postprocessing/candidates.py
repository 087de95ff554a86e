"""Threshold and top-k: which (anchor, class) pairs of one image are worth decoding."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anchorbox.anchors.heads import Postprocessing
from anchorbox.arrays import Floats, Ints
from anchorbox.errors import AnchorboxError, NotFiniteError
from anchorbox.kernels.codes import ACTIVATED, INDEX_MASK, SIGMOID, SOFTMAX
from anchorbox.kernels.cpu import select as kernels
from anchorbox.kernels.cpu.threads import in_parallel, spans
from anchorbox.postprocessing.outputs import Output, Raw

_NO_ROWS = np.zeros(0, np.int32)
_NO_OBJECTNESS = np.zeros((0, 0), np.float32)
_PIECE = 1 << 20  # Scores for one thread at a time.


class Selection(NamedTuple):
    """What to select. Candidates compete in `groups` groups, each of which keeps `room`.

    Attributes:
        group_of: For each block of `scores`, its group, or -1 if each class is one.
    """

    scores: Output
    objectness: Output | None
    classes: tuple[int, int]
    activation: int
    groups: int
    room: int
    group_of: list[int]


def plan_selection(raw: Raw, settings: Postprocessing) -> Selection:
    head, scores, objectness, anchors = raw.spec.head, raw.scores, raw.objectness, raw.starts[-1]
    first, stop = head.class_columns(scores.fields)
    activation = ACTIVATED if raw.activated else SOFTMAX if head.is_softmax(scores.fields) else SIGMOID
    scope = settings.top_k_per if settings.top_k else "image"
    if scope == "level" or (objectness and len(objectness.blocks) != len(scores.blocks)):
        scores, objectness = scores.by_level(raw.starts), objectness and objectness.by_level(raw.starts)
    if (possible := anchors * (stop - first)) > INDEX_MASK:
        raise AnchorboxError(
            f"{anchors:,} anchors x {stop - first:,} classes is above the limit of 2^32. Tile the image."
        )
    groups = {"level": len(scores.blocks), "image": 1, "class": stop - first}[scope]
    room = min(settings.top_k or possible, possible if settings.multi_label and scope != "class" else anchors)
    group_of = [level if scope == "level" else 0 if scope == "image" else -1 for level in range(len(scores.blocks))]
    return Selection(scores, objectness, (first, stop), activation, groups, room, group_of)


def best_candidates(plan: Selection, image: int, settings: Postprocessing) -> tuple[Ints, Ints, Floats]:
    """Anchors, labels and scores, best first. Ties go to the lowest anchor, and then to the lowest class."""
    heaps, counts = np.empty((plan.groups, plan.room), np.int64), np.zeros(plan.groups, np.int64)
    threshold, activated = settings.score_threshold, plan.activation == ACTIVATED
    for level, block in enumerate(plan.scores.blocks):
        values, gate, gate_affine, rows = block.values[image], _NO_OBJECTNESS, (1.0, 0.0), None
        if plan.objectness:
            gate, _, gate_affine = plan.objectness.blocks[level]
            gate = _for_kernel(gate[image, :, :, 0].reshape(values.shape[:2]))
            rows = kernels.rows_gated(gate, kernels.raw_floor(threshold, activated, gate_affine))
        if values.dtype == np.float16:
            values = _widened_rows(values, rows)
        if not plan.objectness and plan.activation != SOFTMAX:
            rows = _promising_rows(values, kernels.raw_floor(threshold, activated, block.affine))
        broken = kernels.select(
            values,
            block.affine,
            gate,
            gate_affine,
            _NO_ROWS if rows is None else rows,
            rows is None,
            block.start,
            plan.classes,
            plan.activation,
            threshold,
            settings.multi_label,
            heaps,
            counts,
            plan.group_of[level],
        )
        if broken >= 0:
            raise not_finite("A score", image, broken)

    keys = np.concatenate([heap[:count] for heap, count in zip(heaps, counts.tolist(), strict=True)])
    keys.sort()
    return kernels.unpack(keys, plan.classes[1] - plan.classes[0])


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
        table = values.reshape(-1, values.shape[2])

        def scan(rows: slice) -> Ints:
            return kernels.rows_above(table[rows].reshape(-1), table.shape[1], limit) + np.int32(rows.start)

        runs = spans(len(table), max(_PIECE // table.shape[1], 1))
        return np.concatenate(in_parallel(scan, runs)) if len(runs) > 1 else scan(runs[0])
    if values.strides[2] != values.itemsize:  # Channels first: the maximum is taken across whole planes.
        return np.flatnonzero(~(values.max(axis=2) <= limit)).astype(np.int32)
    return None
