import functools

import numpy as np
import pytest
import torch

import anchorbox as ab
from anchorbox.coding.formulas import decode_boxes, encode_boxes, priors_of
from anchorbox.coding.quick import through_kernel
from anchorbox.kernels.cpu.deltas import decode_deltas, encode_deltas
from tests.oracles import assert_close, random_boxes

WEIGHTS = (10, 10, 5, 5)
LIMITED = ab.DeltaCode(
    weights=(10, 8, 5, 4), means=(0.1, -0.1, 0.2, 0), max_shift=9, min_log_size=-0.3, max_log_size=0.5
)


def code_of(name, **changes):
    return ab.preset(name).code.replace(**changes)


@pytest.mark.parametrize(
    ("framework", "name", "code", "form"),
    [
        ("torchvision", "coder_unit", code_of("torchvision-retinanet"), "xyxy"),
        ("torchvision", "coder_weighted", code_of("torchvision-ssd300"), "xyxy"),
        ("detectron2", "coder_unit", code_of("detectron2-retinanet"), "xyxy"),
        ("detectron2", "coder_weighted", code_of("detectron2-retinanet", weights=WEIGHTS), "xyxy"),
        ("mmdet", "coder_unit", code_of("mmdet-retinanet"), "xyxy"),
        ("mmdet", "coder_stds_clipped", code_of("mmdet-atss"), "xyxy"),
        ("mmdet", "coder_ctr_clamp", ab.DeltaCode(max_shift=32), "xyxy"),
        ("caffe_ssd", "coder", code_of("caffe-ssd300"), "xyxy"),
        ("keras_retinanet", "coder", code_of("keras-retinanet"), "xyxy"),
        ("tf_od_api", "coder", code_of("tf-ssd-mobilenet"), "yxyx"),
        ("efficientdet", "coder", code_of("efficientdet"), "yxyx"),
        ("retinaface", "coder", code_of("retinaface"), "xyxy"),
        ("py_faster_rcnn", "coder", code_of("faster-rcnn"), "xyxy-inclusive"),
    ],
)
def test_codes_equal_the_frameworks(golden, array, framework, name, code, form):
    case = golden(framework, name)
    anchors = array(ab.convert(case.anchors, "cxcywh" if framework == "retinaface" else form, "xyxy"))
    assert_close(ab.encode(anchors, array(ab.convert(case.truth, form, "xyxy")), code=code), case.encoded, rtol=1e-4)
    decoded = ab.decode(anchors, array(case.deltas), code=code)
    decoded = ab.clip(decoded, width=320, height=256) if "clipped" in name else decoded
    # The 2015 decoder never takes the 1 off again, so its output is continuous already.
    assert_close(decoded, ab.convert(case.decoded, "yxyx" if form == "yxyx" else "xyxy", "xyxy"), atol=2e-4, rtol=1e-4)


def test_landmarks_equal_retinaface(golden):
    case = golden("retinaface", "coder")
    points = ab.decode_landmarks(
        ab.convert(case.anchors, "cxcywh", "xyxy"), case.landmark_deltas, code=code_of("retinaface")
    )
    assert_close(points.reshape(-1, 10), case.landmarks, atol=1e-5)


@pytest.mark.parametrize(
    ("framework", "name", "preset", "code"),
    [
        *(("darknet", f"decode_v{v}", f"yolov{v}", None) for v in (2, 3, 4)),
        ("darknet", "decode_new_coords", "yolov4", code_of("yolov5")),
        ("yolov5", "decode", "yolov5", None),
        ("yolov7", "decode", "yolov7", None),
    ],
)
def test_yolo_codes_equal_the_frameworks(golden, array, framework, name, preset, code):
    case = golden(framework, name)
    boxes = ab.decode(ab.preset(preset).grid(width=96, height=64), array(case.logits), code=code, activated=bool(code))
    assert_close(
        ab.convert(boxes, "xyxy", "cxcywh"), case.decoded * ((96, 64) * 2 if framework == "darknet" else 1), atol=1e-3
    )


def test_mmdets_yolo_coder_is_the_activated_yolo_code(golden):
    case = golden("mmdet", "coder_yolo")
    for anchor, deltas, decoded in zip(
        ab.convert(case.anchors, "xyxy", "cxcywh"), case.deltas, case.decoded, strict=True
    ):
        spec = ab.AnchorSpec(layout=ab.layouts.ShapeLayout(strides=[32], shapes=[[anchor[2:]]]), code=ab.YoloCode())
        box = ab.decode(spec.grid(width=32, height=32), [deltas], activated=True)[0]
        assert_close(box + np.tile(anchor[:2] - 16, 2), decoded, atol=1e-3)


@pytest.mark.parametrize("name", ab.preset_names())
def test_decode_undoes_encode(name, array, rng):
    grid = ab.preset(name).grid(width=320, height=320)
    boxes = array(ab.clip(random_boxes(rng, 12, 320, 320, median=70), width=320, height=320))
    assignment = ab.assign(grid, boxes, grid.spec.rule or ab.MaxIoU())
    _, anchors, rows = assignment.pairs
    alone = array([anchors.tolist().count(anchor) == 1 for anchor in anchors.tolist()], bool)
    offsets = array(np.zeros((len(grid), 4)))
    offsets[anchors] = ab.encode(grid, boxes, assignment)
    assert alone.sum() >= 4
    assert_close(ab.decode(grid, offsets)[anchors[alone]], boxes[rows[alone]], atol=2e-3)

    points = array(rng.uniform(0, 320, (12, 5, 2)))
    offsets = array(np.zeros((len(grid), 10)))
    offsets[anchors] = ab.encode_landmarks(grid, points, assignment)
    assert_close(ab.decode_landmarks(grid, offsets)[anchors[alone]], points[rows[alone]], atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernels_equal_the_formulas(dtype, rng):
    code = LIMITED
    anchors, boxes = (random_boxes(rng, 40_000).astype(dtype) for _ in range(2))
    offsets, priors = rng.normal(0, 3, (2, 40_000, 4)).astype(dtype), priors_of(anchors, None, code, None)
    assert through_kernel(decode_deltas, anchors, offsets, code).dtype == dtype
    assert_close(ab.decode(anchors, offsets, code=code), decode_boxes(priors, offsets), atol=1e-3)
    assert_close(ab.encode(anchors, boxes, code=code), encode_boxes(priors, boxes), atol=1e-3)


def test_the_kernels_exp_and_log_keep_float32s_precision(rng):
    logs = rng.uniform(-70, 70, (5000, 2)).astype(np.float32)
    anchors, code = np.tile(np.float32([-1, -1, 1, 1]), (5000, 1)), ab.DeltaCode(max_log_size=100)
    boxes = through_kernel(decode_deltas, anchors, np.hstack([0 * logs, logs]), code)
    np.testing.assert_allclose(boxes[:, 2:], np.exp(logs, dtype=float), rtol=4e-7)
    found = through_kernel(encode_deltas, anchors, boxes, code)
    np.testing.assert_allclose(found[:, 2:], np.log(boxes[:, 2:], dtype=float), rtol=4e-7)
    assert through_kernel(decode_deltas, anchors[:1], np.float32([[0, 0, 95, 0]]), code) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_kernels_gradient_equals_the_formulas(dtype, rng):
    anchors, offsets = random_boxes(rng, 500), torch.tensor(rng.normal(0, 3, (2, 500, 4)), dtype=dtype).requires_grad_()
    wide = offsets.to(torch.promote_types(dtype, torch.float32))
    anchors, slopes = torch.tensor(anchors, dtype=wide.dtype), torch.tensor(rng.normal(0, 1, (2, 4, 500))).mT
    [expected] = torch.autograd.grad(decode_boxes(priors_of(anchors, None, LIMITED, wide), wide), offsets, slopes)
    boxes = through_kernel(decode_deltas, anchors, offsets, LIMITED)
    anchors.zero_()
    [found] = torch.autograd.grad(boxes, offsets, slopes)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=8 * torch.finfo(dtype).eps)
    assert 0.1 < (found == 0).float().mean() < 0.9


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_decoding_serves_every_kind_of_derivative(rng):
    anchors, offsets = random_boxes(rng, 3).astype(float), torch.tensor(rng.normal(0, 1, (3, 4)), requires_grad=True)
    decode = functools.partial(ab.decode, anchors, code=LIMITED)
    assert torch.autograd.gradcheck(decode, offsets, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(decode, offsets)
    assert_close(torch.func.jacrev(decode)(offsets), torch.autograd.functional.jacobian(decode, offsets))


def test_p23_the_yolo_family_is_explicit():
    layout = ab.layouts.ShapeLayout(strides=[8], shapes=[[(20, 30)]])
    v5, v3 = (
        ab.AnchorSpec(layout=layout, code=code_of(name)).grid(width=40, height=40) for name in ("yolov5", "yolov3")
    )

    def box(grid, raw, **options):
        return ab.convert(ab.decode(grid, np.tile(raw, (25, 1)), **options), "xyxy", "cxcywh")[2 * 5 + 3]

    assert_close(box(v5, [0, 0, 1, 0]), [28, 20, 42.76, 30], atol=0.01)
    assert_close(box(v5, [0.5, 0.5, 0.7311, 0.5], activated=True), [28, 20, 42.76, 30], atol=0.01)
    assert_close(box(v3, [0, 0, 1, 0]), [28, 20, 54.37, 30], atol=0.01)


def test_p25_tensorflow_fields_run_y_first():
    anchor = ab.convert([[0.5, 0.5, 0.2, 0.4]], "cycxhw", "xyxy")
    box = ab.decode(anchor, [[1, -2, 0, 1]], code=code_of("tf-ssd-mobilenet"))
    assert_close(ab.convert(box, "xyxy", "cycxhw"), [[0.52, 0.42, 0.2, 0.4886]])


def test_decoding_stays_in_float32_under_autocast():
    grid = ab.preset("torchvision-retinanet").grid(width=1344, height=64)
    with torch.autocast("cpu", torch.bfloat16):
        boxes = ab.decode(grid, torch.zeros(2, len(grid), 4, dtype=torch.bfloat16))
    assert boxes.dtype == torch.float32
    assert_close(boxes[1], grid.xyxy)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ab.decode([[0, 0, 1, 1]], np.zeros((2, 4))), r"\(2, 4\), but there are 1 anchors"),
        (lambda: ab.decode([[0, 0, 1, 1]], [[0, np.nan, 0, 0]]), r"offsets\[0, 1\] = nan"),
        (lambda: ab.decode([[0, 0, 0, 1]], np.zeros((1, 4))), "has no area"),
        (lambda: ab.encode([[0, 0, 1, 1]], [[2, 2, 2, 5]]), "has no area"),
        (
            lambda: ab.encode([[0, 0, 1, 1]], [[0, 0, 1, 1]], ab.Assignment(np.array([3]))),
            "box 3 of image 0, which has 1",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ab.AnchorboxError, match=message):
        call()
