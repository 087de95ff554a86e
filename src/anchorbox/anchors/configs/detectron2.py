"""Detectron2 YAML. Keys that neither it nor its bases set take Detectron2's own defaults, as they do there."""

import re
from pathlib import Path
from typing import Any

from anchorbox.anchors.codes import DeltaCode
from anchorbox.anchors.configs.documents import base_file, merged, read_yaml
from anchorbox.anchors.configs.expressions import evaluate_text, known
from anchorbox.anchors.layouts import PyramidLayout
from anchorbox.anchors.presets import preset
from anchorbox.anchors.rules import MaxIoU
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError


def read(path: Path) -> AnchorSpec:
    config = _with_bases(path, ())

    def setting(key: str, default: Any) -> Any:
        value: Any = config
        for part in key.split("."):
            if not isinstance(value, dict) or part not in value:
                return default
            value = value[part]
        # Detectron2 reads text such as "(1, 2)" or "1e-3" as the value that it spells.
        return known(
            evaluate_text(value, str(path)) if isinstance(value, str) and not isinstance(default, str) else value, key
        )

    if (generator := setting("MODEL.ANCHOR_GENERATOR.NAME", "DefaultAnchorGenerator")) != "DefaultAnchorGenerator":
        raise AnchorboxError(f"it uses {generator}; only DefaultAnchorGenerator's upright boxes are supported.")
    dense = setting("MODEL.META_ARCHITECTURE", "") == "RetinaNet"
    head, stock = (
        ("MODEL.RETINANET", preset("detectron2-retinanet"))
        if dense
        else ("MODEL.RPN", preset("detectron2-faster-rcnn"))
    )

    features = setting(f"{head}.IN_FEATURES", ["p3", "p4", "p5", "p6", "p7"] if dense else ["res4"])
    layout = PyramidLayout(
        strides=tuple(_stride(name, setting("MODEL.RESNETS.RES5_DILATION", 1)) for name in features),
        sizes=_per_level(setting("MODEL.ANCHOR_GENERATOR.SIZES", [[32, 64, 128, 256, 512]])),
        aspect_ratios=_per_level(setting("MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", [[0.5, 1, 2]])),
        offset=setting("MODEL.ANCHOR_GENERATOR.OFFSET", 0),
    )
    thresholds = setting(f"{head}.IOU_THRESHOLDS", [0.4, 0.5] if dense else [0.3, 0.7])
    if (labels := setting(f"{head}.IOU_LABELS", [0, -1, 1])) != ([0, 1] if len(thresholds) == 1 else [0, -1, 1]):
        raise AnchorboxError(f"IOU_LABELS {labels} with thresholds {thresholds} is not background, ignored, positive.")
    border = setting(f"{head}.BOUNDARY_THRESH", -1)

    if dense:
        names = {"score_threshold": f"{head}.SCORE_THRESH_TEST", "top_k": f"{head}.TOPK_CANDIDATES_TEST"}
        names |= {"iou_threshold": f"{head}.NMS_THRESH_TEST", "max_detections": "TEST.DETECTIONS_PER_IMAGE"}
        defaults = stock.postprocessing
    else:
        names = {"top_k": f"{head}.PRE_NMS_TOPK_TEST", "iou_threshold": f"{head}.NMS_THRESH"}
        names |= {"max_detections": f"{head}.POST_NMS_TOPK_TEST"}
        defaults = stock.postprocessing.replace(top_k=6000)
    return stock.replace(
        name=path.name,
        layout=layout,
        rule=MaxIoU(positive=thresholds[-1], negative=thresholds[0], border=border if border >= 0 else None),
        code=DeltaCode(weights=setting(f"{head}.BBOX_REG_WEIGHTS", [1, 1, 1, 1])),
        postprocessing=defaults.replace(
            **{field: setting(key, getattr(defaults, field)) for field, key in names.items()}
        ),
    )


def _with_bases(path: Path, chain: tuple[Path, ...]) -> dict[Any, Any]:
    document = read_yaml(path)
    if "_BASE_" not in document:
        return document
    return merged(_with_bases(base_file(path, document["_BASE_"], chain), (*chain, path.resolve())), document)


def _per_level(values: Any) -> Any:
    return values if isinstance(values[0], list) else [values]


def _stride(feature: str, res5_dilation: int) -> int:
    if not (match := re.fullmatch(r"(?:p|res|stage)(\d)", str(feature))):
        raise AnchorboxError(
            f"the stride of the feature {feature!r} is unknown; names such as p3 and res4 give theirs."
        )
    return 2 ** int(match[1]) // (res5_dilation if feature == "res5" else 1)
