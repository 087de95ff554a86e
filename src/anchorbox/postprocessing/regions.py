"""From the outputs of a two-stage detector's second stage to detections."""

from typing import Any

import numpy as np

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Floats, Ints, log_sum_exp, require_finite
from anchorbox.coding.formulas import decode_boxes, priors_of
from anchorbox.postprocessing.detections import Detections
from anchorbox.postprocessing.finish import finish

REGION_CODE = DeltaCode(weights=(10, 10, 5, 5))


def postprocess_regions(
    grid: AnchorGrid,
    images: int,
    class_logits: Floats,
    offsets: Floats,
    objectness: Floats,
    proposals: Floats,
    source: Ints,
    **changes: Any,
) -> list[Detections]:
    """Each array has one row a proposal, and `source` holds its image and anchor.

    A score is the geometric mean of the class's probability and the proposal's objectness. The first knows what a
    box holds, and the second how well it is placed.
    """
    settings = grid.spec.postprocessing.replace(**changes)
    require_finite(class_logits, "class_logits")
    scores = np.sqrt(np.exp(class_logits[:, 1:] - log_sum_exp(class_logits)[:, None]) * objectness[:, None])
    passing = scores > settings.score_threshold
    if not settings.multi_label:
        passing &= np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)
    boxes, results = decode_boxes(priors_of(proposals, None, REGION_CODE, None), offsets), []
    for image in range(images):
        rows, labels = np.nonzero(passing & (source[:, :1] == image))
        order = np.argsort(-scores[rows, labels], kind="stable")[: settings.top_k]
        rows, labels = rows[order], labels[order]
        found = Detections(boxes[rows], scores[rows, labels], labels, source[rows, 1])
        results.append(finish(found, grid.level_starts, image, (grid.width, grid.height), settings))
    return results
