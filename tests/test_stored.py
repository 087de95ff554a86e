"""Checkpoints and exported models of every released format, with made-up weights."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import anchorbox as ab
from tests.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Every score looked at")  # Made-up logits can look like that.

STORED = Path(__file__).parent / "stored"
PHOTO = Image.radial_gradient("L").resize((150, 100))


def made_up_weights(shapes):
    rng = np.random.default_rng(0)
    weights = {"backbone.std": np.full((1, 3, 1, 1), 60, np.float32)}
    for name, shape in shapes.items():
        values = rng.uniform(0.5, 1, shape) if len(shape) < 2 else rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights.setdefault(name, values.astype(np.float32))
    return weights


@pytest.mark.parametrize("name", ["v1", "v2-retinanet", "v2-yolo", "v2-faster-rcnn"])
def test_a_stored_checkpoint_still_gives_the_same_boxes(name, tmp_path):
    stored = json.loads((STORED / f"checkpoint-{name}.json").read_text())
    safetensors.numpy.save_file(made_up_weights(stored["shapes"]), tmp_path / "a.safetensors", stored["metadata"])
    found = ab.Detector.load(tmp_path / "a.safetensors", device="cpu")(PHOTO, 0.01)[:3]
    assert_close(found.xyxy, stored["xyxy"], atol=0.01)
    assert_close(found.scores, stored["scores"])


@pytest.mark.parametrize(
    ("family", "xyxy", "score"),
    [("yolo", [0.104, 0, 67.244, 67.887], 0.487585), ("faster-rcnn", [119.366, 0, 150, 60.016], 0.64992)],
)
def test_so_does_a_stored_export(family, xyxy, score, tmp_path):
    (tmp_path / "a.onnx").write_bytes(lzma.decompress((STORED / f"export-v2-{family}.onnx.xz").read_bytes()))
    found = ab.Detector.load(tmp_path / "a.onnx", device="cpu")(PHOTO, 0.01)
    assert_close(found.xyxy[0], xyxy, atol=0.01)
    assert found.scores[0] == pytest.approx(score, abs=1e-5)
