"""MMDetection configs: the anchor generator, box coder, assigner and test settings of the first anchor head."""

from pathlib import Path
from typing import Any

from anchorbox.anchors import layouts
from anchorbox.anchors.codes import LOG_SIZE_LIMIT, AnyCode, DeltaCode, YoloCode
from anchorbox.anchors.configs.documents import assume
from anchorbox.anchors.configs.expressions import known
from anchorbox.anchors.configs.python_config import read_config
from anchorbox.anchors.heads import Head, Postprocessing
from anchorbox.anchors.presets import preset
from anchorbox.anchors.rules import ATSS, AnyRule, BestShape, MaxIoU
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError

type Section = dict[str, Any]

# SSD's first level has a size of its own: (input size, lowest share) -> percent.
_FIRST_SSD_SIZE = {(300, 0.15): 7, (300, 0.2): 10, (512, 0.1): 4, (512, 0.15): 7}


def read(path: Path) -> AnchorSpec:
    config = read_config(path)
    model = _section(config, "model")
    is_rpn = bool(model.get("rpn_head"))
    head = _section(model, "rpn_head" if is_rpn else "bbox_head")
    if not (generator := known(head.get("anchor_generator", config.get("anchor_generator")), "anchor_generator")):
        raise AnchorboxError("there is no anchor_generator under model.rpn_head or model.bbox_head.")
    training, testing = (_section(model if key in model else config, key) for key in ("train_cfg", "test_cfg"))
    if is_rpn:
        training, testing = _section(training, "rpn"), _section(testing, "rpn")

    kind = _type_of(generator, "AnchorGenerator")
    stock = preset("mmdet-faster-rcnn" if is_rpn else "mmdet-retinanet")
    if kind == "YOLOAnchorGenerator":
        stock = preset("yolov3").replace(postprocessing=stock.postprocessing.replace(top_k_per="image"))
    elif kind == "SSDAnchorGenerator":
        stock = preset("caffe-ssd300").replace(head=Head(activation="softmax", background="last"))
        side = generator.get("input_size", 300)
        stock = stock.replace(postprocessing=Postprocessing(), input_size=(side, side))
    elif known(_section(head, "loss_cls").get("use_sigmoid", True), "use_sigmoid") is False:
        stock = stock.replace(
            head=Head(activation="softmax", background="last"), loss=stock.loss.replace(class_loss="cross-entropy")
        )
    return stock.replace(
        name=path.name,
        layout=_layout(kind, generator),
        code=_code(known(head.get("bbox_coder") or {}, "bbox_coder"), stock.code, head),
        rule=_rule(path, training, stock.rule),
        postprocessing=_postprocessing(known(testing, "test_cfg"), stock.postprocessing),
    )


def _section(parent: Section, key: str) -> Section:
    return value if isinstance(value := parent.get(key), dict) else known(value, key) or {}


def _type_of(section: Section, default: str) -> str:
    return str(section.get("type", default)).rpartition(".")[2]


def _layout(kind: str, generator: Section) -> layouts.AnyLayout:
    if "strides" not in generator:
        raise AnchorboxError("its anchor_generator has no strides. Add them, or the `_base_` config that has them.")
    strides = generator["strides"]
    if kind == "YOLOAnchorGenerator":
        return layouts.ShapeLayout(strides=strides, shapes=generator["base_sizes"])
    if kind == "SSDAnchorGenerator":
        return _ssd_layout(generator)
    if kind not in ("AnchorGenerator", "LegacyAnchorGenerator"):
        raise AnchorboxError(f"{kind} is not supported.")
    if (scales := generator.get("scales")) is None:
        if not (generator.get("octave_base_scale") and generator.get("scales_per_octave")):
            raise AnchorboxError("its anchor_generator has neither scales nor octave_base_scale and scales_per_octave.")
        scales = [
            generator["octave_base_scale"] * step for step in layouts.octave(min(generator["scales_per_octave"], 999))
        ]
    optional = {
        key: generator[key] for key in ("base_sizes", "scale_major", "center_offset", "centers") if key in generator
    }
    return layouts.MMDetLayout(
        strides=strides, scales=tuple(scales), ratios=generator["ratios"], legacy="Legacy" in kind, **optional
    )


def _ssd_layout(generator: Section) -> layouts.CaffeSSDLayout:
    if generator.get("scale_major", True):
        raise AnchorboxError("SSDAnchorGenerator is supported only with scale_major=False, as in the stock configs.")
    strides, smallest, largest = generator["strides"], generator.get("min_sizes"), generator.get("max_sizes")
    if smallest is None or largest is None:
        side, (low, high) = generator.get("input_size", 300), generator.get("basesize_ratio_range", (0.15, 0.9))
        if (side, low) not in _FIRST_SSD_SIZE:
            raise AnchorboxError(f"MMDetection has no SSD sizes for input_size {side} and a range from {low}.")
        low_percent, step = int(low * 100), (int(high * 100) - int(low * 100)) // (len(strides) - 2)
        percents = [_FIRST_SSD_SIZE[side, low], *(low_percent + step * rung for rung in range(len(strides)))]
        ladder = [int(side * percent / 100) for percent in percents]
        smallest, largest = ladder[:-1], ladder[1:]
    return layouts.CaffeSSDLayout(
        strides=strides,
        min_sizes=tuple((size,) for size in smallest),
        max_sizes=tuple((size,) for size in largest),
        aspect_ratios=generator["ratios"],
        vgg=list(strides) == [8, 16, 32, 64, 100, 300],
    )


def _code(coder: Section, stock: AnyCode, head: Section) -> AnyCode:
    if not coder and head.get("type") in ("GFLHead", "LDHead", "TOODHead"):
        coder = {"type": "DistancePointBBoxCoder"}
    match _type_of(coder, "YOLOBBoxCoder" if isinstance(stock, YoloCode) else "DeltaXYWHBBoxCoder"):
        case "YOLOBBoxCoder":
            return YoloCode()
        case "DeltaXYWHBBoxCoder" | "LegacyDeltaXYWHBBoxCoder":
            limited = coder.get("add_ctr_clamp", False)
            return DeltaCode(
                weights=tuple(1 / std for std in coder.get("target_stds", (1, 1, 1, 1))),
                means=coder.get("target_means", (0, 0, 0, 0)),
                min_log_size=None if limited else -LOG_SIZE_LIMIT,
                max_shift=coder.get("ctr_clamp", 32) if limited else None,
            )
        case other:
            raise AnchorboxError(f"its boxes are coded by {other}, which is not supported.")


def _rule(path: Path, training: Section, stock: AnyRule | None) -> AnyRule | None:
    if not (assigner := known(training.get("assigner"), "assigner")):
        assume(path, f"has no train_cfg assigner, so the rule is taken to be {stock!r}.")
        return stock
    border, crowd = known(training.get("allowed_border", -1), "allowed_border"), assigner.get("ignore_iof_thr", -1)
    shared: Section = {
        "border": border if border >= 0 else None,
        "ignore_positives": True,
        "ignore_threshold": crowd if crowd > 0 else 0.5,
        "ignore_relative_to": "anchor" if assigner.get("ignore_wrt_candidates", True) else "region",
    }
    match _type_of(assigner, "MaxIoUAssigner"):
        case "ATSSAssigner":
            return ATSS(top_k=assigner["topk"], **shared)
        case "GridAssigner":
            assume(path, "uses GridAssigner, which is taken to be Darknet's best-shape rule.")
            return BestShape()
        case "MaxIoUAssigner" if not isinstance(assigner["neg_iou_thr"], list):
            rescue: Any = "mmdet" if assigner.get("gt_max_assign_all", True) else "ssd"
            return MaxIoU(
                positive=assigner["pos_iou_thr"],
                negative=assigner["neg_iou_thr"],
                rescue=rescue if assigner.get("match_low_quality", True) else None,
                rescue_min_iou=assigner.get("min_pos_iou", 0),
                **shared,
            )
        case other:
            assume(path, f"uses {other} in a way that is not supported, so the spec can decode but has no rule.")
            return None


def _postprocessing(testing: Section, stock: Postprocessing) -> Postprocessing:
    names = {
        "score_thr": "score_threshold",
        "nms_pre": "top_k",
        "max_per_img": "max_detections",
        "min_bbox_size": "min_size",
    }
    changes = {field: testing[key] if testing[key] >= 0 else None for key, field in names.items() if key in testing}
    nms = testing.get("nms") or {}
    if nms.get("type") == "soft_nms":
        changes |= {"nms": "soft" if nms.get("method") == "gaussian" else "soft-linear", "sigma": nms.get("sigma", 0.5)}
    changes["min_size"] = changes.get("min_size") or stock.min_size
    return stock.replace(iou_threshold=nms.get("iou_threshold", nms.get("iou_thr", stock.iou_threshold)), **changes)
