import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import anchorbox as ab
from anchorbox.inference.evaluation import score
from tests.oracles import coco_file


def detections(xyxy, scores, labels):
    return ab.Detections(
        np.reshape(xyxy, (-1, 4)), np.array(scores, float), np.array(labels, int), np.zeros(len(scores), int)
    )


def test_the_figures_equal_pycocotools(shared, unpacked):
    truth_file = unpacked("labels/coco.tar.xz") / "val2014-100" / "instances_val2014_100.json"
    results = json.loads(next((shared / "data" / "detections" / "coco-val2014-fake").glob("*.json")).read_text())
    truth, data, found = COCO(truth_file), ab.load_dataset(truth_file), []
    ids = {image["file_name"]: key for key, image in truth.imgs.items()}
    for image in data.images:
        rows = [row for row in results if row["image_id"] == ids[image.name]]
        labels = [data.class_names.index(truth.cats[row["category_id"]]["name"]) for row in rows]
        found.append(
            detections(
                ab.convert([row["bbox"] for row in rows], "xywh", "xyxy"), [row["score"] for row in rows], labels
            )
        )
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = score(data, found, data.class_names)
    figures = [ours.ap, ours.ap50, ours.ap75, ours.ap_small, ours.ap_medium, ours.ap_large, ours.ar]
    assert figures == pytest.approx([*theirs.stats[:6], theirs.stats[8]], abs=5e-4)


def test_hundreds_of_objects_can_all_be_found_and_classes_match_by_name(tmp_path):
    boxes = np.array([[x, y, x + 20, y + 20] for x in range(0, 600, 30) for y in range(0, 450, 30)], float)
    data = coco_file(tmp_path / "a.json", boxes, names=("cell",), per_image=300)
    assert score(data, [detections(boxes, [0.9] * 300, [1] * 300)], ["other", "cell"]).ap == pytest.approx(1)
    assert score(data, [detections([], [], [])], ["cell"]).ap == 0


def test_a_region_of_no_class_excuses_detections_of_every_class(tmp_path):
    rows = ["Car 0 0 0 10 10 30 30", "Van 0 0 0 40 10 60 30", "DontCare 0 0 0 100 0 200 100"]
    (tmp_path / "a.txt").write_text("".join(f"{row}{' 0' * 7}\n" for row in rows))
    found = detections(
        [[110, 10, 130, 30]] * 2 + [[10, 10, 30, 30], [40, 10, 60, 30]], [0.9, 0.9, 0.5, 0.5], [0, 1] * 2
    )
    assert score(ab.load_dataset(tmp_path), [found], ["Car", "Van"]).ap == pytest.approx(1)
