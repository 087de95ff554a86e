import numpy as np
import pytest
import torch
from torchvision import ops

import anchorbox as ab
from tests.oracles import assert_close, assert_equal, dense_iou, greedy_nms, random_boxes


def clustered(rng, count, **options):
    boxes = random_boxes(rng, count // 10 + 1, **options).repeat(10, axis=0)[:count]
    boxes += (rng.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)).astype(np.float32)
    return boxes, rng.random(count, np.float32)


@pytest.mark.parametrize("threshold", [0, 0.05, 0.3, 0.5, 0.7, 0.99, 1])
@pytest.mark.parametrize("count", [1, 17, 2000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_keeps_the_boxes_that_torchvision_keeps(threshold, count, dtype, rng):
    boxes, scores = (each.astype(dtype) for each in clustered(rng, count, width=900, height=500))
    assert_equal(ab.nms(boxes, scores, threshold), ops.nms(torch.tensor(boxes), torch.tensor(scores), threshold))


@pytest.mark.parametrize("seed", range(20))
def test_it_equals_plain_greedy_nms_with_ties_and_classes(seed):
    rng = np.random.default_rng(seed)
    count, threshold = rng.integers(1, 600), rng.choice([0.1, 0.25, 1 / 3, 0.5, 0.6])
    boxes = random_boxes(rng, count, 100, 100, rng.choice([4, 30]), whole=True) - rng.choice([0, 1000])
    scores, labels = (
        rng.integers(-3, 4, count) / 4,
        rng.integers(-2, rng.choice([1, 5, 500]), count) * rng.choice([1, 10**12]),
    )
    assert (
        ab.nms(boxes.astype(np.float32), scores, threshold, labels).tolist()
        == greedy_nms(boxes.astype(np.float32), scores, threshold, labels)[0]
    )


def test_it_equals_the_torchvision_golden(golden, array):
    case = golden("torchvision", "nms")
    assert_equal(ab.nms(array(case.boxes), array(case.scores)), case.keep)
    assert_equal(
        ab.nms(array(case.boxes), array(case.scores), labels=array(case.classes, np.int64)), case.keep_per_class
    )


def test_float64_scores_that_differ_in_the_last_bit_are_told_apart():
    assert ab.nms([[0, 0, 1, 1]] * 3, np.array([0.5, np.nextafter(0.5, 1), 0.5])).tolist() == [1]


def test_p14_many_scattered_boxes(rng):
    corner = rng.uniform(0, 20_000, (200_000, 2))
    boxes, scores = (
        np.hstack([corner, corner + rng.uniform(25, 35, corner.shape)]).astype(np.float32),
        rng.random(200_000),
    )
    kept = ab.nms(boxes, scores, 0.3)
    # Greedy NMS is local here, so it can be run on a strip and trusted away from the strip's edge.
    strip = np.flatnonzero(corner[:, 0] < 500)
    expected = strip[greedy_nms(boxes[strip], scores[strip], 0.3)[0]]
    assert len(expected) < len(strip)
    assert_equal(kept[corner[kept, 0] < 350], expected[corner[expected, 0] < 350])


def test_p15_the_lowest_index_wins_a_tie(array):
    assert ab.nms(array([[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11]]), array([0.75] * 3)).tolist() == [0]


def test_p16_classes_stay_apart_at_negative_coordinates(array):
    assert ab.nms(array([[-100, -100, 10, 10]] * 2), array([0.9, 0.8]), labels=[0, 1]).tolist() == [0, 1]


def test_no_boxes_and_a_limit(array, rng):
    assert ab.nms(array(np.zeros((0, 4))), array([])).tolist() == []
    boxes, scores = clustered(rng, 300)
    assert_equal(ab.nms(boxes, scores, max_detections=5), ab.nms(boxes, scores)[:5])


@pytest.mark.parametrize("power", [1, 0.6])
def test_diou_nms(power, rng):
    boxes, scores = clustered(rng, 500)

    def overlap(a, b):
        return dense_iou(a, b) - (dense_iou(a, b) - ab.diou(a, b)).clip(0) ** power

    kept = ab.suppress(boxes, scores, "diou", iou_threshold=0.6, diou_power=power).indices.tolist()
    assert kept == greedy_nms(boxes, scores, 0.6, overlap=overlap)[0]
    assert len(kept) > len(ab.nms(boxes, scores, 0.6))


def test_weighted_nms_averages_each_cluster_by_score(array, rng):
    boxes, scores = clustered(rng, 300)
    kept, clusters = greedy_nms(boxes, scores, 0.3)
    result = ab.suppress(array(boxes), array(scores), "weighted", iou_threshold=0.3)
    assert_equal(result.scores, scores[kept])
    assert_close(result.xyxy, [np.average(boxes[rows], axis=0, weights=scores[rows]) for rows in clusters])


@pytest.mark.parametrize("method", ["soft", "soft-linear"])
def test_soft_nms(method, rng):
    (boxes, scores), labels = clustered(rng, 200), rng.integers(0, 2, 200)
    overlaps, current, expected = dense_iou(boxes, boxes) * (labels[:, None] == labels), scores.astype(np.float64), {}
    while current.max() > 0.05:
        best = current.argmax()
        expected[best], current[best] = current[best], 0
        current *= (
            np.exp(-(overlaps[best] ** 2) / 0.5) if method == "soft" else 1 - overlaps[best] * (overlaps[best] > 0.5)
        )
    result = ab.suppress(boxes, scores, method, labels=labels, score_threshold=0.05)
    assert result.indices.tolist() == list(expected)
    assert_close(result.scores, list(expected.values()), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.nan],), r"scores\[0\] = nan"),
        (([0.5, 0.5],), r"shape \(1,\), one for each box, got \(2,\)"),
        (([0.5], 45), "iou_threshold = 45 .* from 0 to 1"),
        (([0.5], 0.5, [0.5]), r"labels\[0\] = 0.5 is not a class"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ab.AnchorboxError, match=message):
        ab.nms([[0, 0, 1, 1]], *arguments)
