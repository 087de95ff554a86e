"""Every anchor case that the frameworks' own code produced."""

import json

import numpy as np
import pytest

import anchorbox as ab
from anchorbox.anchors import layouts as lay
from tests.oracles import assert_close, assert_equal

V3 = ab.preset("yolov3").layout
SSD = ab.preset("caffe-ssd300").layout
MEDIAPIPE = ab.preset("mediapipe-face").layout
EFFDET = lay.EfficientDetLayout(aspect_ratios=[(1, 1), (1.4, 0.7), (0.7, 1.4)])
COCO_SIZES = [[21], [45], [99], [153], [207], [261], [315]]


def each(layout, *names):
    return dict.fromkeys(names, layout)


CASES = {
    "caffe_ssd": {
        "anchors_ssd300": "caffe-ssd300",
        "anchors_odd": lay.CaffeSSDLayout(
            strides=[16, 32, 64],
            min_sizes=[[20.48, 35.84], [76.8], [153.6]],
            max_sizes=[[35.84, 76.8], [153.6], [230.4]],
            aspect_ratios=[[2], [2, 0.5, 3], [2]],
            clip=True,
            fit_stride=True,
        ),
    },
    "darknet": {f"anchors_v{v}{rect}": f"yolov{v}" for v in (2, 3, 4) for rect in ("", "_rect")},
    "detectron2": {
        **each("detectron2-faster-rcnn", "anchors_frcnn_fpn", "grid_rpn"),
        **each("detectron2-retinanet", "anchors_retinanet", "grid_retinanet"),
        "anchors_retinanet_odd": ab.preset("detectron2-retinanet").layout.replace(offset=0.5),
        "anchors_c4_odd": lay.PyramidLayout(strides=[16], sizes=[[32, 64, 128, 256, 512]]),
    },
    "effdet": each(EFFDET, "anchors", "anchors_odd"),
    "efficientdet": each("efficientdet", "anchors", "anchors_odd", "grid"),
    "keras_retinanet": each("keras-retinanet", "anchors", "anchors_odd", "grid"),
    "mediapipe": {
        **each("mediapipe-face", "anchors_face_short", "anchors_face_odd"),
        "anchors_face_full": "mediapipe-face-full",
        "anchors_palm": "mediapipe-palm",
        "anchors_sized_odd": MEDIAPIPE.replace(aspect_ratios=[1, 2], fixed_anchor_size=False),
        "anchors_multiscale_odd": lay.TFMultiscaleLayout(strides=[64, 128], anchor_scale=3, scales_per_octave=3),
        "anchors_ssd": lay.MediaPipeLayout(
            strides=[16, 32, 64, 128, 256, 512],
            min_scale=0.2,
            max_scale=0.95,
            aspect_ratios=[1, 2, 0.5, 3, 0.3333],
            reduce_boxes_in_lowest_layer=True,
            fixed_anchor_size=False,
        ),
    },
    "mmdet": {
        **each("mmdet-faster-rcnn", "anchors_frcnn_fpn", "grid_rpn"),
        **each("mmdet-retinanet", "anchors_retinanet", "anchors_retinanet_odd", "grid_retinanet"),
        **each(V3, "anchors_yolov3", "anchors_yolov3_odd"),
        "grid_atss": "mmdet-atss",
        "anchors_custom_odd": lay.MMDetLayout(
            strides=[16, 32],
            scales=[2, 3.5],
            ratios=[0.4, 1, 3],
            base_sizes=[12, 40],
            scale_major=False,
            center_offset=0.5,
        ),
        "anchors_legacy_odd": lay.MMDetLayout(strides=[16], scales=[8, 16, 32], center_offset=0.5, legacy=True),
        "anchors_ssd300": SSD.replace(min_sizes=COCO_SIZES[:-1], max_sizes=COCO_SIZES[1:]),
        "anchors_ssdlite_odd": lay.CaffeSSDLayout(
            strides=[16, 32, 64, 107, 160, 320],
            min_sizes=[[48], [100], [150], [202], [253], [304]],
            max_sizes=[[100], [150], [202], [253], [304], [320]],
            aspect_ratios=[[2, 3]],
        ),
    },
    "py_faster_rcnn": each("faster-rcnn", "anchors", "anchors_odd"),
    "retinaface": each("retinaface", "anchors", "anchors_odd", "grid"),
    "tf_od_api": {
        **each("tf-ssd-fpn", "anchors_multiscale", "anchors_multiscale_odd"),
        **each("tf-ssd-mobilenet", "anchors_ssd", "anchors_ssd_odd"),
        "anchors_grid": lay.TFGridLayout(strides=[16]),
        "anchors_grid_odd": lay.TFGridLayout(
            strides=[(8, 16)], scales=[0.5, 1], aspect_ratios=[0.3, 1, 2], base_size=(96, 64), origin=(3, 8)
        ),
        "anchors_ssd_custom_odd": lay.TFSSDLayout(
            strides=[16, 32, 64],
            scales=[0.1, 0.3, 0.6, 1],
            aspect_ratios=[1, 2.5],
            interpolated_scale_aspect_ratio=1.5,
            reduce_boxes_in_lowest_layer=False,
            fit_stride=False,
            origins=[(4, 8), (8, 16), (16, 32)],
        ),
    },
    "torchvision": {
        **each("torchvision-faster-rcnn", "anchors_frcnn_fpn", "anchors_frcnn_fpn_odd", "grid_rpn"),
        **each("torchvision-retinanet", "anchors_retinanet", "anchors_retinanet_odd", "grid_retinanet"),
        **each("torchvision-ssd300", "anchors_ssd300", "anchors_ssd_odd"),
        **each("torchvision-ssdlite", "anchors_ssdlite", "anchors_ssdlite_odd"),
        "anchors_custom": lay.TorchvisionLayout(
            strides=[8, 16], sizes=[[5, 13, 21], [45, 90]], aspect_ratios=[[1, 0.3], [0.7, 1, 2.5]]
        ),
    },
    "ultralight": each("ultralight-face", "anchors_160", "anchors_320", "anchors_640"),
    "yolov5": each("yolov5", "anchors", "anchors_rect"),
    "yolov7": each("yolov7", "anchors", "anchors_rect"),
}
BASE_CASES = ("anchors_base", "anchors_base_custom")


@pytest.mark.parametrize(("framework", "name"), [(framework, name) for framework in CASES for name in CASES[framework]])
def test_anchors_equal_the_frameworks(golden, framework, name):
    case, source = golden(framework, name), CASES[framework][name]
    spec = ab.preset(source) if isinstance(source, str) else ab.AnchorSpec(layout=source)
    height, width = case.meta.get("image_hw") or (case.meta["input_size_height"], case.meta["input_size_width"])
    text = case.meta["format"]
    form = "xyxy-inclusive" if "inclusive" in text or "legacy" in name else text.split()[0]
    stored = case.anchors.astype(np.float64)
    if "normalised" in text:
        stored *= (height, width) * 2 if form == "yxyx" else (width, height) * 2
    assert_close(spec.grid(width=width, height=height).xyxy, ab.convert(stored, form, "xyxy"), atol=1e-3, rtol=0)


@pytest.mark.parametrize("framework", ["torchvision", "detectron2", "mmdet"])
@pytest.mark.parametrize("name", ["anchors_frcnn_fpn", "anchors_retinanet"])
def test_anchors_are_bit_exact_where_ties_decide_the_rescue(golden, framework, name):
    assert_equal(ab.preset(CASES[framework][name]).grid(width=1216, height=800).xyxy, golden(framework, name).anchors)


@pytest.mark.parametrize("name", BASE_CASES)
def test_generate_anchors_equals_the_original(golden, name):
    case = golden("py_faster_rcnn", name)
    assert_equal(ab.generate_anchors(*(case.meta[key] for key in ("base_size", "ratios", "scales"))), case.anchors)


def test_no_golden_anchor_case_is_left_out(shared):
    for file in (shared / "golden").glob("*.npz"):
        names = {
            name for name in json.loads(str(np.load(file)["meta"]))["cases"] if name.startswith(("anchors", "grid"))
        }
        assert names - set(BASE_CASES) == set(CASES[file.stem])
