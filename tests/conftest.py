import functools
import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import anchorbox as ab
from anchorbox.arrays import to_numpy
from anchorbox.kernels import dispatch
from benchmarks import shared_data

DEVICES = ["numpy", "cpu", *["cuda"] * torch.cuda.is_available()]

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "0")):  # Threads that share a core mostly wait.
    torch.set_num_threads(max(os.cpu_count() // workers, 1))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())


@pytest.fixture
def gpu(monkeypatch):
    """Makes tensors that the Triton kernels serve: on a GPU, or else on the CPU under Triton's interpreter."""
    pytest.importorskip("triton")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(dispatch, "TRITON_DEVICES", {device})
    yield lambda values, **options: torch.tensor(to_numpy(values), device=device, **options)
    dispatch.check_gpu()


@pytest.fixture(params=DEVICES)
def array(request):
    """Makes float32 arrays of each kind: NumPy, a CPU tensor, and a CUDA tensor where there is a GPU."""

    def make(values, dtype=np.float32):
        values = np.array(to_numpy(values), dtype)
        return values if request.param == "numpy" else torch.from_numpy(values).to(request.param)

    return make


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    if (root := shared_data.root()) is None:
        pytest.skip(f"{shared_data.VARIABLE} is not set")
    return root


@pytest.fixture(scope="session")
def unpacked(shared, tmp_path_factory):
    return functools.partial(shared_data.unpacked, into=tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def golden(shared):
    """golden("torchvision", "nms") has that case's arrays as attributes, and its parameters as `meta`."""

    @functools.cache
    def case(framework, name):
        with np.load(shared / "golden" / f"{framework}.npz") as file:
            arrays = {key.partition(".")[2]: file[key] for key in file.files if key.startswith(f"{name}.")}
            meta = json.loads(str(file["meta"]))["cases"][name]
        if "anchors_from" in meta:
            arrays["anchors"] = case(framework, meta["anchors_from"]).anchors
        return SimpleNamespace(meta=meta, **arrays)

    return case


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from anchorbox.data.synthetic import draw_shapes

    draw_shapes(folder := tmp_path_factory.mktemp("shapes"), {"train": 160, "val": 8, "test": 16})
    return folder


@pytest.fixture
def few(tmp_path):
    from anchorbox.data.synthetic import draw_shapes

    draw_shapes(tmp_path / "few", {"train": 6, "val": 2, "test": 2})
    return tmp_path / "few"


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """trained("yolo") is the folder of a tiny detector of that family, which knows the shapes."""

    from filelock import FileLock

    home = tmp_path_factory.getbasetemp().parent if workers else tmp_path_factory.getbasetemp()

    def folder(family):
        tiny = {"backbone": "test_resnet", "pretrained": False, "size": 128, "epochs": 10, "learning_rate": 5e-3}
        with FileLock(home / f"{family}.lock"):  # The test processes share one run.
            if not (home / family).exists():
                ab.train(shapes, home / family, model=family, **tiny)
        return home / family

    return folder


@pytest.fixture
def cli(capsys):
    from anchorbox.cli.main import run  # Not above: the kernels' tests also run on Python 3.12.

    def call(*arguments):
        status = run([str(each) for each in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call
