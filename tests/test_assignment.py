import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

import anchorbox as ab
from tests.oracles import areas, assert_equal, dense_atss, dense_intersection, dense_max_iou, random_boxes

RETINANET = ab.preset("torchvision-retinanet").grid(width=320, height=256)
RESCUES = [None, "torchvision", "mmdet", "ssd", "tensorflow", "retinaface", "caffe"]


def test_iou_exactly_at_a_threshold_counts_as_reaching_it(array):
    anchors = array([[0, 0, 10, 5], [0, 0, 10, 4], [0, 0, 10, 3]])
    result = ab.assign(anchors, array([[0, 0, 10, 10]]), ab.MaxIoU(rescue=None)).box_index
    assert type(result) is type(anchors)
    assert result.tolist() == [0, ab.IGNORED, ab.BACKGROUND]


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_torchvisions_matcher_on_every_anchor(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(60, 400, 2)
    grid = ab.preset(["torchvision-retinanet", "torchvision-faster-rcnn"][seed % 2]).grid(width=width, height=height)
    boxes = random_boxes(rng, 40, width, height, median=rng.choice([6, 40, 200]), whole=seed % 3 == 0)
    boxes = torch.tensor(boxes[areas(boxes) > 0])
    expected = Matcher(grid.spec.rule.positive, grid.spec.rule.negative, True)(box_iou(boxes, torch.tensor(grid.xyxy)))
    assert_equal(ab.assign(grid, boxes).box_index, expected)
    assert_equal(ab.assign(grid.xyxy, boxes, grid.spec.rule).box_index, expected)


@pytest.mark.parametrize("name", ab.preset_names())
def test_every_grid_and_rescue_equals_the_dense_table(name, rng):
    grid = ab.preset(name).grid(width=301, height=277)
    for rescue in RESCUES:
        positive = rng.uniform(0.2, 0.8)
        rule = ab.MaxIoU(
            positive=positive,
            negative=positive * rng.choice([0, 0.3, 0.8, 1]),
            rescue=rescue,
            rescue_min_iou=rng.choice([0, 0.2]),
        )
        boxes = random_boxes(rng, 14, 340, 300, median=rng.choice([5, 50, 300]), whole=rng.random() < 0.5)
        boxes = np.vstack([boxes, boxes[:2], [[5000, 5000, 5100, 5100]]]).astype(np.float32)
        assert_equal(ab.assign(grid, boxes, rule).box_index, dense_max_iou(grid.xyxy, boxes, rule))


def test_clipped_and_shuffled_anchors_equal_the_dense_table(rng):
    stock = ab.preset("caffe-ssd300")
    grid, boxes = (
        stock.replace(layout=stock.layout.replace(clip=True)).grid(width=300, height=300),
        random_boxes(rng, 30),
    )
    assert_equal(ab.assign(grid, boxes).box_index, dense_max_iou(grid.xyxy, boxes, stock.rule))
    shuffled = rng.permutation(RETINANET.xyxy)
    assert_equal(ab.assign(shuffled, boxes).box_index, dense_max_iou(shuffled, boxes, ab.MaxIoU()))


@pytest.mark.parametrize("name", ["mmdet-atss", "efficientdet", "yolov5", "ultralight-face"])
@pytest.mark.parametrize("top_k", [1, 9, 40])
def test_atss_equals_the_dense_version(name, top_k, rng):
    grid = ab.preset(name).grid(width=317, height=203)
    boxes = np.vstack([random_boxes(rng, 20, 360, 240), random_boxes(rng, 20, whole=True)])
    assert_equal(ab.assign(grid, boxes, ab.ATSS(top_k=top_k)).box_index, dense_atss(grid, boxes, top_k))


def test_an_object_that_touches_no_anchor_gets_none():
    assert (ab.assign(RETINANET, [[5000, 5000, 5050, 5050], [10, 10, 10, 40]]).box_index == ab.BACKGROUND).all()


def test_p8_the_rescue_decides_who_gets_a_contested_anchor():
    anchors, boxes = [[0, 0, 10, 10], [1, 0, 11, 10]], [[0, 0, 10, 10], [7, 0, 13, 10]]
    assert ab.assign(anchors, boxes, ab.MaxIoU(rescue="torchvision")).pairs.box.tolist() == [0, 0]
    assert ab.assign(anchors, boxes, ab.MaxIoU(rescue="mmdet")).pairs.box.tolist() == [0, 1]


def test_a_batch_is_its_images_one_by_one(array, rng):
    images = [array(random_boxes(rng, count)) for count in (3, 0, 9)]
    batch = ab.assign(RETINANET, images)
    assert_equal(batch.box_index, [ab.assign(RETINANET, each).box_index.tolist() for each in images])
    image, anchor, box = batch.pairs
    assert len(anchor) == (batch.box_index >= 0).sum()
    assert_equal(batch.box_index[image, anchor], box)


def test_an_ignore_region_replaces_background_but_not_objects():
    boxes, crowd = np.float32([[100, 100, 140, 140]]), np.float32([[60, 60, 220, 200]])
    plain = ab.assign(RETINANET, boxes).box_index
    inside = dense_intersection(crowd, RETINANET.xyxy)[0] / areas(RETINANET.xyxy) > 0.5
    assert (plain[inside] == 0).any()
    assert_equal(ab.assign(RETINANET, boxes, ignore=crowd).box_index, np.where(inside & (plain < 0), ab.IGNORED, plain))
    strict = ab.MaxIoU(ignore_positives=True)
    assert_equal(
        ab.assign(RETINANET, boxes, strict, ignore=crowd).box_index,
        dense_max_iou(RETINANET.xyxy, boxes, strict, inside),
    )


def test_the_border_follows_each_images_own_size(rng):
    rule, boxes = ab.MaxIoU(border=0), random_boxes(rng, 10, 200, 150)
    outside = (RETINANET.xyxy[:, :2] < 0).any(axis=1) | (RETINANET.xyxy[:, 2:] > (200, 150)).any(axis=1)
    result = ab.assign(RETINANET, [boxes], rule, image_sizes=[(200, 150)]).box_index[0]
    assert_equal(result, dense_max_iou(RETINANET.xyxy, boxes, rule, outside))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ab.MaxIoU(positive=50), "positive = 50 .* from 0 to 1"),
        (lambda: ab.MaxIoU(positive=float("nan")), "positive = nan"),
        (lambda: ab.MaxIoU(positive=0.3, negative=0.7), "negative = 0.7 is above positive = 0.3"),
        (lambda: ab.MaxIoU(rescue=True), "rescue = True .* torchvision.*None turns it off"),
        (lambda: ab.assign(RETINANET, [np.zeros((0, 4)), [[9, 9, 1, 1]]]), r"boxes\[1\]\[0\] = \[9.0"),
        (lambda: ab.assign(RETINANET, [[0, 0, 1, 1]], 0.5), "0.5 is not a rule"),
        (lambda: ab.assign(RETINANET.xyxy, [], ab.ATSS()), "ATSS needs levels"),
        (lambda: ab.assign(RETINANET, [[], []], ignore=[[]]), "ignore is for 1 images, but there are 2"),
        (lambda: ab.assign(ab.preset("mediapipe-palm").grid(width=192, height=192), []), "no assignment rule"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ab.AnchorboxError, match=message):
        call()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_p11_five_thousand_boxes_need_no_table():
    script = """
import re, numpy as np, anchorbox as ab
from tests.oracles import random_boxes
memory = lambda name: int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
grid, boxes = ab.preset("torchvision-retinanet").grid(width=1024, height=1024), random_boxes(np.random.default_rng(0), 5000, 1024, 1024)
ab.assign(grid, boxes[:1]); before = memory("VmRSS"); ab.assign(grid, boxes)
print(len(grid), memory("VmHWM") - before)
"""  # noqa: E501
    subprocess.check_output([sys.executable, "-c", script])  # Compiling takes memory of its own, so warm the cache.
    anchors, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert anchors == 196_416
    assert kilobytes < 20_000


def test_p11_and_p12_crowded_images_equal_the_table(rng):
    grid = ab.preset("torchvision-retinanet").grid(width=640, height=640)
    boxes = random_boxes(rng, 100, 640, 640)
    assert len(grid) == 76_725
    assert_equal(ab.assign(grid, boxes).box_index, dense_max_iou(grid.xyxy, boxes, grid.spec.rule))
    small, crowd = (
        ab.preset("torchvision-retinanet").grid(width=96, height=96),
        random_boxes(rng, 5000, 96, 96, 8, whole=True),
    )
    assert_equal(ab.assign(small, crowd).box_index, dense_max_iou(small.xyxy, crowd, small.spec.rule))


def count_positives(seed):
    return len(ab.assign(RETINANET, random_boxes(np.random.default_rng(seed), 50)).pairs.anchor)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_workers_agree():
    expected = list(map(count_positives, range(16)))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_positives, range(16))) == expected
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map(count_positives, range(16)) == expected


def test_balanced_sampling_fills_up_with_background_and_is_seeded(rng):
    full = ab.assign(RETINANET, [random_boxes(rng, 60), random_boxes(rng, 1), np.zeros((0, 4))])
    sampled = ab.sample_balanced(full, count=256, positive_fraction=0.25, seed=1)
    kept = sampled.box_index != ab.IGNORED
    assert kept.sum(axis=1).tolist() == [256] * 3
    assert_equal((sampled.box_index >= 0).sum(axis=1), (full.box_index >= 0).sum(axis=1).clip(max=64))
    assert_equal(sampled.box_index[kept], full.box_index[kept])
    assert_equal(sampled.box_index, ab.sample_balanced(full, count=256, positive_fraction=0.25, seed=1).box_index)
    assert len(sampled.pairs.anchor) == (sampled.box_index >= 0).sum()


def test_hard_negatives_are_the_highest_losses_with_ties_to_the_lowest_anchor(array):
    assignment = ab.Assignment(array([0, -1, -1, -2, -1, -1], np.int32))
    mined = ab.mine_hard_negatives(assignment, array([9, 1, 2, 9, 5, 2]), ratio=2)
    assert mined.box_index.tolist() == [0, -2, -1, -2, -1, -2]
