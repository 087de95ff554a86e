"""Max-IoU assignment of one image. The frameworks differ only in how they rescue an object's best anchors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.kernels.codes import BACKGROUND, CAFFE, IGNORED, MMDET, NO_RESCUE, RETINAFACE, TENSORFLOW, TORCHVISION
from anchorbox.kernels.cpu.iou import Scalar, box_at, hull, intersection, iou
from anchorbox.kernels.cpu.jit import helper, kernel
from anchorbox.kernels.cpu.search import Search, best_found, find_overlaps


@helper
def _restore_ties(search: Search, boxes: Floats, row: int, best: Scalar, near: Ints, box_index: Ints) -> None:
    """Make every anchor that ties this box's best IoU positive for the anchor's own best box."""
    around, ties = box_at(boxes, row), 0
    for index in range(find_overlaps(search, box_at(boxes, row), best)):
        anchor = search.found[index]
        if search.found_iou[index] == best and box_index[anchor] < 0:
            search.found[ties] = anchor
            around, ties = hull(around, box_at(search.xyxy, anchor)), ties + 1
    if ties == 0:
        return
    # The first pass skipped weak overlaps, so the owner is looked up, among the boxes that touch these anchors.
    neighbours = 0
    for other in range(len(boxes)):
        near[np.uint64(neighbours)] = other
        neighbours += intersection(around, box_at(boxes, other)) > 0
    for tie in range(ties):
        anchor, highest = search.found[tie], 0.0
        for index in range(neighbours):
            value = iou(box_at(boxes, near[index]), box_at(search.xyxy, anchor))
            if value > highest:
                highest, box_index[anchor] = value, near[index]


@helper
def _pair_greedily(search: Search, boxes: Floats, best: Floats, first: Ints, least: Scalar, box_index: Ints) -> None:
    """Pair the best remaining box and anchor until no box is left. Taken anchors join `search.excluded`."""
    while True:
        row = 0
        for other in range(1, len(boxes)):
            if best[other] > best[row] or (best[other] == best[row] and first[other] < first[row]):
                row = other
        if best[row] <= 0 or best[row] < least:
            return
        if search.excluded[first[row]]:
            best[row], first[row] = best_found(search, find_overlaps(search, box_at(boxes, row), best[row]))
        else:
            box_index[first[row]], search.excluded[first[row]], best[row] = row, True, 0


@kernel
def assign_max_iou(
    xyxy: Floats,
    planes: NDArray[Any],
    runs: Floats,
    excluded: Bools,
    boxes: Floats,
    positive: float,
    negative: float,
    rescue: int,
    rescue_min_iou: float,
    box_index: Ints,
) -> None:
    """Fill the (A,) `box_index`. Excluded anchors are left as background, for the caller to mark."""
    real = xyxy.dtype.type  # The frameworks round thresholds to the IoU's type before they compare.
    high, low, least = real(positive), real(negative), real(rescue_min_iou)
    unseen = IGNORED if low == 0 and len(boxes) > 0 else BACKGROUND
    floor = high if low == 0 else low
    box_index.fill(unseen)
    if len(boxes) == 0:
        return

    if rescue == CAFFE:
        excluded = excluded.copy() if len(excluded) else np.zeros(len(xyxy), np.bool_)
    # Scratch is never cleared, so only the pages that are used cost anything.
    search = Search(xyxy, planes, runs, excluded, np.empty(len(xyxy) + 1, np.int32), np.empty(len(xyxy) + 1, real))
    anchor_iou = np.empty(len(xyxy), real)
    best, first, near = np.empty(len(boxes), real), np.empty(len(boxes), np.int64), np.empty(len(boxes), np.int64)

    for row in range(len(boxes)):
        count = find_overlaps(search, box_at(boxes, row), floor)
        best[row], first[row] = best_found(search, count)
        for index in range(count):
            anchor, value = np.uint64(search.found[index]), search.found_iou[index]
            # The strict `>` leaves ties with the lowest row.
            if value >= floor and (box_index[anchor] == unseen or value > anchor_iou[anchor]):
                anchor_iou[anchor] = value
                box_index[anchor] = row if value >= high else IGNORED

    if rescue == NO_RESCUE:
        return
    if rescue == CAFFE:
        _pair_greedily(search, boxes, best, first, least, box_index)
        return
    for turn in range(len(boxes)):
        row = len(boxes) - 1 - turn if rescue == TENSORFLOW else turn  # The last to write wins.
        if best[row] <= 0 or best[row] < least:
            continue
        if rescue == TORCHVISION:
            if best[row] < high:
                _restore_ties(search, boxes, row, best[row], near, box_index)
        elif rescue == MMDET:
            for index in range(find_overlaps(search, box_at(boxes, row), best[row])):
                if search.found_iou[index] == best[row]:
                    box_index[search.found[index]] = row
        else:
            box_index[first[row]] = row
    if rescue == RETINAFACE:
        # There even a box too weak to be rescued takes over its best anchor, if that one is positive.
        for row in range(len(boxes)):
            if best[row] > 0 and box_index[first[row]] >= 0:
                box_index[first[row]] = row
