"""`postprocess`: threshold, top-k, decode, clip and NMS."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from anchorbox.anchors.codes import YoloCode
from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import Postprocessing
from anchorbox.arrays import Array, is_tensor, leader, to_numpy
from anchorbox.assignment.inputs import Size, per_image_sizes, require_one_each
from anchorbox.errors import AnchorboxError, AnchorboxWarning
from anchorbox.kernels.cpu.select import sample_range
from anchorbox.kernels.dispatch import uses_triton
from anchorbox.postprocessing.candidates import best_candidates, plan_selection
from anchorbox.postprocessing.detections import Detections
from anchorbox.postprocessing.finish import finish
from anchorbox.postprocessing.outputs import Channels, Output, Raw, read_output, template_of


def postprocess(
    grid: AnchorGrid,
    class_logits: Any,
    offsets: Any = None,
    *,
    objectness: Any = None,
    landmarks: Any = None,
    image_sizes: Any = None,
    activated: bool = False,
    decoded: bool = False,
    channels: Channels | None = None,
    **settings: Any,
) -> list[Detections]:
    """Turn a network's raw outputs into detections. With `torchvision-retinanet` it equals torchvision's RetinaNet.

    Each output is one (B, A, fields) array in the grid's order, or a list with each level's map; channels first or
    last; float, or wrapped in `Quantized`. Only candidates that pass the threshold are activated and decoded.

    Args:
        class_logits: The class scores. Without `offsets`, a packed output, as YOLO's: for each anchor 4 offsets,
            objectness if the spec's head has it, and the classes.
        offsets: 4 fields an anchor. Any further fields are landmarks, as in MediaPipe.
        objectness: 1 field an anchor. It multiplies the class probabilities.
        landmarks: 2 fields a point.
        image_sizes: (width, height) of each image inside a padded batch, to clip to. Defaults to the grid's.
        activated: The model ends in its own sigmoids or softmax, including those on a YOLO code's offsets.
        decoded: The model decodes its own boxes, so the 4 fields are cxcywh pixels, as in YOLOv5's usual export.
        channels: "first" or "last". Needed only for a map whose shape could be either.
        **settings: Any field of the spec's `Postprocessing`, such as `score_threshold=0.25` or `nms="soft"`.

    Returns:
        One `Detections` for each image, as NumPy or torch like the outputs, in the input's pixels.
    """
    if not isinstance(grid, AnchorGrid):
        raise AnchorboxError(f"grid must come from spec.grid(width=..., height=...), got {type(grid).__name__}.")
    chosen = _with_changes(grid.spec.postprocessing, settings)
    template = leader(template_of(class_logits), template_of(offsets))
    read = functools.partial(read_output, grid, channels=channels, gpu=template if uses_triton(template) else None)
    gate = None if objectness is None else read(objectness, "objectness")
    points = None if landmarks is None else read(landmarks, "landmarks")
    if offsets is None:
        scores, boxes, gate = _unpack(grid, read(class_logits, "the output"), gate)
    else:
        boxes = read(offsets, "offsets")
        if class_logits is None and gate:
            scores, gate = gate, None
        else:
            scores = read(class_logits, "class_logits")
        if boxes.fields > 4 and points is None:
            boxes, points = boxes.columns(0, 4), boxes.columns(4, None)
    if boxes.fields != 4 or (points and points.fields % 2):
        fields = boxes.fields + (points.fields if points else 0)
        raise AnchorboxError(f"There are {fields} fields an anchor for offsets; expected 4, and 2 for each landmark.")
    for name, output in (("offsets", boxes), ("objectness", gate), ("landmarks", points)):
        if output:
            require_one_each(output.images, scores.images, name)
    sizes = (
        ((grid.width, grid.height),) * scores.images
        if image_sizes is None
        else per_image_sizes(image_sizes, scores.images)
    )
    if scores.images:
        _warn_if_misdeclared(grid, gate or scores, boxes, activated, decoded)
    raw = Raw(grid, grid.spec, grid.level_starts, scores, boxes, gate, points, activated, decoded)
    return detections_of(raw, sizes, chosen, template)


def detections_of(raw: Raw, sizes: Sequence[Size], settings: Postprocessing, template: Array) -> list[Detections]:
    """`postprocess`, once the outputs have been read and checked. The results are like `template`."""
    plan, results = plan_selection(raw, settings), []
    if uses_triton(template) and sizes:
        from anchorbox.postprocessing.on_gpu import detections_on_gpu

        return detections_on_gpu(raw, plan, sizes, settings)
    for image, size in enumerate(sizes):
        anchors, labels, scores = best_candidates(plan, image, settings)
        with np.errstate(invalid="ignore", over="ignore"):
            xyxy, marks = raw.decode(anchors, functools.partial(Output.rows, image=image, anchors=anchors))
        found = finish(Detections(xyxy, scores, labels, anchors, marks), raw.starts, image, size, settings)
        results.append(found if template is None else found.like(template))
    return results


def _with_changes(settings: Postprocessing, changes: dict[str, Any]) -> Postprocessing:
    if all(type(value) in (bool, int, float, str, type(None)) for value in changes.values()):
        return _cached_changes(settings, **changes)
    return settings.replace(**changes)


_cached_changes = functools.lru_cache(maxsize=64, typed=True)(Postprocessing.replace)


def _unpack(grid: AnchorGrid, packed: Output, gate: Output | None) -> tuple[Output, Output, Output | None]:
    """Class scores, offsets and objectness. A one-class model may have objectness alone."""
    if grid.spec.head.objectness and gate is None and packed.fields > 5:
        return packed.columns(5, None), packed.columns(0, 4), packed.columns(4, 5)
    return packed.columns(4, None), packed.columns(0, 4), gate


def _range_of(output: Output) -> tuple[float, float]:
    values, _, (scale, zero) = output.blocks[0]
    if is_tensor(values):
        values = to_numpy(values[:1, :: max(values.shape[1] // 8, 1), :: max(values.shape[2] // 32, 1), :4].float())
    values = values[0] if values.dtype != np.float16 else values[0, :4, :64].astype(np.float32)
    lowest, highest = sample_range(values)
    return (lowest - zero) * scale, (highest - zero) * scale


def _warn_if_misdeclared(grid: AnchorGrid, scores: Output, boxes: Output, activated: bool, decoded: bool) -> None:
    """A sigmoid applied twice, or not at all, gives boxes that look almost right. A small sample tells."""
    lowest, highest = _range_of(scores)
    doubt = None
    if activated and (lowest < -0.01 or highest > 1.01):
        doubt = f"activated=True, but scores run from {lowest:.3g} to {highest:.3g}. They look like logits."
    elif not activated and 0 <= lowest < highest <= 1:
        doubt = "Every score looked at is from 0 to 1. If the model ends in a sigmoid or softmax, pass activated=True."
    elif activated and not decoded and isinstance(grid.spec.code, YoloCode):
        lowest, highest = _range_of(boxes.columns(0, 2))
        if lowest < -0.5 or highest > 1.5:
            doubt = (
                f"activated=True, but centre offsets run from {lowest:.3g} to {highest:.3g}. "
                "If the model gives boxes in pixels, pass decoded=True as well."
            )
    if doubt:
        warnings.warn(doubt, AnchorboxWarning, stacklevel=3)
