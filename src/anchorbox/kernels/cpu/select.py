"""Candidate selection: the best (anchor, class) pairs above a score threshold, in one pass over raw outputs.

Raw values are compared with the threshold mapped back into raw units, so only survivors are ever activated.
A candidate is one int64: the bits of its float32 score, above the complement of anchor * C + class. A larger
key is thus a higher score or, on a tie, a lower index.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Floats, Ints
from anchorbox.kernels.codes import ACTIVATED, INDEX_MASK, SOFTMAX
from anchorbox.kernels.cpu.jit import helper, kernel

type Affine = tuple[float, float]  # Scale and zero point; (1, 0) for floats.

_BLOCK = 128


@helper
def _value(raw: Any, affine: Affine) -> float:
    return (raw - affine[1]) * affine[0]


@helper
def _probability(value: float, activated: bool) -> float:
    return value if activated else 1 / (1 + math.exp(-value))


@kernel
def raw_floor(score: Any, activated: bool, affine: Affine) -> float:
    """A raw value at or below which nothing scores above `score`, with room for rounding."""
    score *= 1 - 1e-6
    if not activated:
        score = math.log(score / (1 - score)) if score < 1 else np.inf
    return score / affine[0] + affine[1]


@kernel
def rows_above(flat: NDArray[Any], width: int, floor: Any) -> Ints:
    """The rows of a contiguous (N, width) array that may hold a value above `floor`, or a NaN. Runs at memory speed."""
    rows, count, following = np.empty(len(flat) // width, np.int32), 0, 0
    whole = len(flat) - len(flat) % _BLOCK
    for start in range(0, len(flat), _BLOCK):
        if start < whole:
            quiet = True
            for offset in range(_BLOCK):
                quiet &= flat[np.uint64(start + offset)] <= floor
            if quiet:
                continue
        stop = (min(start + _BLOCK, len(flat)) - 1) // width + 1
        for row in range(max(start // width, following), stop):
            rows[count] = row
            count += 1
        following = stop
    return rows[:count]


@kernel
def rows_gated(objectness: NDArray[Any], floor: float) -> Ints:
    """The places in an (I, J) array that are above `floor`, or NaN. A bare loop keeps many strided reads in flight."""
    rows, count = np.empty(objectness.size, np.int32), 0
    for i in range(objectness.shape[0]):
        for j in range(objectness.shape[1]):
            if not objectness[i, j] <= floor:
                rows[count] = i * objectness.shape[1] + j
                count += 1
    return rows[:count]


@helper
def _offer(heaps: Ints, counts: Ints, group: int, key: int) -> None:
    """Add `key` to a min-heap that keeps the largest keys it has room for."""
    size, place = heaps.shape[1], counts[group]
    if place < size:
        counts[group] += 1
        while place > 0 and heaps[group, (place - 1) // 2] > key:
            heaps[group, place] = heaps[group, (place - 1) // 2]
            place = (place - 1) // 2
    elif key > heaps[group, 0]:
        place = 0
        while 2 * place + 1 < size:
            child = 2 * place + 1
            if child + 1 < size and heaps[group, child + 1] < heaps[group, child]:
                child += 1
            if heaps[group, child] > key:
                break
            heaps[group, place], place = heaps[group, child], child
    else:
        return
    heaps[group, place] = key


@kernel
def select(
    scores: NDArray[Any],
    score_affine: Affine,
    objectness: NDArray[Any],
    objectness_affine: Affine,
    rows: Ints,
    every_row: bool,
    first_anchor: int,
    classes: tuple[int, int],
    activation: int,
    threshold: float,
    multi_label: bool,
    heaps: Ints,
    counts: Ints,
    group: int,
) -> int:
    """Offer one level's candidates to heap `group`, or with a group of -1 to the heap of their class.

    `scores` is (I, J, columns) with any strides, and row i * J + j is that anchor of the level. `objectness` is
    (I, J), or empty. `classes` is the range of columns that are not background. Gives an anchor with a NaN, or -1.
    """
    inner, columns = scores.shape[1], scores.shape[2]
    first, stop = classes
    activated, gated = activation == ACTIVATED, objectness.size > 0
    bar = np.float32(threshold)
    score_floor, gate = raw_floor(bar, activated, score_affine), raw_floor(bar, activated, objectness_affine)

    i, j = 0, -1
    for turn in range(len(scores) * inner if every_row else len(rows)):
        if every_row:
            i, j = (i, j + 1) if j + 1 < inner else (i + 1, 0)
        else:
            i, j = divmod(np.int64(rows[turn]), inner)
        if gated and objectness[np.uint64(i), np.uint64(j)] <= gate:
            continue
        anchor, row = first_anchor + i * inner + j, scores[i, j]
        weight = _probability(_value(objectness[i, j], objectness_affine), activated) if gated else 1.0
        best, highest, broken = first, row[first], weight != weight
        for column in range(first, stop):
            raw = row[np.uint64(column)]
            broken |= raw != raw
            if raw > highest:
                best, highest = column, raw
        if broken:
            return anchor

        floor, peak = score_floor, 0.0
        if activation == SOFTMAX:
            rival = _value(row[0 if first else columns - 1], score_affine) if stop - first < columns else -np.inf
            peak = _value(highest, score_affine)
            if weight / (1 + math.exp(rival - peak)) < bar * (1 - 1e-6):
                continue
            peak, mass = max(peak, rival), 0.0
            for column in range(columns):
                mass += math.exp(_value(row[column], score_affine) - peak)
            if mass != mass:
                return anchor
            weight /= mass
            floor = (peak + math.log(bar / weight) - 1e-5) / score_affine[0] + score_affine[1]
        elif gated and multi_label:
            floor = raw_floor(bar / weight, activated, score_affine)
        if highest <= floor:
            continue

        for column in range(first if multi_label else best, stop if multi_label else best + 1):
            if row[np.uint64(column)] <= floor:
                continue
            value = _value(row[column], score_affine)
            score = np.float32(
                weight * (math.exp(value - peak) if activation == SOFTMAX else _probability(value, activated))
            )
            if score > bar:
                index = anchor * (stop - first) + column - first
                key = np.int64(np.float32(score).view(np.int32)) << 32 | (INDEX_MASK - index)
                _offer(heaps, counts, group if group >= 0 else column - first, key)
        if group >= 0 and counts[group] == heaps.shape[1]:
            # A full heap raises the bar. Anchors come in order, so a later one that only ties has lost.
            lowest = np.int32(heaps[group, 0] >> 32).view(np.float32)
            if lowest > bar:
                bar = lowest
                score_floor = raw_floor(bar, activated, score_affine)
                gate = raw_floor(bar, activated, objectness_affine)
    return -1


@kernel
def unpack(keys: Ints, classes: int) -> tuple[Ints, Ints, Floats]:
    """Anchors, labels and scores, best first, from keys in rising order."""
    anchors, labels, scores = np.empty_like(keys), np.empty_like(keys), np.empty(len(keys), np.float32)
    for place in range(len(keys)):
        key = keys[len(keys) - 1 - place]
        anchors[place], labels[place] = divmod(INDEX_MASK - (key & INDEX_MASK), classes)
        scores[place] = np.int32(key >> 32).view(np.float32)
    return anchors, labels, scores


@kernel
def sample_range(values: NDArray[Any]) -> tuple[float, float]:
    """The least and greatest of a few hundred values, spread over an (I, J, columns) array."""
    lowest, highest = np.inf, -np.inf
    for i in range(0, values.shape[0], max(values.shape[0] // 8, 1)):
        for j in range(0, values.shape[1], max(values.shape[1] // 32, 1)):
            for column in range(min(values.shape[2], 4)):
                lowest, highest = min(lowest, values[i, j, column]), max(highest, values[i, j, column])
    return lowest, highest
