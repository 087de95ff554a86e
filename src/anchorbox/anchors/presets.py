"""Each framework's stock anchors, with its rule, code, loss and NMS defaults. Two-stage presets describe the RPN."""

from collections.abc import Sequence
from typing import Any

from anchorbox.anchors import layouts
from anchorbox.anchors.codes import LOG_SIZE_LIMIT, CornerCode, DeltaCode, LinearCode, YoloCode
from anchorbox.anchors.heads import BalancedSampling, HardNegatives, Head, Loss, Postprocessing
from anchorbox.anchors.layouts import ladder, octave
from anchorbox.anchors.rules import ATSS, BestShape, MaxIoU, ShapeRatio
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError, choices_hint

_PRESETS: dict[str, AnchorSpec] = {}


def preset(name: str) -> AnchorSpec:
    """A framework's stock spec. `preset_names()` lists them.

    Example:
        >>> len(preset("torchvision-retinanet").grid(width=1344, height=800))
        201600
    """
    if (spec := _PRESETS.get(str(name).lower())) is None:
        raise AnchorboxError(f"There is no preset {name!r}. {choices_hint(name, _PRESETS)}")
    return spec


def preset_names() -> list[str]:
    return list(_PRESETS)


def _add(name: str, base: AnchorSpec | None = None, **fields: Any) -> AnchorSpec:
    _PRESETS[name] = base.replace(name=name, **fields) if base else AnchorSpec(name=name, **fields)
    return _PRESETS[name]


def _squares(*levels: Sequence[float]) -> tuple[tuple[tuple[float, float], ...], ...]:
    return tuple(tuple((side, side) for side in level) for level in levels)


_P2_P6, _P3_P7, _SIZES = (4, 8, 16, 32, 64), (8, 16, 32, 64, 128), (32, 64, 128, 256, 512)
_ONE_SIZE = tuple((size,) for size in _SIZES)
_THREE_SIZES = tuple(tuple(size * scale for scale in octave(3)) for size in _SIZES)
_SOFTMAX = Head(activation="softmax", background="first")
_UNCLAMPED = DeltaCode(max_log_size=None)
_SSD_WEIGHTS = (10, 10, 5, 5)

# Region proposal networks.
_RPN_LOSS = Loss(class_loss="cross-entropy", sampling=BalancedSampling(), normalize="sampled")
_PROPOSALS = Postprocessing(
    score_threshold=0, iou_threshold=0.7, nms_per_level=True, min_size=1e-3, max_detections=1000
)
_add(
    "faster-rcnn",
    layout=layouts.FasterRCNNLayout(),
    rule=MaxIoU(positive=0.7, negative=0.3, border=0, precision="float64"),
    code=_UNCLAMPED,
    head=_SOFTMAX.replace(class_major=True),
    loss=_RPN_LOSS.replace(box_loss="smooth-l1", smooth_l1_beta=1 / 9),
    postprocessing=_PROPOSALS.replace(top_k=6000, min_size=16, max_detections=300),
    input_size=(1000, 600),
)
_rpn = _add(
    "torchvision-faster-rcnn",
    layout=layouts.TorchvisionLayout(strides=_P2_P6, sizes=_ONE_SIZE),
    rule=MaxIoU(positive=0.7, negative=0.3),
    loss=_RPN_LOSS.replace(box_loss="smooth-l1", smooth_l1_beta=1 / 9),
    postprocessing=_PROPOSALS,
    input_size=(1344, 800),
)
_add("detectron2-faster-rcnn", _rpn, layout=layouts.PyramidLayout(strides=_P2_P6, sizes=_ONE_SIZE), loss=_RPN_LOSS)
_MMDET_CODE = DeltaCode(min_log_size=-LOG_SIZE_LIMIT)
_add(
    "mmdet-faster-rcnn",
    _rpn,
    layout=layouts.MMDetLayout(strides=_P2_P6, scales=(8,)),
    rule=MaxIoU(positive=0.7, negative=0.3, rescue="mmdet", rescue_min_iou=0.3, ignore_positives=True),
    code=_MMDET_CODE,
    loss=_RPN_LOSS,
)

# RetinaNet and its kin.
_retinanet = _add(
    "torchvision-retinanet",
    layout=layouts.TorchvisionLayout(strides=_P3_P7, sizes=tuple(tuple(map(int, sizes)) for sizes in _THREE_SIZES)),
    input_size=(1344, 800),
)
_detectron2 = _add(
    "detectron2-retinanet",
    _retinanet,
    layout=layouts.PyramidLayout(strides=_P3_P7, sizes=_THREE_SIZES),
    loss=Loss(normalize="batch"),
    postprocessing=Postprocessing(max_detections=100),
)
_add(
    "mmdet-retinanet",
    _detectron2,
    layout=layouts.MMDetLayout(strides=_P3_P7, scales=tuple(4 * scale for scale in octave(3))),
    rule=MaxIoU(rescue="mmdet", ignore_positives=True),
    code=_MMDET_CODE,
)
_add(
    "mmdet-atss",
    _retinanet,
    layout=layouts.MMDetLayout(strides=_P3_P7, scales=(8,), ratios=(1,)),
    rule=ATSS(ignore_positives=True),
    code=_MMDET_CODE.replace(weights=_SSD_WEIGHTS),
    loss=Loss(box_loss="giou", box_weight=2, normalize="batch"),
    postprocessing=Postprocessing(iou_threshold=0.6, max_detections=100),
)
_add(
    "keras-retinanet",
    _retinanet,
    layout=layouts.PyramidLayout(strides=_P3_P7, sizes=_THREE_SIZES, offset=0.5, sizes_outer=False),
    rule=MaxIoU(rescue=None, negative_inclusive=True, ignore_centers_outside=True, precision="float64"),
    code=CornerCode(),
    loss=Loss(box_loss="smooth-l1", smooth_l1_beta=1 / 9, normalize="batch"),
    postprocessing=Postprocessing(top_k=None),
)
_TF_RULE = MaxIoU(positive=0.5, negative=0.5, rescue="tensorflow")
_add(
    "efficientdet",
    layout=layouts.EfficientDetLayout(),
    rule=_TF_RULE,
    code=_UNCLAMPED.replace(y_first=True),
    loss=Loss(focal_gamma=1.5, box_loss="smooth-l1", smooth_l1_beta=0.1, box_weight=1.25, normalize="batch"),
    postprocessing=Postprocessing(
        score_threshold=0.001, multi_label=False, top_k=None, nms="soft", class_agnostic=True, max_detections=100
    ),
    input_size=(512, 512),
    resize="letterbox-top-left",
)

# YOLO.
_V3_SHAPES = (((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326)))
_V4_SHAPES = (((12, 16), (19, 36), (40, 28)), ((36, 75), (76, 55), (72, 146)), ((142, 110), (192, 243), (459, 401)))
_TINY_SHAPES = (((81, 82), (135, 169), (344, 319)), ((10, 14), (23, 27), (37, 58)))
_V2_CELLS = ((1.3221, 1.73145), (3.19275, 4.00944), (5.05587, 8.09892), (9.47112, 4.84053), (11.2364, 10.0071))
_V2_SHAPES = (tuple((32 * w, 32 * h) for w, h in _V2_CELLS),)
_DARKNET_NMS = Postprocessing(score_threshold=0.25, top_k=None, clip=False, iou_threshold=0.45, max_detections=None)
_v3 = _add(
    "yolov3",
    layout=layouts.ShapeLayout(strides=(32, 16, 8), shapes=_V3_SHAPES[::-1]),
    rule=BestShape(),
    code=YoloCode(),
    head=Head(objectness=True),
    loss=Loss(class_loss="cross-entropy", box_loss="ciou", normalize="batch"),
    postprocessing=_DARKNET_NMS,
    input_size=(416, 416),
    resize="letterbox",
)
_add(
    "yolov2",
    _v3,
    layout=layouts.ShapeLayout(strides=(32,), shapes=_V2_SHAPES, anchor_major=True),
    head=Head(activation="softmax", objectness=True),
)
_add("yolov3-tiny", _v3, layout=layouts.ShapeLayout(strides=(32, 16), shapes=_TINY_SHAPES))
_add(
    "yolov4",
    _v3,
    layout=layouts.ShapeLayout(strides=(8, 16, 32), shapes=_V4_SHAPES),
    rule=BestShape(extra_iou=0.213),
    code=YoloCode(scale_xy=(1.2, 1.1, 1.05)),
    postprocessing=_DARKNET_NMS.replace(nms="diou", diou_power=0.6),
    input_size=(608, 608),
    resize="stretch",
)
_v5 = _add(
    "yolov5",
    _v3,
    layout=layouts.ShapeLayout(strides=(8, 16, 32), shapes=_V3_SHAPES, anchor_major=True),
    rule=ShapeRatio(),
    code=YoloCode(scale_xy=(2,), size="square"),
    loss=_v3.loss.replace(objectness_target="iou"),
    postprocessing=_DARKNET_NMS.replace(multi_label=False, top_k=30000, top_k_per="image", max_detections=300),
    input_size=(640, 640),
)
_add("yolov7", _v5, layout=_v5.layout.replace(shapes=_V4_SHAPES))

# SSD.
_SSD_STEPS, _SSD_RATIOS = (8, 16, 32, 64, 100, 300), ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
_LITE_STRIDES, _VOC_SIZES = (16, 32, 64, 128, 256, 512), ((30,), (60,), (111,), (162,), (213,), (264,), (315,))
_SSD_NMS = Postprocessing(score_threshold=0.01, top_k=400, top_k_per="class", iou_threshold=0.45, max_detections=200)
_ssd = _add(
    "torchvision-ssd300",
    layout=layouts.TorchvisionSSDLayout(
        strides=_SSD_STEPS, scales=(0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05), aspect_ratios=_SSD_RATIOS, vgg=True
    ),
    rule=MaxIoU(positive=0.5, negative=0.5, rescue="ssd"),
    code=DeltaCode(weights=_SSD_WEIGHTS),
    head=_SOFTMAX,
    loss=Loss(class_loss="cross-entropy", box_loss="smooth-l1", sampling=HardNegatives(), normalize="batch"),
    postprocessing=_SSD_NMS,
    input_size=(300, 300),
    resize="stretch",
)
_add(
    "torchvision-ssdlite",
    _ssd,
    layout=layouts.TorchvisionSSDLayout(
        strides=_LITE_STRIDES, scales=ladder(0.2, 0.95, 6), aspect_ratios=((2, 3),), fit_stride=True
    ),
    postprocessing=_SSD_NMS.replace(score_threshold=0.001, top_k=300, iou_threshold=0.55, max_detections=300),
    input_size=(320, 320),
)
_caffe = _add(
    "caffe-ssd300",
    _ssd,
    layout=layouts.CaffeSSDLayout(
        strides=_SSD_STEPS, min_sizes=_VOC_SIZES[:-1], max_sizes=_VOC_SIZES[1:], aspect_ratios=_SSD_RATIOS, vgg=True
    ),
    rule=MaxIoU(positive=0.5, negative=0.5, rescue="caffe", rescue_min_iou=1e-6),
    code=_UNCLAMPED.replace(weights=_SSD_WEIGHTS),
    postprocessing=_SSD_NMS.replace(clip=False),
)
_tf_ssd = _add(
    "tf-ssd-mobilenet",
    _ssd,
    layout=layouts.TFSSDLayout(strides=_LITE_STRIDES, scales=ladder(0.2, 0.95, 6)),
    rule=_TF_RULE,
    code=_caffe.code.replace(y_first=True),
    head=Head(background="first"),
    postprocessing=Postprocessing(score_threshold=1e-8, top_k=None, iou_threshold=0.6, max_detections=100),
)
_add(
    "tf-ssd-fpn",
    _tf_ssd,
    layout=layouts.TFMultiscaleLayout(),
    loss=Loss(box_loss="smooth-l1", normalize="batch"),
    input_size=(640, 640),
)

# Faces, hands and poses.
_face = _add(
    "mediapipe-face",
    layout=layouts.MediaPipeLayout(strides=(8, 16, 16, 16)),
    rule=None,
    code=LinearCode(),
    postprocessing=Postprocessing(
        score_threshold=0.5, top_k=None, clip=False, nms="weighted", iou_threshold=0.3, max_detections=None
    ),
    input_size=(128, 128),
    resize="letterbox",
)
_add(
    "mediapipe-face-full",
    _face,
    layout=layouts.MediaPipeLayout(strides=(4,), interpolated_scale_aspect_ratio=0),
    postprocessing=_face.postprocessing.replace(score_threshold=0.6),
    input_size=(192, 192),
)
_add("mediapipe-palm", _face, input_size=(192, 192))
_add("mediapipe-pose", _face, layout=layouts.MediaPipeLayout(strides=(8, 16, 32, 32, 32)), input_size=(224, 224))
_add(
    "retinaface",
    _caffe,
    layout=layouts.ShapeLayout(strides=(8, 16, 32), shapes=_squares((16, 32), (64, 128), (256, 512))),
    rule=MaxIoU(positive=0.35, negative=0.35, rescue="retinaface", rescue_min_iou=0.2),
    loss=_ssd.loss.replace(sampling=HardNegatives(ratio=7), box_weight=2),
    postprocessing=_caffe.postprocessing.replace(
        score_threshold=0.02, top_k=5000, iou_threshold=0.4, inclusive_nms=True, max_detections=750
    ),
    resize="pad",
    input_size=(640, 640),
)
_add(
    "ultralight-face",
    _caffe,
    layout=layouts.ShapeLayout(
        strides=(8, 16, 32, 64),
        shapes=_squares((10, 16, 24), (32, 48), (64, 96), (128, 192, 256)),
        fit_stride=True,
        cap_sizes=True,
    ),
    rule=MaxIoU(positive=0.35, negative=0.35, rescue="ssd"),
    postprocessing=_caffe.postprocessing.replace(score_threshold=0.6, top_k=200, iou_threshold=0.3),
    input_size=(320, 240),
)
