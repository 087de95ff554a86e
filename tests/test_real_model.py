"""MediaPipe's face detector, end to end. The model comes out of a wheel that is unzipped, never installed."""

import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

import anchorbox as ab
from tests.oracles import assert_close

MODEL = "mediapipe/modules/face_detection/face_detection_short_range.tflite"


@pytest.fixture
def model(request):
    folder = request.config.cache.mkdir("mediapipe")
    if not (folder / MODEL).exists():
        options = "--quiet --no-deps --only-binary=:all: --python-version 3.12 mediapipe==0.10.21"
        subprocess.run([sys.executable, "-m", "pip", "download", "--dest", folder, *options.split()], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extract(MODEL, folder)
    return folder / MODEL


def test_the_example_finds_the_astronauts_face(model, tmp_path, monkeypatch, capsys):
    Image.fromarray(data.astronaut()).save(tmp_path / "astronaut.png")
    monkeypatch.setattr(sys, "argv", ["detect_faces.py", str(model), str(tmp_path / "astronaut.png")])
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "detect_faces.py"))
    assert "from anchor 141" in capsys.readouterr().out

    [raw] = ab.postprocess(example["grid"], example["logits"], example["offsets"], nms="greedy")
    best = raw.unletterbox(example["fit"])[0]
    assert best.anchor_index.tolist() == [141]
    assert_close(best.scores, [0.92], atol=0.015)
    assert_close(best.xyxy, [[179, 82, 274, 177]], atol=2)

    [(right_eye, left_eye, nose, mouth, *_)] = example["faces"].landmarks
    assert 179 < right_eye[0] < nose[0] < left_eye[0] < 274
    assert 82 < right_eye[1] < nose[1] < mouth[1] < 177
