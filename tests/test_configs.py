import contextlib
import warnings

import pytest
import torch
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

import anchorbox as ab
from tests.oracles import assert_close, assert_equal

YOLOV5 = """
nc: 2
anchors:
  - [10,13, 16,30, 33,23]
  - [30,61, 62,45, 59,119]
backbone: [[-1, 1, Conv, [8, 6, 2, 2]], [-1, 1, Conv, [8, 3, 2]], [-1, 3, C3, [8]], [-1, 1, MP, []]]
head: [[-1, 1, nn.Upsample, [None, 2, nearest]], [[-1, 2], 1, Concat, [1]], [[5, 3], 1, Detect, [nc, anchors]]]
"""
DARKNET = (
    "[net]\nwidth=352\nheight=224\n"
    + "[convolutional]\nsize=3\n[maxpool]\nstride=2\n" * 5
    + """
[yolo]
mask = 3,4,5
anchors = 10,14,  23,27,  37,58,  81,82,  135,169,  344,319  # pixels
num=6
scale_x_y = 1.05
[route]
layers = -2
[upsample]
stride=2
[route]
layers = -1, 8
[yolo]
mask = 0,1,2
anchors = 10,14,  23,27,  37,58,  81,82,  135,169,  344,319
"""
)
DETECTRON2 = """
MODEL:
  META_ARCHITECTURE: RetinaNet
  ANCHOR_GENERATOR:
    SIZES: !!python/object/apply:eval ["[[s * 2**(k/3) for k in range(3)] for s in [32, 64, 128, 256, 512]]"]
  RETINANET: {BBOX_REG_WEIGHTS: "(1.0, 1.0, 1.0, 1.0)"}
"""
MMDET = """
import os
strides = [2 ** level for level in range(3, 8)]
data_root = os.environ["DATA"]
model = dict(
    bbox_head=dict(
        anchor_generator=dict(type="AnchorGenerator", octave_base_scale=4, scales_per_octave=3, ratios=[0.5, 1.0, 2.0], strides=strides),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[1.0] * 4)),
    train_cfg=dict(assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0), allowed_border=-1),
    test_cfg=dict(nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100))
"""  # noqa: E501


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return ab.load_anchors(tmp_path / name)

    return write_and_load


def anchors(spec):
    return spec.grid(width=352, height=224).xyxy


def test_yolov5_strides_are_traced_through_the_layers(load):
    spec = load("m.yaml", YOLOV5)
    assert (spec.layout.strides, spec.layout.shapes[1][2], spec.rule) == ((4, 8), (59, 119), ab.ShapeRatio())
    assert load("m.YML", "\ufeff" + YOLOV5.replace("\n", "\r\n")).layout == spec.layout


def test_yolov5_without_layers_states_its_default_and_turns_a_reversed_list_round(load):
    with pytest.warns(ab.AnchorboxWarning, match="taken to be 8, 16, 32"):
        spec = load("m.yaml", "anchors: [[116,90,156,198,373,326], [30,61,62,45,59,119], [10,13,16,30,33,23]]")
    assert_equal(anchors(spec), anchors(ab.preset("yolov5")))


def test_darknet(load):
    spec = load("tiny.cfg", DARKNET)
    assert_equal(anchors(spec), anchors(ab.preset("yolov3-tiny")))
    assert (spec.input_size, spec.code.scale_xy) == ((352, 224), (1.05, 1))
    region = load(
        "v2.cfg", "[maxpool]\nstride=2\n" * 5 + "[region]\nanchors = 1.3221, 1.73145, 3.19275, 4.00944\nnum=2"
    )
    assert_equal(anchors(region), anchors(ab.preset("yolov2"))[: 2 * 11 * 7])


def test_detectron2_with_its_eval_tag_and_a_base(load):
    assert load("Base.yaml", DETECTRON2).replace(name="detectron2-retinanet") == ab.preset("detectron2-retinanet")
    child = load(
        "child.yaml", "_BASE_: Base.yaml\nMODEL: {RETINANET: {IOU_THRESHOLDS: [0.3, 0.6], SCORE_THRESH_TEST: 1e-2}}"
    )
    assert (child.rule.positive, child.postprocessing.score_threshold, len(child.layout.sizes)) == (0.6, 0.01, 5)
    assert load("c4.yaml", "MODEL: {MASK_ON: true}").layout.strides == (16,)


def test_mmdet_with_bases_and_overrides(load):
    assert load("base.py", MMDET).replace(name="mmdet-retinanet") == ab.preset("mmdet-retinanet")
    replaced = "dict(_delete_=True, scales=[8], ratios=[1.0], strides={{_base_.strides}})"
    child = load(
        "child.py",
        f"_base_ = ['./base.py']\nmodel = dict(bbox_head=dict(anchor_generator={replaced}), "
        "train_cfg=dict(assigner=dict(_delete_=True, type='ATSSAssigner', topk=9)))",
    )
    assert (child.layout, child.rule) == (ab.preset("mmdet-atss").layout, ab.preset("mmdet-atss").rule)
    for text in (
        "_base_ = 'base.py'\n_base_.model.bbox_head.anchor_generator.ratios = [3]",
        "with read_base():\n    from .base import *\nmodel.update(bbox_head=dict(anchor_generator=dict(ratios=[3])))",
    ):
        assert load("other.py", text).layout.ratios == (3,)


def test_mmdet_ssd_sizes_come_from_its_ratio_range(load, golden):
    case = golden("mmdet", "anchors_ssd300")
    generator = {
        key: case.meta[key]
        for key in ("type", "scale_major", "input_size", "basesize_ratio_range", "strides", "ratios")
    }
    with pytest.warns(ab.AnchorboxWarning, match="no train_cfg"):
        spec = load("ssd.py", f"model = dict(bbox_head=dict(anchor_generator={generator}))")
    assert_close(spec.grid(width=300, height=300).xyxy, case.anchors, atol=1e-3)
    assert spec.head.background == "last"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.yaml", "anchors: 3", "only a count"),
        ("m.yaml", "anchors: [[1, 2, 3]]", "Row 1 of anchors must list width, height pairs"),
        ("m.yaml", "_BASE_: ../gone.yaml", r"inherits from \.\./gone.yaml"),
        ("m.yaml", "_BASE_: m.yaml", "inherits from it in turn"),
        ("m.py", "_base_ = ['gone.py']", "inherits from gone.py"),
        ("m.py", "model = dict(", "line 1: not valid Python"),
        (
            "m.py",
            MMDET + "if data_root:\n    model['bbox_head']['anchor_generator']['ratios'] = [1]",
            "line 11.*never run",
        ),
        ("m.py", MMDET + "x = [0] * 10**9", "more than 200,000 values"),
        ("m.cfg", DARKNET.replace("num=6", "num=9"), "line 25: num = 9, but 6 anchors"),
        ("m.cfg", DARKNET.replace("1.05", "1,05"), "line 29: scale_x_y takes one number"),
        ("m.pt", "", "not a file of anchors"),
    ],
)
def test_what_cannot_be_known_is_named(load, name, text, message):
    with pytest.raises(ab.AnchorboxError, match=f"(?s){name}.*{message}"):
        load(name, text)


def test_configs_are_never_run(load, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert load("m.py", f"{touch}\n{MMDET}").rule.rescue == "mmdet"
    for name, text in [
        ("m.py", MMDET.replace("strides=strides", f"strides={touch}")),
        ("m.yaml", f'MODEL: {{ANCHOR_GENERATOR: {{SIZES: !!python/object/apply:eval ["{touch}"]}}}}'),
        ("m.yaml", f"anchors: !!python/object/apply:builtins.open ['{tmp_path / 'ran'}', w]"),
    ]:
        with pytest.raises(ab.AnchorboxError, match="never run"):
            load(name, text)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text"), [("m.yaml", YOLOV5), ("m.cfg", DARKNET), ("m.yaml", DETECTRON2), ("m.py", MMDET)]
)
def test_a_damaged_config_gives_anchors_or_our_own_error(load, name, text, rng):
    loaded = 0
    for place in rng.integers(len(text), size=150):
        with contextlib.suppress(ab.AnchorboxError), warnings.catch_warnings(action="ignore"):
            loaded += len(anchors(load(name, text[:place] + rng.choice(list("0-,. \n[]x")) + text[place + 1 :]))) > 0
    assert loaded


def test_a_config_works_as_a_spec_on_the_command_line(cli, load, tmp_path):
    load("tiny.cfg", DARKNET)
    assert "1,155 anchors" in cli("anchors", tmp_path / "tiny.cfg").out


def small_rcnn():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 8, 1), torch.nn.BatchNorm2d(4))
    backbone.out_channels = 4
    generator = detection.anchor_utils.AnchorGenerator(((20, 50),), ((0.3, 1.0),))
    return detection.FasterRCNN(backbone, 2, rpn_anchor_generator=generator, rpn_fg_iou_thresh=0.6)


@pytest.mark.parametrize(
    ("build", "preset"),
    [
        (lambda: detection.retinanet_resnet50_fpn(weights_backbone=None), "torchvision-retinanet"),
        (lambda: detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), "torchvision-ssdlite"),
        (lambda: detection.ssd300_vgg16(weights_backbone=None), "torchvision-ssd300"),
        (small_rcnn, None),
    ],
)
def test_a_live_torchvision_model(build, preset):
    with torch.device("meta"):  # Shapes are all that matters, and the weights would take seconds to fill.
        model = build()
    spec = ab.load_anchors(model)
    assert model.backbone.training
    if preset:
        assert spec.replace(name=preset, layout=ab.preset(preset).layout) == ab.preset(preset)
        assert_close(*(each.grid(width=416, height=320).xyxy for each in (spec, ab.preset(preset))))
    else:
        generator = detection.anchor_utils.AnchorGenerator(((20, 50),), ((0.3, 1.0),))
        [expected] = generator(ImageList(torch.zeros(1, 3, 224, 352), [(224, 352)]), [torch.zeros(1, 4, 28, 44)])
        assert_equal(anchors(spec), expected)
        assert spec.rule == ab.MaxIoU(positive=0.6, negative=0.3)
