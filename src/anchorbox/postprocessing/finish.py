"""The last steps for one image, on the host: clip, drop small boxes, and suppress."""

from collections.abc import Sequence

import numpy as np

from anchorbox.anchors.heads import Postprocessing
from anchorbox.arrays import Floats, Ints
from anchorbox.assignment.inputs import Size
from anchorbox.boxes.formats import clipped
from anchorbox.kernels.cpu.iou import all_well_formed
from anchorbox.postprocessing.candidates import not_finite
from anchorbox.postprocessing.detections import Detections
from anchorbox.postprocessing.nms import ONE_CLASS, survivors

_LAST_PIXEL = np.array([0, 0, 1, 1], np.float32)


def finish(found: Detections, starts: Sequence[int], image: int, size: Size, settings: Postprocessing) -> Detections:
    """From decoded candidates, best first, to detections. Level i starts at anchor `starts[i]`."""
    return _suppress(_tidy(found, image, size, settings), starts, settings)


def _tidy(found: Detections, image: int, size: Size, settings: Postprocessing) -> Detections:
    """Clip, and drop boxes that are too small. Codes with linear sizes can also predict inverted ones."""
    fine = all_well_formed(found.xyxy)
    if not fine and (broken := np.flatnonzero(~np.isfinite(found.xyxy).all(axis=1))).size:
        raise not_finite("An offset", image, found.anchor_index[broken[0]])
    if not fine:
        found = found[_sides(found.xyxy) >= 0]
    if settings.clip:
        found.xyxy[:] = clipped(found.xyxy, *size)
    return found[_sides(found.xyxy) >= settings.min_size] if settings.min_size else found


def _sides(xyxy: Floats) -> Floats:
    return np.minimum(xyxy[:, 2] - xyxy[:, 0], xyxy[:, 3] - xyxy[:, 1])


def _suppress(found: Detections, starts: Sequence[int], settings: Postprocessing) -> Detections:
    groups: Ints = ONE_CLASS if settings.class_agnostic else found.labels
    if settings.nms_per_level:
        levels: Ints = np.digitize(found.anchor_index, starts)
        groups = levels + groups * len(starts) if len(groups) else levels
    measured = found.xyxy + _LAST_PIXEL if settings.inclusive_nms else found.xyxy
    left = survivors(measured, found.scores, np.arange(len(found)), groups, settings)
    marks = None if found.landmarks is None else left.gather(found.landmarks, found.scores)
    xyxy = left.gather(found.xyxy, found.scores)
    return Detections(xyxy, left.scores, found.labels[left.rows], found.anchor_index[left.rows], marks)
