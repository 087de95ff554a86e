"""Checkpoints of every released format. Only their metadata and shapes are stored; the weights are made up."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import anchorbox as ab
from tests.oracles import assert_close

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
