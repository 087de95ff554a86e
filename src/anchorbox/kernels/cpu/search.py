"""Find the anchors that overlap one box well, without visiting the rest.

On a grid, the cells where one shape can reach an IoU form a rectangle with a closed form. A plain list of
anchors is cut into runs, and a run is skipped when the box around it rules it out. Both only choose where to
look: every IoU is then computed from the stored anchor, so the result equals a dense table's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.kernels.cpu.iou import Box, Scalar, area, box_at, hull, intersection, iou
from anchorbox.kernels.cpu.jit import helper, kernel

type Plane = Any  # One record of kernels.planes.PLANE.

_RUN = 32
_MARGIN = 1 - 1e-5  # Bounds are exact maths and IoUs are rounded, so bounds give a little way.


class Search(NamedTuple):
    xyxy: Floats
    planes: NDArray[Any]  # Empty for a plain list of anchors,
    runs: Floats  # which has these instead.
    excluded: Bools  # Anchors that take no part; empty if there are none.
    found: Ints  # The result of the last search,
    found_iou: Floats  # and its IoUs.


@kernel
def summarize_runs(xyxy: Floats) -> Floats:
    """For each run of anchors: the box around them, then their least and greatest area."""
    runs = np.empty(((len(xyxy) + _RUN - 1) // _RUN, 6), xyxy.dtype)
    for run in range(len(runs)):
        around = box_at(xyxy, run * _RUN)
        least = greatest = area(around)
        for anchor in range(run * _RUN, min((run + 1) * _RUN, len(xyxy))):
            box = box_at(xyxy, anchor)
            around, least, greatest = hull(around, box), min(least, area(box)), max(greatest, area(box))
        runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3] = around
        runs[run, 4], runs[run, 5] = least, greatest
    return runs


@helper
def is_excluded(excluded: Bools, anchor: int) -> bool:
    return len(excluded) > 0 and excluded[anchor]


@helper
def anchor_in(plane: Plane, row: int, column: int) -> int:
    return plane.first + (row * plane.columns + column) * plane.step


@helper
def clamp_cell(position: float, cells: int) -> int:
    """The cell that holds `position`, counted in cells from the grid's edge, or else the nearest one."""
    return int(min(max(position, 0.0), cells - 1.0))


@helper
def nearest_cell(plane: Plane, x: float, y: float) -> tuple[int, int]:
    row = clamp_cell((y - plane.origin_y) / plane.stride_y + 0.5, plane.rows)
    return row, clamp_cell((x - plane.origin_x) / plane.stride_x + 0.5, plane.columns)


@helper
def _cells_within(offset: float, reach: float, stride: float, cells: int) -> tuple[int, int]:
    start = math.ceil(min(max((offset - reach) / stride, 0.0), float(cells)))
    return start, math.floor(min(max((offset + reach) / stride, -1.0), cells - 1.0)) + 1


@helper
def _visit(search: Search, box: Box, anchor: int, floor: float, count: int) -> tuple[int, Scalar]:
    """Record `anchor` if it reaches `floor`. Gives the new count, and its IoU (0 if it is excluded)."""
    value = iou(box, box_at(search.xyxy, anchor)) * np.float32(not is_excluded(search.excluded, anchor))
    search.found[np.uint64(count)], search.found_iou[np.uint64(count)] = anchor, value
    return count + ((value >= floor) & (value > 0)), value


@helper
def _find_on_grid(search: Search, box: Box, floor: float) -> int:
    x1, y1, x2, y2 = np.float64(box[0]), np.float64(box[1]), np.float64(box[2]), np.float64(box[3])
    x, y, width, height = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1

    # The nearest cell of each shape gives an IoU that the box is sure to reach.
    sure = 0.0
    for index in range(len(search.planes)):
        plane = search.planes[index]
        most = min(width, plane.width) * min(height, plane.height)
        if most > sure * (width * height + plane.width * plane.height - most):
            row, column = nearest_cell(plane, x, y)
            sure = max(sure, _visit(search, box, anchor_in(plane, row, column), floor, 0)[1])
            if sure >= floor:
                break
    floor = min(floor, sure)

    # IoU >= t means intersection >= t / (1 + t) of the two areas' sum. Even with the most overlap in y, that
    # needs some overlap in x, which limits how far apart the centres can be; and likewise for y.
    share = floor / (1 + floor) * _MARGIN
    count = 0
    for index in range(len(search.planes)):
        plane = search.planes[index]
        needed = share * (width * height + max(plane.width - plane.slack, 0.0) * max(plane.height - plane.slack, 0.0))
        most_x, most_y = min(width, plane.width) + plane.slack, min(height, plane.height) + plane.slack
        if most_x * most_y < needed:
            continue
        reach_x = (width + plane.width) / 2 - needed / most_y + plane.slack
        reach_y = (height + plane.height) / 2 - needed / most_x + plane.slack
        left, right = _cells_within(x - plane.origin_x, reach_x, plane.stride_x, plane.columns)
        top, bottom = _cells_within(y - plane.origin_y, reach_y, plane.stride_y, plane.rows)
        for row in range(top, bottom):
            for column in range(left, right):
                count = _visit(search, box, anchor_in(plane, row, column), floor, count)[0]
    return count


@helper
def _find_in_runs(search: Search, box: Box, floor: float) -> int:
    count, best = 0, 0.0
    for run in range(len(search.runs)):
        most = min(intersection(box, box_at(search.runs, run)), search.runs[run, 5])
        if most > 0 and most >= min(floor, best) * _MARGIN * max(area(box), search.runs[run, 4]):
            for anchor in range(run * _RUN, min((run + 1) * _RUN, len(search.xyxy))):
                count, value = _visit(search, box, anchor, min(floor, best), count)
                best = max(best, value)
    return count


@helper
def find_overlaps(search: Search, box: Box, floor: Scalar) -> int:
    """Fill `search.found` with every anchor whose IoU reaches `floor` or is the box's best; return how many.

    A few anchors with a lower IoU may come too, but none with an IoU of 0.
    """
    if area(box) <= 0:
        return 0
    if len(search.planes) > 0:
        return _find_on_grid(search, box, np.float64(floor))
    return _find_in_runs(search, box, np.float64(floor))


@helper
def best_found(search: Search, count: int) -> tuple[Scalar, int]:
    """The highest IoU of the last search, and the lowest anchor that has it."""
    best, first = search.found_iou.dtype.type(0), -1
    for index in range(count):
        value = search.found_iou[index]
        if value > best or (value == best and search.found[index] < first):
            best, first = value, search.found[index]
    return best, first


@kernel
def mark_regions(
    xyxy: Floats, planes: NDArray[Any], runs: Floats, regions: Floats, threshold: float, of_anchor: bool
) -> Bools:
    """Which anchors share more than `threshold` of their own area, or of the region's, with some region."""
    marked = np.zeros(len(xyxy), np.bool_)
    found, found_iou = np.empty(len(xyxy) + 1, np.int32), np.empty(len(xyxy) + 1, xyxy.dtype)
    search = Search(xyxy, planes, runs, marked[:0], found, found_iou)
    for row in range(len(regions)):
        region = box_at(regions, row)
        for index in range(find_overlaps(search, region, xyxy.dtype.type(0))):
            anchor = box_at(xyxy, found[index])
            if intersection(anchor, region) / area(anchor if of_anchor else region) > xyxy.dtype.type(threshold):
                marked[found[index]] = True
    return marked
