"""A run that is killed, or spread over processes, ends where a plain one does."""

import json
import os
import signal
import subprocess
import sys

import pytest
import safetensors.numpy

from anchorbox.data.synthetic import draw_shapes
from tests.oracles import assert_close, assert_equal

OPTIONS = ("--backbone", "test_resnet", "--no-pretrained", "--size", "64", "--device", "cpu")

# Kills its own process just before its n-th file is put in place, when the draft is already on the disk.
KILLED_AT = """
import itertools, os, signal, sys
from anchorbox.cli.main import run
count = itertools.count(1)
def hook(event, details):
    if event == "os.rename" and str(details[0]).endswith(".part") and next(count) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
run(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    draw_shapes(folder := tmp_path_factory.mktemp("data"), {"train": 10, "val": 5})
    return folder


def stored(run, name):
    return safetensors.numpy.load_file(run / f"{name}.safetensors")


def test_after_each_kill_the_run_goes_on_to_the_same_result(data, cli, tmp_path):
    plain, broken = tmp_path / "plain", tmp_path / "broken"
    options = (*OPTIONS, "--epochs", "3", "--model", "faster-rcnn")
    assert cli("train", data, "--out", plain, *options).status == 0
    # Before any checkpoint; between the last and the best; and in a later epoch's.
    for moment in ("2", "5", "7"):
        command = [sys.executable, "-c", KILLED_AT, moment, "train", data, "--out", broken, "--resume", *options]
        assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert "from step" in cli("train", data, "--out", broken, "--resume").err
    assert sorted(path.name for path in broken.iterdir()) == sorted(path.name for path in plain.iterdir())
    assert (broken / "metrics.json").read_text() == (plain / "metrics.json").read_text()
    for name in ("best", "last"):
        for key, values in stored(plain, name).items():
            assert_equal(stored(broken, name)[key], values)


def test_a_run_goes_on_only_as_it_began(data, few, cli, tmp_path):
    cli("train", data, "--out", tmp_path / "run", *OPTIONS, "--epochs", "1")
    assert "was started with epochs 1" in cli("train", data, "--out", tmp_path / "run", "--resume", "--epochs", "2").err
    assert "are not those" in cli("train", few, "--out", tmp_path / "run", "--resume").err


@pytest.mark.parametrize("family", ["retinanet", "yolo", "faster-rcnn"])
def test_two_ranks_take_the_steps_of_one(family, data, cli, tmp_path, monkeypatch):
    """In float32: bfloat16 rounds differently as the batch is split."""
    script = tmp_path / "float32.py"
    script.write_text("import torch\nfrom anchorbox.cli.main import main\ntorch.cpu.get_capabilities = dict\nmain()\n")
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)
    options = (*OPTIONS, "--epochs", "1", "--model", family)
    assert cli("train", data, "--out", tmp_path / "one", *options).status == 0
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", "2", script, "train", data, "--out", tmp_path / "two", *options]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert (result.returncode, result.stderr.count("in 2 processes")) == (0, 1), result.stderr

    [one], [two] = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("one", "two"))
    assert two == pytest.approx(one, rel=2e-3, abs=1e-4)
    assert_close(*(stored(tmp_path / run, "last")["predict.weight"] for run in ("one", "two")), atol=5e-4)
    with safetensors.safe_open(tmp_path / "two" / "last.safetensors", "np") as file:
        assert json.loads(file.metadata()["training"])["best"]["images"] == 5
