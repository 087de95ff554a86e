import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torchvision.models import detection

import anchorbox as ab
from tests.oracles import assert_close, assert_equal, greedy_nms

RETINANET = ab.preset("torchvision-retinanet").grid(width=224, height=160)
YOLO = ab.preset("yolov5").grid(width=224, height=160)


def outputs(rng, grid, classes=7, mean=-4.0, images=2):
    shape = (images, len(grid))
    return rng.normal(mean, 1.5, (*shape, classes)).astype(np.float32), rng.normal(0, 0.4, (*shape, 4)).astype(
        np.float32
    )


def assert_same(ours, theirs):
    assert sum(map(len, theirs)) > 0
    for mine, other in zip(ours, theirs, strict=True):
        assert_equal(mine.anchor_index, other.anchor_index)
        assert_equal(mine.labels, other.labels)
        assert_close(mine.scores, other.scores, atol=1e-6)
        assert_close(mine.xyxy, other.xyxy, atol=1e-3)


def assert_like_torchvision(ours, theirs, first_label=0):
    for mine, other in zip(ours, theirs, strict=True):
        assert len(mine) > 20
        assert_equal(mine.labels + first_label, other["labels"])
        assert_close(mine.scores, other["scores"], atol=1e-6)
        assert_close(mine.xyxy, other["boxes"], atol=1e-3)


@pytest.mark.parametrize("mean", [-7.0, -4.0])
def test_it_equals_torchvisions_retinanet(mean, array, rng):
    logits, offsets = outputs(rng, RETINANET, mean=mean)
    backbone, sizes = torch.nn.Identity(), list(map(len, RETINANET.levels))
    backbone.out_channels = 4
    heads = {
        "cls_logits": torch.tensor(logits).split(sizes, 1),
        "bbox_regression": torch.tensor(offsets).split(sizes, 1),
    }
    anchors = [torch.tensor(RETINANET.xyxy).split(sizes)] * 2
    theirs = detection.RetinaNet(backbone, 7).postprocess_detections(heads, anchors, [(160, 224), (120, 200)])
    ours = ab.postprocess(RETINANET, array(logits), array(offsets), image_sizes=[(224, 160), (200, 120)])
    assert type(ours[0].xyxy) is type(array([]))
    assert_like_torchvision(ours, theirs)


def test_it_equals_torchvisions_ssd(rng):
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=7)
    grid = ab.preset("torchvision-ssdlite").grid(width=320, height=320)
    logits, offsets = map(torch.tensor, outputs(rng, grid))
    logits[..., 0] += 7
    heads = {"cls_logits": logits, "bbox_regression": offsets}
    theirs = model.postprocess_detections(heads, [torch.tensor(grid.xyxy)] * 2, [(320, 320)] * 2)
    assert_like_torchvision(ab.postprocess(grid, logits, offsets), theirs, first_label=1)


def test_it_equals_the_2015_proposal_layer(golden):
    case, grid = golden("py_faster_rcnn", "proposals"), ab.preset("faster-rcnn").grid(width=240, height=160)
    # That layer measures its continuous boxes as if they were inclusive, and so clips and filters by 1 less.
    options = {"image_sizes": (239, 159), "min_size": 16 * 1.5 - 1, "inclusive_nms": True, "top_k": None}
    [found] = ab.postprocess(grid, case.scores[None], case.deltas[None], activated=True, max_detections=50, **options)
    assert_close(found.xyxy, case.proposals, atol=1e-3)
    assert_equal(found.scores, case.proposal_scores)


def plainly(grid, logits, offsets, objectness, settings):
    """Activate and decode everything, then filter."""
    head, values = grid.spec.head, torch.tensor(logits).double()
    scores = (values.softmax(-1) if head.activation == "softmax" else values.sigmoid()).numpy()
    scores = scores[:, slice(*head.class_columns(scores.shape[1]))]
    scores = np.float32(scores * (1 if objectness is None else 1 / (1 + np.exp(-np.float64(objectness[:, None])))))
    allowed = settings.multi_label | (np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None])
    anchors, labels = np.nonzero((scores > settings.score_threshold) & allowed)
    order = np.argsort(-scores[anchors, labels], kind="stable")
    anchors, labels = anchors[order], labels[order]
    groups = {"level": grid.level_of(anchors), "image": 0 * labels, "class": labels}[settings.top_k_per]
    top = np.sort(np.concatenate([np.flatnonzero(groups == group)[: settings.top_k] for group in set(groups)]))
    found = ab.Detections(ab.decode(grid, offsets)[anchors], scores[anchors, labels], labels, anchors)[top]
    apart = (
        found.labels * (not settings.class_agnostic) * 10 + grid.level_of(found.anchor_index) * settings.nms_per_level
    )
    return found[greedy_nms(found.xyxy, found.scores, settings.iou_threshold, apart)[0][: settings.max_detections]]


@pytest.mark.parametrize("seed", range(24))
def test_every_head_and_setting_equals_the_plain_version(seed):
    rng = np.random.default_rng(seed)
    head = ab.Head(activation=["sigmoid", "softmax"][seed % 2], background=[None, "first", "last"][seed % 3])
    settings = ab.Postprocessing(
        score_threshold=rng.choice([0, 0.02, 0.3]),
        top_k=rng.choice([3, 80]),
        top_k_per=str(rng.choice(["level", "image", "class"])),
        clip=False,
        **{name: rng.random() < 0.5 for name in ("multi_label", "class_agnostic", "nms_per_level")},
    )
    grid = YOLO.spec.replace(head=head, postprocessing=settings).grid(width=96, height=64)
    logits, offsets = outputs(rng, grid, mean=-1, images=1)
    objectness = rng.normal(0, 2, (1, len(grid))).astype(np.float32) if seed >= 12 else None
    expected = plainly(grid, logits[0], offsets[0], None if objectness is None else objectness[0], settings)
    assert_same(ab.postprocess(grid, logits, offsets, objectness=objectness), [expected])


def as_maps(grid, flat, letters):
    """A (B, A, F) output as each level's map, with its axes in the order of `letters`."""
    maps = []
    for level, (start, stop) in zip(grid.levels, itertools.pairwise(grid.level_starts), strict=True):
        held = "KHWF" if grid.spec.layout.is_anchor_major else "HWKF"
        sizes = {"K": len(level.shapes), "H": level.rows, "W": level.columns, "F": flat.shape[2]}
        block = flat[:, start:stop].reshape(len(flat), *(sizes[letter] for letter in held))
        block = np.einsum(f"B{held}->B{''.join(letters)}", block)
        maps.append(
            np.ascontiguousarray(block).reshape(len(flat), *(np.prod([sizes[x] for x in axis]) for axis in letters))
        )
    return maps


ARRANGEMENTS = [("KF", "H", "W"), ("H", "W", "KF"), tuple("KHWF"), tuple("HWKF"), tuple("KFHW")]


@pytest.mark.parametrize("name", ["torchvision-retinanet", "yolov5", "yolov3", "yolov2", "tf-ssd-mobilenet"])
def test_every_arrangement_gives_the_same_detections(name, rng):
    grid = ab.preset(name).grid(width=352, height=224)
    logits, offsets = outputs(rng, grid, classes=13)
    expected = ab.postprocess(grid, logits, offsets)
    for letters in ARRANGEMENTS:
        assert_same(
            ab.postprocess(grid, as_maps(grid, logits, letters), as_maps(grid, offsets, letters)[::-1]), expected
        )
    assert_same(ab.postprocess(grid, logits.swapaxes(1, 2).copy(), offsets.swapaxes(1, 2).copy()), expected)
    assert_same(ab.postprocess(grid, np.split(logits, grid.level_starts[1:-1], axis=1), offsets[:, :, None]), expected)
    assert_same(ab.postprocess(grid, logits[0], offsets[0]), expected[:1])


def test_the_2015_class_map_lists_all_background_first(rng):
    grid = ab.preset("faster-rcnn").grid(width=240, height=160)
    logits, offsets = outputs(rng, grid, classes=2)
    [scores], [deltas] = as_maps(grid, logits, ("FK", "H", "W")), as_maps(grid, offsets, ("KF", "H", "W"))
    assert_same(ab.postprocess(grid, scores, deltas), ab.postprocess(grid, logits, offsets))


def test_a_map_that_could_be_either_way_round_is_not_guessed(rng):
    grid = ab.preset("yolov2").grid(width=960, height=960)  # 30 x 30 cells, and 5 x 6 channels.
    packed = rng.normal(-2, 1, (1, len(grid), 6)).astype(np.float32)
    [raw] = as_maps(grid, packed, ("H", "W", "KF"))
    with pytest.raises(ab.AnchorboxError, match='Pass channels="first" or "last"'):
        ab.postprocess(grid, raw)
    assert_same(ab.postprocess(grid, raw, channels="last"), ab.postprocess(grid, packed))


def test_packed_activated_and_decoded_yolo_outputs_agree(rng):
    raw = rng.normal(-1, 1.5, (2, len(YOLO), 12)).astype(np.float32)
    expected = ab.postprocess(YOLO, raw[..., 5:], raw[..., :4], objectness=raw[..., 4])
    activated = torch.tensor(raw).double().sigmoid().float().numpy()
    assert_same(ab.postprocess(YOLO, raw), expected)
    assert_same(ab.postprocess(YOLO, as_maps(YOLO, raw, ("KF", "H", "W"))), expected)
    assert_same(ab.postprocess(YOLO, activated, activated=True), expected)
    activated[..., :4] = ab.convert(ab.decode(YOLO, raw[..., :4]), "xyxy", "cxcywh")
    assert_same(ab.postprocess(YOLO, activated, activated=True, decoded=True), expected)
    with pytest.warns(ab.AnchorboxWarning, match="decoded=True"):
        ab.postprocess(YOLO, activated, activated=True)


def test_p23_values_that_contradict_the_declaration_warn(rng):
    logits, offsets = outputs(rng, RETINANET)
    with pytest.warns(ab.AnchorboxWarning, match="look like logits"):
        ab.postprocess(RETINANET, logits, offsets, activated=True)
    with pytest.warns(ab.AnchorboxWarning, match="pass activated=True"):
        ab.postprocess(RETINANET, 1 / (1 + np.exp(-logits)), offsets)


@pytest.mark.parametrize("name", ["torchvision-retinanet", "yolov5", "torchvision-ssdlite"])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 17), (np.uint8, 145), (np.float16, None)])
def test_narrow_types_equal_their_float32_values(name, dtype, zero, rng):
    grid = ab.preset(name).grid(width=224, height=160)
    steps = rng.normal(-20, 16, (1, len(grid), 12)).round().clip(-100, 100)
    raw = (steps / 16).astype(dtype) if zero is None else ab.Quantized((steps + zero).astype(dtype), 1 / 16, zero)
    assert_same(ab.postprocess(grid, raw), ab.postprocess(grid, (steps / 16).astype(np.float32)))


def test_quantised_levels_each_have_their_own_scale(rng):
    steps = as_maps(YOLO, rng.normal(-10, 20, (1, len(YOLO), 9)).round().astype(np.int8), ("H", "W", "KF"))
    scales = (1 / 8, 1 / 16, 1 / 32)
    quantised = [ab.Quantized(level, scale) for level, scale in zip(steps, scales, strict=True)]
    assert_same(
        ab.postprocess(YOLO, quantised),
        ab.postprocess(YOLO, [each.values * np.float32(each.scale) for each in quantised]),
    )


def test_landmarks_follow_their_boxes(rng):
    grid = ab.preset("retinaface").grid(width=128, height=96)
    (logits, offsets), marks = outputs(rng, grid, classes=2, images=1), rng.normal(0, 1, (1, len(grid), 10))
    [found] = ab.postprocess(grid, logits, offsets, landmarks=marks)
    assert_close(found.landmarks, ab.decode_landmarks(grid, marks)[0, found.anchor_index])


def test_p13_a_batch_of_crowded_images_equals_them_one_by_one(rng):
    grid = YOLO.spec.grid(width=640, height=640)
    raw = rng.normal(0, 1, (16, len(grid), 8)).astype(np.float32)
    together = ab.postprocess(grid, raw, score_threshold=0.001)
    assert list(map(len, together)) == [300] * 16
    assert_same(together, [ab.postprocess(grid, image[None], score_threshold=0.001)[0] for image in raw])


def test_p15_top_k_ties_go_to_the_lowest_anchor(array):
    logits, offsets = array(np.full((1, len(RETINANET), 2), 3)), array(np.zeros((1, len(RETINANET), 4)))
    [found] = ab.postprocess(RETINANET, logits, offsets, top_k=5, top_k_per="image", iou_threshold=1)
    assert (found.anchor_index.tolist(), found.labels.tolist()) == ([0, 0, 1, 1, 2], [0, 1, 0, 1, 0])


@pytest.mark.parametrize("name", ab.preset_names())
def test_nothing_above_the_threshold_gives_empty_detections(name):
    grid = ab.preset(name).grid(width=300, height=300)
    [found] = ab.postprocess(grid, np.zeros((1, len(grid), 3)), np.zeros((1, len(grid), 8)), score_threshold=0.9)
    assert (found.xyxy.shape, found.landmarks.shape, found.to_coco(1)) == ((0, 4), (0, 2, 2), [])


def test_p25_a_mismatch_names_both_counts_and_what_would_fit():
    grid = ab.preset("tf-ssd-mobilenet").grid(width=300, height=300)
    with pytest.raises(ab.AnchorboxError, match=r"2,034 anchors.* has 1,917.*tf-ssd-mobilenet at 320x320"):
        ab.postprocess(grid, np.zeros((1, 2034, 91)), np.zeros((1, 2034, 4)))
    with pytest.raises(ab.AnchorboxError, match=r"896 anchors.* has 1,917.*mediapipe-face.* at 128x128"):
        ab.postprocess(grid, np.zeros((1, 896, 1)), np.zeros((1, 896, 16)))
    with pytest.raises(ab.AnchorboxError, match=r"10,647 anchors.*yolov5.* at 416x416"):
        ab.postprocess(YOLO, [np.zeros((1, 255, side, side)) for side in (52, 26, 13)])


def test_bad_input_is_named(rng):
    logits, offsets = outputs(rng, RETINANET)
    broken = logits.copy()
    broken[1, 77, 3] = np.nan
    for arguments, options, message in [
        ((broken, offsets), {}, "score of anchor 77 in image 1 is NaN"),
        ((logits, offsets * np.nan), {}, "offset of anchor .* is NaN"),
        ((logits.astype(np.int8), offsets), {}, "pass Quantized"),
        ((logits, offsets[:1]), {}, "offsets is for 1 images"),
        ((logits, offsets), {"score_threshold": 25}, "score_threshold = 25 .* from 0 to 1"),
        ((logits, offsets), {"score_thresh": 0.2}, "Did you mean 'score_threshold'"),
    ]:
        with pytest.raises(ab.AnchorboxError, match=message):
            ab.postprocess(RETINANET, *arguments, **options)


def test_detections_convert_to_coco_and_supervision(array):
    found = ab.Detections(array([[10, 20, 40, 60]]), array([0.5]), array([1], np.int64), array([7], np.int64))
    assert found.to_coco(3, [11, 22]) == [{"image_id": 3, "category_id": 22, "bbox": [10, 20, 30, 40], "score": 0.5}]
    theirs = found.to_supervision(["cat", "dog"])
    assert (theirs.area.tolist(), theirs.confidence.tolist(), theirs["class_name"].tolist()) == ([1200], [0.5], ["dog"])


def test_decoding_and_auditing_never_import_torch(tmp_path):
    script = f"""
import sys, pathlib, anchorbox as ab
assert not {{"numba", "numpy", "torch"}} & set(sys.modules)
import numpy as np
from tests.oracles import coco_file, random_boxes
grid = ab.preset("yolov5").grid(width=64, height=64)
assert len(ab.postprocess(grid, np.full((1, len(grid), 6), 2, np.float32))[0])
assert ab.fit(coco_file(pathlib.Path({str(tmp_path / "a.json")!r}), random_boxes(np.random.default_rng(0), 99))).verdict
assert ab.Detector and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
