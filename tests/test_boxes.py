import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import ops

import anchorbox as ab
from tests.oracles import assert_close, assert_equal, random_boxes

FORMS = {
    "xyxy": [10, 20, 40, 80],
    "xywh": [10, 20, 30, 60],
    "cxcywh": [25, 50, 30, 60],
    "yxyx": [20, 10, 80, 40],
    "cycxhw": [50, 25, 60, 30],
    "xyxy-inclusive": [10, 20, 39, 79],
}


def test_every_format_converts_to_every_other(array):
    for source, target in itertools.product(FORMS, repeat=2):
        boxes = array([[FORMS[source]]])
        converted = ab.convert(boxes, source, target)
        assert type(converted) is type(boxes)
        assert converted.tolist() == [[FORMS[target]]]


def test_clip_leaves_its_input_alone(array):
    boxes = array([[-5, -1, 700, 500]])
    assert ab.clip(boxes, width=640, height=480).tolist() == [[0, 0, 640, 480]]
    assert boxes.tolist() == [[-5, -1, 700, 500]]


def test_iou_equals_torchvision_bit_for_bit(rng):
    a, b = random_boxes(rng, 70), random_boxes(rng, 131)
    assert_equal(ab.iou(a, b), ops.box_iou(torch.tensor(a), torch.tensor(b)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(ab.giou, ops.generalized_box_iou), (ab.diou, ops.distance_box_iou), (ab.ciou, ops.complete_box_iou)],
)
def test_the_iou_family_equals_torchvision(ours, theirs, array, rng):
    a, b = random_boxes(rng, 170), random_boxes(rng, 131)
    assert_close(ours(array(a), array(b)), theirs(torch.tensor(a), torch.tensor(b)), atol=1e-5)


def test_iou_is_differentiable():
    box = torch.tensor([[0.0, 0, 10, 10]], requires_grad=True)
    ab.iou(box, [[0, 0, 20, 20]]).sum().backward()
    assert_close(box.grad[0, 2:], [10 / 400, 10 / 400])


@pytest.mark.parametrize("overlap", [ab.iou, ab.giou, ab.diou, ab.ciou])
def test_empty_inputs_and_empty_boxes_are_fine(overlap):
    assert overlap([], [[0, 0, 1, 1]]).shape == (0, 1)
    assert overlap([[3, 3, 3, 3]], [[3, 3, 3, 3]]).tolist() == [[0]]


def test_p17_float16_areas_do_not_overflow(array):
    boxes = array([[0, 0, 400, 400], [20, 0, 420, 400]], np.float16)
    assert float(ab.iou(boxes, boxes)[0, 1]) == pytest.approx(380 / 420)
    assert ab.nms(boxes, array([0.9, 0.8], np.float16)).tolist() == [0]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([[0, 0, 5, 5], [60, 40, 20, 30]], r"a\[1\] = \[60.0, 40.0, 20.0, 30.0\] has x2 < x1.*xywh"),
        ([[0, 0, np.nan, 5]], r"a\[0\] = \[0.0, 0.0, nan, 5.0\] is not finite"),
        ([[0, 0, np.inf, 5]], "is not finite"),
        ([[0, 0, 5, 5, 0.9]], r"4 numbers .* \(1, 5\)"),
        ([0, 0, 5, 5], r"pass \[a\]"),
        ([[0, 0, 5, 5], [1]], "differ in length"),
        ([["a", "b", "c", "d"]], "must hold numbers"),
    ],
)
def test_bad_boxes_are_named_with_a_fix(boxes, message):
    with pytest.raises(ab.AnchorboxError, match=message):
        ab.iou(boxes, [[0, 0, 1, 1]])


def test_p26_letterbox_inverts_the_padding_that_it_applied():
    pixels, fit = ab.letterbox(Image.new("RGB", (2000, 1002), "white"), width=640, height=640)
    assert np.flatnonzero(pixels[:, 0, 0] == 255)[[0, -1]].tolist() == [159, 159 + 320]
    assert_close(fit.invert([[32, 191, 320, 319]]), [[100, 100, 1000, 500]], atol=1)


def test_letterbox_invert_undoes_apply(array, rng):
    for width, height in rng.integers(1, 3000, (20, 2)):
        fit = ab.Letterbox.fit(image_width=width, image_height=height, width=416, height=320)
        boxes = array(random_boxes(rng, 5), np.float64)
        assert_close(fit.invert(fit.apply(boxes)), boxes, atol=1e-8, rtol=0)


def test_a_16_bit_image_keeps_its_contrast():
    ramp = Image.fromarray(np.tile(np.linspace(1000, 4000, 64).astype(np.uint16), (64, 1)))
    assert ab.letterbox(ramp, width=64, height=64)[0][0, [0, 21, 63], 0].tolist() == [0, 85, 255]
