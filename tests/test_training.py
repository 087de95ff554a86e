"""Train, evaluate and detect, on drawn shapes with a tiny backbone, so that nothing is downloaded."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

import anchorbox as ab
from anchorbox.anchors import layouts
from anchorbox.data.synthetic import draw_shapes
from anchorbox.models.blueprint import Blueprint
from anchorbox.models.families import FAMILIES, build
from anchorbox.names import DEFAULT_BACKBONE
from anchorbox.training.augment import augment
from anchorbox.training.splits import load_splits
from tests.oracles import assert_close

QUICK = ("--backbone", "test_resnet", "--no-pretrained", "--size", "64", "--epochs", "1")


@pytest.fixture
def run(trained):
    return trained("retinanet")


def network_for(spec, backbone="test_resnet", model="retinanet", **options):
    return build(Blueprint(model=model, spec=spec, class_names=["a", "b"], backbone=backbone), **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns(family, trained, shapes, cli, tmp_path):
    run = trained(family)
    assert {path.name for path in run.iterdir()} == {
        *("best.safetensors", "last.safetensors", "anchors.json", "metrics.json", "curves.png", "precision-recall.png")
    }
    figures = json.loads(cli("eval", run, shapes, "--split", "test", "--json").out)
    assert (figures["images"], list(figures["per_class"])) == (16, ["circle", "square", "triangle"])
    assert figures["ap50"] > 0.6
    assert "on the val split" in cli("eval", run, shapes, "--plot", tmp_path / "curves.png").out
    assert Image.open(tmp_path / "curves.png").width > 300


def test_the_checkpoint_alone_carries_the_spec_and_classes(run, tmp_path):
    detector = ab.Detector.load(shutil.copy(run / "best.safetensors", tmp_path / "moved.safetensors"))
    assert detector.class_names == ["circle", "square", "triangle"]
    assert detector.spec == ab.load_anchors(run / "anchors.json")


def test_boxes_are_in_the_photos_own_pixels_as_it_is_shown(run, shapes, tmp_path):
    data, detector = ab.load_dataset(shapes, "test"), ab.Detector.load(run)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(data.image_path(0)).resize((960, 720)).rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif)
    for photo in (tmp_path / "turned.jpg", Image.open(tmp_path / "turned.jpg")):
        assert ab.iou(3 * data.xyxy[data.rows(0)], detector(photo, 0.1).xyxy).max(axis=1).min() > 0.5


def test_detect_prints_draws_and_survives_a_bad_photo(run, shapes, cli, tmp_path):
    photos = [shapes / "test" / "test-000.jpg", tmp_path / "broken.jpg", tmp_path / "test-000.jpg"]
    photos[1].write_text("not an image")
    shutil.copy(shapes / "test" / "test-001.jpg", photos[2])
    result = cli("detect", run, *photos, "--draw", tmp_path / "out", "--json")
    first, broken, last = json.loads(result.out)
    assert (result.status, "broken.jpg" in broken["error"]) == (1, True)
    assert_close([row["xyxy"] for row in first["detections"]], ab.Detector.load(run)(photos[0]).xyxy, atol=0.01)
    assert last["detections"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["test-000-2.jpg", "test-000.jpg"]
    drawn, photo = (np.asarray(Image.open(path), float) for path in (tmp_path / "out" / "test-000.jpg", photos[0]))
    assert (np.abs(drawn - photo).max(axis=2) > 60).mean() > 0.01

    before = photos[2].read_bytes()
    assert "would replace photos" in cli("detect", run, photos[2], "--draw", tmp_path).err
    assert photos[2].read_bytes() == before


def test_training_never_opens_the_test_split(few, cli, tmp_path):
    opened, listening = [], [True]
    sys.addaudithook(lambda event, details: opened.append(str(details[0])) if listening and event == "open" else None)
    status = cli("train", few, "--out", tmp_path / "run", *QUICK).status
    listening.clear()
    folders = {Path(path).parent.name for path in opened if path.startswith(str(few))}
    assert (status, folders) == (0, {"train", "val"})


def test_an_earlier_run_is_kept_and_the_seed_decides_the_result(few, cli, tmp_path):
    def weights(*options):
        result = cli("train", few, "--out", tmp_path / "run", *QUICK, *options)
        return result, safetensors.numpy.load_file(tmp_path / "run" / "best.safetensors")["predict.weight"].tolist()

    first = weights()[1]
    refused, kept = weights("--seed", "1")
    assert (refused.status, kept) == (1, first)
    assert "--overwrite" in refused.err
    assert weights("--overwrite")[1] == first != weights("--overwrite", "--seed", "1")[1]


def test_bad_rows_missing_images_and_background_images_do_not_stop_training(few, cli, tmp_path):
    labels = json.loads((few / "train" / "labels.json").read_text())
    labels["annotations"] = [row for row in labels["annotations"] if row["image_id"] == 0]
    labels["annotations"][0]["bbox"] = [5, 5, 0, 0]
    (few / "train" / "labels.json").write_text(json.dumps(labels))
    (few / "train" / "train-005.jpg").unlink()
    result = cli("train", few, "--out", tmp_path / "run", "--batch-size", "2", *QUICK)
    assert result.status == 0
    assert all(text in result.err for text in ("labels.json, row 1", "train-005.jpg was not found", "on 5 images"))


def test_p7_training_warns_of_objects_with_no_positive(few, cli, tmp_path):
    assert (
        "no positive anchor" in cli("train", few, "--out", tmp_path / "run", "--anchors", "keras-retinanet", *QUICK).err
    )


def test_divergence_stops_the_run_with_its_cause(few, cli, tmp_path):
    result = cli(
        "train", few, "--out", tmp_path / "run", *QUICK[:-1], "30", "--learning-rate", "1e9", "--batch-size", "2"
    )
    assert (result.status, "diverged" in result.err) == (1, True)


@pytest.mark.parametrize(
    "name", ["torchvision-retinanet", "faster-rcnn", "yolov5", "yolov3", "torchvision-faster-rcnn"]
)
def test_the_network_fits_other_frameworks_anchors(name):
    _, dense, grid = network_for(ab.preset(name))(torch.zeros(2, 3, 96, 160))
    assert grid.levels == ab.preset(name).grid(width=160, height=96).levels
    assert (dense["class_logits"].shape, dense["offsets"].shape) == ((2, len(grid), 2), (2, len(grid), 4))


@pytest.mark.parametrize(
    "backbone",
    ["test_convnext", "test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224", "mobilenetv3_small_050"],
)
def test_other_kinds_of_backbone_train_and_detect(backbone, few, tmp_path):
    run = ab.train(few, tmp_path / "run", backbone=backbone, pretrained=False, size=96, epochs=1)
    assert np.isfinite(list(run.history[0].values())).all()
    assert len(ab.Detector.load(run.folder)(Image.new("RGB", (50, 200)), score_threshold=0))


def test_p9_unequal_anchors_a_cell_are_refused_when_the_model_is_built():
    spec = ab.AnchorSpec(
        layout=layouts.ShapeLayout(strides=[8, 16, 32], shapes=[[(9, 9)] * count for count in (3, 3, 5)])
    )
    with pytest.raises(ab.AnchorboxError, match=r"3, 3, 5 anchors a cell.* same number"):
        network_for(spec)


def test_the_pretrained_backbone_trains_only_past_stride_4(shared):
    backbone = network_for(ab.preset("mmdet-atss"), "resnet18.a1_in1k", pretrained=True).backbone
    backbone.freeze_early_layers()
    backbone.train()
    assert {name.split(".")[1] for name, weight in backbone.named_parameters() if weight.requires_grad} == {
        "layer2",
        "layer3",
        "layer4",
    }
    assert (backbone.body.bn1.training, backbone.body.layer2.training) == (False, True)


def test_the_default_backbone_loads_quietly_and_keeps_every_stage(shared, caplog):
    blueprint = network_for(ab.preset("mmdet-atss")).blueprint.replace(backbone=DEFAULT_BACKBONE, deepest_stride=16)
    assert build(blueprint, pretrained=True).backbone.strides == [8, 16, 32]
    assert "Unexpected keys" not in caplog.text


def test_augmented_boxes_stay_on_their_objects(rng):
    image = Image.new("RGB", (200, 100))
    image.paste("white", (20, 30, 80, 60))
    for _ in range(30):
        sample = augment(
            image, np.array([[0.1, 0.3, 0.4, 0.6]]), np.array([0]), np.array([False]), (200, 100), (224, 128), rng
        )
        [box] = [*sample.boxes, *sample.ignore]
        ys, xs = np.nonzero(sample.pixels[..., 0] > 125)
        assert_close(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)


def test_a_set_with_no_validation_split_gives_up_a_seeded_share(shapes):
    def held(seed):
        training, validation = load_splits(shapes / "train", None, seed, False, print)
        assert (len(training), len(validation)) == (144, 16)
        assert not set(training.images) & set(validation.images)
        return validation.images

    assert held(0) == held(0) != held(1)


def test_kitti_regions_of_no_class_are_trained_and_scored_around(shared, cli, tmp_path):
    data = shared / "data" / "formats" / "kitti"
    assert cli("train", data, "--out", tmp_path, *QUICK).status == 0
    assert json.loads(cli("eval", tmp_path, data, "--json").out)["objects"] == 6


def test_images_inside_labelme_files_are_trained_on(shared, cli, tmp_path):
    assert (
        "on 2 images" in cli("train", shared / "data" / "formats" / "labelme-embedded", "--out", tmp_path, *QUICK).err
    )


def test_only_our_own_checkpoints_are_opened(run, cli, shapes, tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "pickled.pt")
    safetensors.numpy.save_file({"weight": np.zeros(1)}, tmp_path / "foreign.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((run / "best.safetensors").read_bytes()[:-99])
    for name in ("pickled.pt", "foreign.safetensors", "cut.safetensors", "absent", ""):
        result = cli("detect", tmp_path / name, shapes / "test")
        assert result.status == 1
        assert result.err.startswith(f"Error: {tmp_path / name}")


def test_the_demo_runs_and_never_reuses_a_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "anchorbox.training.demo.draw_shapes", lambda folder: draw_shapes(folder, {"train": 4, "test": 2})
    )
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    assert "on the test split" in cli("demo", "--epochs", "1").out
    assert len(list((tmp_path / "runs" / "demo-2" / "detections").iterdir())) == 2
    assert (tmp_path / "runs" / "demo-2" / "anchors.png").exists()
