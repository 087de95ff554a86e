"""Every matching case that the frameworks' own code produced."""

import numpy as np
import pytest

import anchorbox as ab
from tests.oracles import assert_close, assert_equal, dense_iou, dense_max_iou

SSD = ab.MaxIoU(positive=0.5, negative=0.5, rescue="ssd")
# Framework, case prefix, the preset whose grid it used (None: only the stored anchors), and its rule.
MAX_IOU = [
    ("torchvision", "match_plain", "torchvision-retinanet", ab.MaxIoU(rescue=None)),
    ("torchvision", "match_retinanet", "torchvision-retinanet", None),
    ("torchvision", "match_rpn", "torchvision-faster-rcnn", None),
    ("torchvision", "match_ssd", None, ab.preset("torchvision-ssd300").rule),
    ("detectron2", "match_retinanet", "detectron2-retinanet", None),
    ("detectron2", "match_rpn", "detectron2-faster-rcnn", None),
    ("mmdet", "match_retinanet", "mmdet-retinanet", None),
    ("mmdet", "match_rpn", "mmdet-faster-rcnn", None),
    ("mmdet", "match_ssd", None, SSD),
    ("tf_od_api", "match_ssd", None, ab.preset("tf-ssd-mobilenet").rule),
    ("tf_od_api", "match_band", None, ab.MaxIoU(positive=0.7, negative=0.3, rescue="tensorflow")),
    ("caffe_ssd", "match", None, ab.preset("caffe-ssd300").rule),
    ("keras_retinanet", "match", "keras-retinanet", None),
    ("efficientdet", "match", None, ab.preset("efficientdet").rule),
    ("retinaface", "match", None, ab.preset("retinaface").rule),
    ("ultralight", "match", None, ab.preset("ultralight-face").rule),
]
NO_EDGE_CASE = ("efficientdet", "retinaface", "ultralight")


def box_index_of(case):
    if hasattr(case, "gt_inds"):
        return case.gt_inds - 1
    return np.where(case.labels == 1, case.matches, case.labels - 1) if hasattr(case, "labels") else case.matches


@pytest.mark.parametrize(
    ("framework", "prefix", "preset", "rule", "kind"),
    [
        (*row, kind)
        for row in MAX_IOU
        for kind in ("mixed", "outside", "edge")
        if kind != "edge" or row[0] not in NO_EDGE_CASE
    ],
)
def test_max_iou_rules(golden, framework, prefix, preset, rule, kind):
    case, rule = golden(framework, f"{prefix}_{kind}"), rule or ab.preset(preset).rule
    # IoU is the same in yxyx, so those are matched as they are stored.
    anchors = ab.convert(case.anchors, "cxcywh", "xyxy") if framework in ("retinaface", "ultralight") else case.anchors
    height, width = case.meta.get("image_hw", (256, 320))
    expected, touches = box_index_of(case), dense_iou(case.truth, anchors).max(axis=1) > 0
    if not touches.all() and rule.rescue:  # Here the framework gives anchors to an object that touches none.
        expected = dense_max_iou(anchors, case.truth[touches], rule)
        expected = np.where(expected >= 0, np.flatnonzero(touches)[expected.clip(0)], expected)
    assert touches.all() == (kind != "outside")
    assert_equal(ab.assign(anchors, case.truth, rule, image_sizes=(width, height)).box_index, expected)
    if preset and kind != "edge":
        assert_equal(
            ab.assign(ab.preset(preset).grid(width=width, height=height), case.truth, rule).box_index, expected
        )


@pytest.mark.parametrize("name", ["match_mixed", "match_border", "match_outside"])
def test_the_2015_rpn_with_its_border(golden, name):
    case, grid = golden("py_faster_rcnn", name), ab.preset("faster-rcnn").grid(width=800, height=600)
    border, truth = case.meta["allowed_border"], ab.convert(case.truth.astype(np.float64), "xyxy-inclusive", "xyxy")
    outside = (grid.xyxy[:, :2] < -border).any(axis=1) | (grid.xyxy[:, 2:] > (800 + border, 600 + border)).any(axis=1)
    rule = grid.spec.rule.replace(border=border)
    result = ab.assign(grid, truth, rule)
    if (dense_iou(truth, grid.xyxy[~outside]).max(axis=1) == 0).any():
        assert name == "match_outside"
        assert_equal(result.box_index, dense_max_iou(grid.xyxy64, truth, rule, outside))
    else:
        assert_equal(result.box_index, box_index_of(case))
        assert_close(ab.encode(grid, truth, result), case.positive_targets)


def test_efficientdet_targets_on_the_grid(golden):
    case, grid = golden("efficientdet", "match_mixed"), ab.preset("efficientdet").grid(width=320, height=256)
    targets = ab.encode(grid, ab.convert(case.truth, "yxyx", "xyxy"), ab.Assignment(case.matches))
    assert_close(targets, case.positive_targets)


@pytest.mark.parametrize(("name", "relative_to"), [("crowd", "anchor"), ("crowd_wrt_region", "region")])
def test_mmdet_crowds(golden, name, relative_to):
    case, grid = golden("mmdet", f"match_retinanet_{name}"), ab.preset("mmdet-retinanet").grid(width=320, height=256)
    rule = grid.spec.rule.replace(ignore_relative_to=relative_to)
    assert_equal(ab.assign(grid, case.truth, rule, ignore=case.ignore).box_index, box_index_of(case))


@pytest.mark.parametrize("name", ["generic", "crowd", "mixed", "outside"])
def test_atss(golden, name):
    case, grid = golden("mmdet", f"match_atss_{name}"), ab.preset("mmdet-atss").grid(width=320, height=256)
    assert_equal(ab.assign(grid, case.truth, ignore=getattr(case, "ignore", None)).box_index, box_index_of(case))


def pairs_of(grid, rows):
    """(anchor, box) from rows of level, shape, y, x, box."""
    pairs = []
    for level, shape, y, x, box in rows.tolist():
        cells, shapes = grid.levels[level], len(grid.levels[level].shapes)
        cell = y * cells.columns + x
        within = (
            shape * cells.rows * cells.columns + cell if grid.spec.layout.is_anchor_major else cell * shapes + shape
        )
        pairs.append((grid.level_starts[level] + within, box))
    return pairs


@pytest.mark.parametrize(
    ("framework", "name", "preset"),
    [
        *(("darknet", f"match_v{v}", f"yolov{v}") for v in (2, 3, 4)),
        ("yolov5", "match", "yolov5"),
        ("yolov7", "match", "yolov7"),
    ],
)
def test_yolo_rules_give_the_same_pairs_with_their_repeats(golden, framework, name, preset):
    case, grid = golden(framework, name), ab.preset(preset).grid(width=320, height=256)
    result = ab.assign(grid, case.truth)
    ours, theirs = (
        list(zip(result.pairs.anchor.tolist(), result.pairs.box.tolist(), strict=True)),
        pairs_of(grid, case.rows),
    )
    assert sorted(ours) == sorted(theirs)
    assert {anchor: result.box_index[anchor] for anchor, _ in theirs} == dict(sorted(theirs, reverse=True))
    assert (result.box_index >= 0).sum() == len(dict(theirs))
    if hasattr(case, "tbox"):
        offsets = ab.encode(grid, case.truth, result, activated=True)[[ours.index(pair) for pair in theirs]]
        assert_close(2 * offsets[:, :2] - 0.5, case.tbox[:, :2])
