import json
import subprocess
import sys

import pytest
from PIL import Image

import anchorbox as ab
from tests.oracles import assert_close

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "timm", "safetensors"]))
from anchorbox.cli.main import main
main()
"""


@pytest.mark.parametrize("family", ["retinanet", "yolo", "faster-rcnn"])
def test_an_export_scores_as_its_checkpoint_without_torch(family, trained, shapes, cli, tmp_path):
    run, model = trained(family), tmp_path / "model.onnx"
    assert cli("export", run, "--out", model).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in model.read_bytes()
    arguments = [shapes, "--split", "test", "--json"]
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, "eval", model, *arguments])
    assert json.loads(output)["ap"] == pytest.approx(json.loads(cli("eval", run, *arguments).out)["ap"], abs=0.002)

    exported, original = ab.Detector.load(model), ab.Detector.load(run)
    assert (exported.spec, exported.class_names) == (original.spec, original.class_names)
    upright = Image.open(shapes / "test" / "test-000.jpg").rotate(90, expand=True)
    photos = [upright, Image.new("RGB", (300, 20)), upright.rotate(180)]
    for ours, theirs in zip(exported.batch(photos), original.batch(photos), strict=True):
        assert_close(ours.xyxy, theirs.xyxy, atol=0.05)


def test_a_file_that_is_no_export_of_ours_is_named(shapes, cli, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x07\x12")
    assert "cut.onnx is not a whole ONNX model" in cli("detect", tmp_path / "cut.onnx", shapes / "test").err
