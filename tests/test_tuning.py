import json

import numpy as np
import pytest

import anchorbox as ab
from anchorbox.anchors import layouts
from anchorbox.tuning.auto import choose_anchors
from tests.oracles import coco_file, dense_iou, dense_max_iou, random_boxes

WITH_A_RULE = [name for name in ab.preset_names() if ab.preset(name).rule]


@pytest.fixture
def labelled(tmp_path):
    return lambda boxes, **options: coco_file(tmp_path / "labels.json", boxes, **options)


def scattered(rng, sides):
    corner = rng.uniform(0, 640 - np.asarray(sides))
    return np.hstack([corner, corner + sides])


def test_audit_equals_the_dense_table_after_resizing(labelled, rng):
    data = labelled(ab.clip(random_boxes(rng, 200, 500, 250), width=500, height=250), size=(500, 250), per_image=40)
    result, grid = (
        ab.audit(data, "torchvision-retinanet", 250),
        ab.preset("torchvision-retinanet").grid(width=256, height=128),
    )
    best, positives = dense_iou(data.xyxy / 2, grid.xyxy).max(axis=1), []
    for image in range(len(data)):
        index = dense_max_iou(grid.xyxy, boxes := data.xyxy[data.rows(image)] / 2, grid.spec.rule)
        positives += np.bincount(index[index >= 0], minlength=len(boxes)).tolist()
    assert (result.objects, result.uncovered) == (200, (best < 0.5).sum())
    assert result.mean_best_iou == pytest.approx(best.mean())
    assert result.outcome.positives.tolist() == positives
    assert result.total.taken == positives.count(0) > 0
    assert sum(use.positives for use in result.levels) == sum(positives)


@pytest.mark.parametrize("name", WITH_A_RULE)
def test_every_rule_can_be_audited_and_fitted(name, labelled, rng):
    sides = (12, 16) if "face" in name else ((90, 14), (160, 22))  # Face detectors have only square anchors.
    data = labelled(scattered(rng, rng.uniform(*sides, (150, 2))))
    stock, result = ab.audit(data, name, 320), ab.fit(data, name, 320)
    total = stock.total
    assert total.covered + total.rescued + total.taken + total.unmatched == total.objects == 150
    assert sum(total.causes.values()) == total.uncovered
    assert result.changed
    fitted = ab.audit(data, result.spec, 320)
    assert fitted.uncovered <= stock.uncovered
    assert fitted.mean_best_iou > stock.mean_best_iou
    assert type(result.spec.layout) is type(ab.preset(name).layout)
    assert len(fitted.outcome.grid) == len(stock.outcome.grid)


def test_mediapipe_is_refused_with_the_reason(labelled, rng):
    for function in (ab.audit, ab.fit):
        with pytest.raises(ab.AnchorboxError, match="no assignment rule"):
            function(labelled(scattered(rng, np.full((40, 2), 30))), "mediapipe-face")


def test_p6_a_perfect_shape_can_still_fall_between_cells(labelled):
    spec = ab.AnchorSpec(layout=layouts.ShapeLayout(strides=[8], shapes=[[(6, 6)]]))
    result = ab.audit(labelled([[5, 5, 11, 11]]), spec, 640)
    assert result.mean_best_iou == pytest.approx(0.059, abs=1e-3)
    assert result.total.causes == {"size": 0, "shape": 0, "stride": 1}


def test_p7_misses_are_reported_by_class_and_cause(labelled):
    boxes = [[100, 200, 220, 210], [300, 300, 304, 304], [20, 20, 84, 84]]
    result = ab.audit(
        labelled(boxes, size=(512, 512), labels=[0, 1, 2], names=("pole", "speck", "car")), "keras-retinanet", 512
    )
    assert result.by_class["pole"].mean_best_iou == pytest.approx(0.255, abs=1e-3)
    assert (result.by_class["pole"].causes["shape"], result.by_class["speck"].causes["size"]) == (1, 1)
    assert (result.total.unmatched, result.total.rescued, result.worst[0].class_name) == (2, 0, "speck")
    assert ab.audit(result.outcome.placed.data, "torchvision-retinanet", 512).total.rescued == 2
    assert (512, 512) in result.unused_shapes


def test_p8_an_object_whose_anchor_was_taken_is_counted(labelled):
    spec = ab.AnchorSpec(layout=layouts.ShapeLayout(strides=[32], shapes=[[(32, 32)]]))
    data = labelled([[0, 0, 32, 32], [2, 2, 22, 22]])
    for rule in (ab.MaxIoU(), ab.BestShape(), ab.ATSS(top_k=1)):
        assert ab.audit(data, spec.replace(rule=rule)).outcome.taken.tolist() == [False, True]


def test_a_covered_object_can_span_too_few_cells(labelled):
    spec = ab.AnchorSpec(layout=layouts.ShapeLayout(strides=[8], shapes=[[(8, 8), (16, 16)]]))
    result = ab.audit(labelled([[8, 8, 16, 16], [28, 28, 44, 44]]), spec)
    assert (result.uncovered, result.outcome.too_small.tolist()) == (0, [True, False])
    assert "stride 4" in result.advice


@pytest.mark.parametrize("name", ["yolov5", "detectron2-retinanet"])
@pytest.mark.parametrize("sizes", [[(12, 12), (20, 40), (64, 32)], [(20, 20)]])
def test_p1_a_few_distinct_sizes_are_matched_exactly(name, sizes, labelled, rng):
    data = labelled(scattered(rng, np.resize(sizes, (500, 2))))
    result = ab.fit(data, name)
    shapes = np.array([shape for level in result.spec.grid(width=640, height=640).levels for shape in level.shapes])
    assert dense_iou(np.pad(sizes, ((0, 0), (2, 0))), np.pad(shapes, ((0, 0), (2, 0)))).max(axis=1).min() > 0.999
    assert f"only {len(sizes)} distinct size" in " ".join(result.notes)
    assert result.spec == ab.fit(data, name).spec


def test_p2_anchors_that_are_as_good_are_kept(labelled, rng):
    result = ab.fit(labelled(scattered(rng, rng.uniform(60, 120, (300, 2)))))
    assert (result.changed, result.spec.layout) == (False, ab.preset("torchvision-retinanet").layout)
    assert result.verdict.startswith("Keep")


def test_p3_tiny_objects_get_a_finer_stride_with_its_measured_effect(labelled, rng):
    result = ab.fit(labelled(scattered(rng, rng.uniform(6, 24, (400, 2)))), "yolov5")
    now, finer, larger = result.remedies
    assert (finer.change, larger.change) == ("levels from stride 4", "input 1280x1280")
    assert max(finer.missed, larger.missed) < now.missed / 2
    assert any("32" in note and "little use" in note for note in result.notes)


def test_p4_a_huge_set_is_sampled_by_seed_and_says_so(labelled, rng):
    data = labelled(scattered(rng, np.exp(rng.uniform(2, 5, (50_000, 2)))), per_image=50)
    shares = []
    result = ab.fit(data, seed=3, on_progress=shares.append)
    assert "sample of about 4,000" in result.notes[0]
    assert "seed 3" in result.notes[0]
    assert shares[-1] == 1
    assert not {image.name for image in result.fitted_on.images} & {
        image.name for image in result.after.outcome.placed.data.images
    }
    assert result.spec == ab.fit(data, seed=3).spec != ab.fit(data, seed=4).spec


def test_ratios_have_no_limit_and_the_budget_can_change(labelled, rng):
    result = ab.fit(
        labelled(scattered(rng, rng.uniform((500, 9), (600, 12), (200, 2)))), "detectron2-retinanet", per_cell=2
    )
    assert len(result.spec.grid(width=640, height=640).levels[0].shapes) == 2
    assert min(result.spec.layout.aspect_ratios[0]) < 1 / 30
    assert result.curve[12].anchors == 12 * result.curve[1].anchors


@pytest.mark.parametrize("count", [0, 5])
def test_too_few_boxes_give_the_stock_anchors(count, labelled, cli, tmp_path, rng):
    data = labelled(scattered(rng, np.full((count, 2), 9)))
    result = cli("fit", data.source, "--out", tmp_path / "a.json", "--report", tmp_path / "a.html")
    assert "too few" in result.out
    assert ab.load_anchors(tmp_path / "a.json").layout == ab.preset("torchvision-retinanet").layout
    assert json.loads(cli("audit", data.source, "--json").out)["objects"] == count


@pytest.mark.parametrize(
    ("archive", "path", "stock", "limit"),
    [("coco", "merged.json", 0.239, 0.105), ("visdrone50", "", 0.840, 0.542), ("sroie", "", 0.926, 0.329)],
)
def test_fit_then_audit_on_real_sets(unpacked, cli, tmp_path, archive, path, stock, limit):
    source = unpacked(f"labels/{archive}.tar.xz") / path

    def uncovered(anchors):
        figures = json.loads(cli("audit", source, "--anchors", anchors, "--json").out)
        return figures["uncovered"] / figures["objects"]

    result = cli("fit", source, "--anchors", "detectron2-retinanet", "--out", tmp_path / "a.json", "--to", "detectron2")
    assert "ANCHOR_GENERATOR" in result.out
    assert uncovered("detectron2-retinanet") == pytest.approx(stock, abs=1e-3)
    assert uncovered(tmp_path / "a.json") < limit


def test_auto_counts_a_rare_class_as_much_as_a_common_one(labelled, rng):
    sides = np.vstack([rng.uniform(280, 400, (490, 2)), rng.uniform(18, 22, (10, 2))])
    together = choose_anchors(labelled(scattered(rng, sides)))
    apart = choose_anchors(labelled(scattered(rng, sides), labels=[0] * 490 + [1] * 10, names=("big", "rare")))
    assert together.spec.network_strides()[0] >= 8
    assert apart.spec.network_strides()[0] == 4
    assert "strides 4, 8" in apart.summary


def test_auto_drops_unused_levels_and_raises_the_size_only_if_free_to(labelled, rng):
    assert choose_anchors(labelled(scattered(rng, rng.uniform(280, 400, (99, 2))))).spec.network_strides() == [
        16,
        32,
        64,
    ]
    tiny = labelled(scattered(rng, rng.uniform(9, 11, (99, 2))))
    assert choose_anchors(tiny).spec.input_size == (544, 544)
    assert choose_anchors(tiny, (320, 320)).spec.input_size == (320, 320)
    assert "raise --size" in choose_anchors(tiny, (320, 320)).summary
    lines = labelled(scattered(rng, np.column_stack([np.exp(rng.uniform(3.5, 6.3, 99)), np.full(99, 30)])))
    assert len(choose_anchors(lines).spec.layout.aspect_ratios[0]) == 3


@pytest.mark.parametrize(("pixels", "side"), [(60, 320), (41, 384), (25, 448)])
def test_auto_gives_smallish_objects_more_pixels_while_that_is_cheap(pixels, side, labelled, rng):
    assert choose_anchors(labelled(scattered(rng, np.full((99, 2), pixels)))).spec.input_size == (side, side)


def test_auto_leaves_no_object_without_a_positive_when_all_suit_one_level(labelled, rng):
    data = labelled(scattered(rng, rng.uniform(64, 150, (200, 1)).repeat(2, axis=1)), per_image=1)
    assert ab.audit(data, choose_anchors(data, (160, 160)).spec, 160).uncovered == 0
