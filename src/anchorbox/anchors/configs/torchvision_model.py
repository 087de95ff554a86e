"""A live torchvision detector: its anchor generator, matcher, coder and thresholds."""

import functools
from typing import Any

from anchorbox.anchors import layouts
from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.presets import preset
from anchorbox.anchors.rules import MaxIoU
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError

_PROBE = 512


def read(model: Any) -> AnchorSpec:
    """RetinaNet, SSD, SSDlite, or the proposal network of Faster, Mask or Keypoint R-CNN."""
    owner = getattr(model, "rpn", model)
    if not all(hasattr(owner, part) for part in ("anchor_generator", "proposal_matcher", "box_coder")):
        raise AnchorboxError(
            f"Cannot read anchors from a {type(model).__name__}. "
            "Pass a preset's name, a file, or torchvision's RetinaNet, Faster R-CNN or SSD."
        )
    generator, matcher, coder = owner.anchor_generator, owner.proposal_matcher, owner.box_coder
    # A subclass may lay or match in any way, so only torchvision's own classes can be trusted.
    for part, kinds in ((generator, ("AnchorGenerator", "DefaultBoxGenerator")), (matcher, ("Matcher", "SSDMatcher"))):
        if type(part).__name__ not in kinds:
            raise AnchorboxError(f"The model has a custom {type(part).__name__}; only {' and '.join(kinds)} are known.")

    layout: layouts.AnyLayout
    if type(generator).__name__ == "DefaultBoxGenerator":
        stock = preset("torchvision-ssd300").replace(input_size=model.transform.fixed_size)
        layout = _ssd_layout(generator, _cells(model, *stock.input_size), stock)
    else:
        stock = preset("torchvision-retinanet" if owner is model else "torchvision-faster-rcnn")
        strides = tuple(_PROBE / columns for _, columns in _cells(model, _PROBE, _PROBE))
        layout = layouts.TorchvisionLayout(
            strides=strides, sizes=generator.sizes, aspect_ratios=generator.aspect_ratios
        )

    if owner is model:
        limits = {"top_k": model.topk_candidates, "max_detections": model.detections_per_img}
    else:
        limits = {"top_k": owner._pre_nms_top_n["testing"], "max_detections": owner._post_nms_top_n["testing"]}
    box_loss = getattr(getattr(owner.head, "regression_head", None), "_loss_type", stock.loss.box_loss)
    return stock.replace(
        name=type(model).__name__,
        layout=layout,
        rule=rule_of(matcher),
        code=DeltaCode(weights=coder.weights, max_log_size=coder.bbox_xform_clip),
        loss=stock.loss.replace(box_loss=box_loss.replace("_", "-")),
        postprocessing=stock.postprocessing.replace(
            score_threshold=owner.score_thresh, iou_threshold=owner.nms_thresh, **limits
        ),
    )


def rule_of(matcher: Any) -> MaxIoU:
    weak = "torchvision" if matcher.allow_low_quality_matches else None
    return _rule(
        matcher.high_threshold, matcher.low_threshold, "ssd" if type(matcher).__name__ == "SSDMatcher" else weak
    )


@functools.lru_cache(maxsize=16)
def _rule(positive: float, negative: float, rescue: Any) -> MaxIoU:
    return MaxIoU(positive=positive, negative=negative, rescue=rescue)


def _cells(model: Any, width: int, height: int) -> list[tuple[int, int]]:
    """The backbone's map sizes, from one blank image. Its modes and statistics are left as they were."""
    import torch

    modes = {module: module.training for module in model.backbone.modules()}
    try:
        with torch.no_grad():
            maps = model.backbone.eval()(next(model.parameters()).new_zeros(1, 3, height, width))
    finally:
        for module, training in modes.items():
            module.training = training
    return [tuple(each.shape[-2:]) for each in (maps.values() if isinstance(maps, dict) else [maps])]


def _ssd_layout(generator: Any, cells: list[tuple[int, int]], stock: AnchorSpec) -> layouts.AnyLayout:
    width, height = stock.input_size
    # Of the strides that give these cells, a power of 2 is the network's, and so holds at other sizes too.
    halvings = [2 ** ((width // cells[0][1] - 1).bit_length() + level) for level in range(len(cells))]
    fitted = [(width / columns * (1 + 1e-9), height / rows * (1 + 1e-9)) for rows, columns in cells]
    for strides, vgg in ((halvings, len(cells) == 6), (halvings, False), (fitted, False)):
        layout = layouts.TorchvisionSSDLayout(
            strides=tuple(generator.steps or strides),
            scales=generator.scales[: len(cells) + 1],
            aspect_ratios=generator.aspect_ratios,
            cap_sizes=generator.clip,
            fit_stride=generator.steps is None,
            vgg=vgg,
        )
        if layout.cells(width, height) == cells:
            return layout
    raise AnchorboxError(
        f"The backbone gives maps of {cells}, which the generator's steps {generator.steps} do not span."
    )
