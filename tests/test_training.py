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
from anchorbox.models.backbone import Backbone
from anchorbox.models.checkpoint import Blueprint
from anchorbox.training.augment import augment
from tests.oracles import assert_close

TINY = {"backbone": "test_resnet", "pretrained": False, "size": 128}
QUICK = ("--backbone", "test_resnet", "--no-pretrained", "--size", "64", "--epochs", "1")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    draw_shapes(folder := tmp_path_factory.mktemp("shapes"), {"train": 160, "val": 8, "test": 16})
    return folder


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    return ab.train(shapes, tmp_path_factory.mktemp("run"), epochs=12, learning_rate=5e-3, **TINY).folder


@pytest.fixture
def few(tmp_path):
    draw_shapes(tmp_path / "few", {"train": 6, "val": 2, "test": 2})
    return tmp_path / "few"


def test_it_learns(run, shapes, cli):
    figures = json.loads(cli("eval", run, shapes, "--split", "test", "--json").out)
    assert (figures["images"], list(figures["per_class"])) == (16, ["circle", "square", "triangle"])
    assert figures["ap50"] > 0.6
    assert "on the val split" in cli("eval", run, shapes).out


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
    network = Blueprint(model="retinanet", spec=ab.preset(name), class_names=["a", "b"], backbone="test_resnet").build()
    logits, offsets, grid = network(torch.zeros(2, 3, 96, 160))
    assert grid.levels == ab.preset(name).grid(width=160, height=96).levels
    assert (logits.shape, offsets.shape) == ((2, len(grid), 2), (2, len(grid), 4))


def test_p9_unequal_anchors_a_cell_are_refused_when_the_model_is_built():
    spec = ab.AnchorSpec(
        layout=layouts.ShapeLayout(strides=[8, 16, 32], shapes=[[(9, 9)] * count for count in (3, 3, 5)])
    )
    with pytest.raises(ab.AnchorboxError, match=r"3, 3, 5 anchors a cell.* same number"):
        Blueprint(model="retinanet", spec=spec, class_names=["a"], backbone="test_resnet").build()


def test_the_pretrained_backbone_trains_only_past_stride_4(shared):
    backbone = Backbone("resnet18.a1_in1k", finest_stride=8, pretrained=True).train()
    assert {name.split(".")[1] for name, weight in backbone.named_parameters() if weight.requires_grad} == {
        "layer2",
        "layer3",
        "layer4",
    }
    assert (backbone.body.bn1.training, backbone.body.layer2.training) == (False, True)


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


def test_only_our_own_checkpoints_are_opened(run, cli, shapes, tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "pickled.pt")
    safetensors.numpy.save_file({"weight": np.zeros(1)}, tmp_path / "foreign.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((run / "best.safetensors").read_bytes()[:-99])
    for name in ("pickled.pt", "foreign.safetensors", "cut.safetensors", "absent", ""):
        result = cli("detect", tmp_path / name, shapes / "test")
        assert result.status == 1
        assert result.err.startswith(f"Error: {tmp_path / name}")


def made_up_weights(shapes):
    rng = np.random.default_rng(0)
    weights = {"backbone.std": np.full((1, 3, 1, 1), 60, np.float32)}
    for name, shape in shapes.items():
        values = rng.uniform(0.5, 1, shape) if len(shape) < 2 else rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights.setdefault(name, values.astype(np.float32))
    return weights


def test_a_version_1_checkpoint_still_gives_the_same_boxes(tmp_path):
    stored = json.loads((Path(__file__).parent / "stored" / "checkpoint-v1.json").read_text())
    safetensors.numpy.save_file(made_up_weights(stored["shapes"]), tmp_path / "v1.safetensors", stored["metadata"])
    found = ab.Detector.load(tmp_path / "v1.safetensors", device="cpu")(Image.radial_gradient("L").resize((150, 100)))[
        :3
    ]
    assert_close(found.xyxy, stored["xyxy"], atol=0.01)
    assert_close(found.scores, stored["scores"])


def test_the_demo_runs_and_never_reuses_a_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "anchorbox.training.demo.draw_shapes", lambda folder: draw_shapes(folder, {"train": 4, "test": 2})
    )
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    assert "on the test split" in cli("demo", "--epochs", "1").out
    assert len(list((tmp_path / "runs" / "demo-2" / "detections").iterdir())) == 2
    assert (tmp_path / "runs" / "demo-2" / "anchors.png").exists()
