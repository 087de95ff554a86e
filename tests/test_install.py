"""The package as users get it: from a wheel or a git URL, in a clean environment outside the checkout."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools" / "bin")

DECODE = """
import importlib.util, numpy as np, anchorbox as ab
raw = np.full((1, 25200, 85), -9, np.float32)
raw[0, 100] = 2
assert len(ab.postprocess(ab.preset("yolov5").grid(width=640, height=640), raw, multi_label=False)[0]) == 1
assert not importlib.util.find_spec("torch")
"""

pytestmark = pytest.mark.skipif(UV is None, reason="uv is not installed")


def succeed(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The working tree as a git URL and as a wheel."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        succeed("git", *step, cwd=folder)
    succeed(UV, "build", "--wheel", cwd=folder)
    [wheel] = (folder / "dist").glob("*.whl")
    assert "anchorbox/py.typed" in zipfile.ZipFile(wheel).namelist()
    return {"git": f"git+{folder.as_uri()}", "wheel": wheel.as_uri()}


def installed(requirement, python, folder):
    succeed(UV, "venv", "--python", python, folder / "venv", cwd=folder)
    succeed(UV, "pip", "install", "--python", folder / "venv", requirement, cwd=folder)
    return folder / "venv" / "bin"


@pytest.mark.parametrize(("python", "source"), [("3.15", "wheel"), ("3.14", "git")])
def test_the_core_audits_fits_and_decodes_with_nowhere_to_cache(python, source, sources, few, tmp_path):
    programs = installed(f"anchorbox @ {sources[source]}", python, tmp_path)
    # Permissions do not stop root, who runs CI. A file where a folder should be stops everyone.
    (blocked := tmp_path / "home").touch()
    for package in programs.parent.glob("lib/*/site-packages/anchorbox/**/__init__.py"):
        package.with_name("__pycache__").touch()
    place = {"cwd": tmp_path, "env": {"HOME": str(blocked), "PATH": os.defpath}}

    assert '"uncovered"' in succeed(programs / "anchorbox", "audit", few, "--json", "--report", "a.html", **place)
    succeed(programs / "anchorbox", "fit", few, "--anchors", "yolov5", "--out", "anchors.json", **place)
    succeed(programs / "python", "-c", DECODE, **place)
    assert {"a.html", "anchors.json"} <= {path.name for path in tmp_path.iterdir()}
    refused = subprocess.run(
        [programs / "anchorbox", "train", few, "--out", "run"], capture_output=True, text=True, **place
    )
    assert f"pip install 'anchorbox[train] @ {sources[source]}" in refused.stderr


def test_the_train_extra_trains_on_the_newest_python(sources, few, tmp_path):
    programs = installed(f"anchorbox[train] @ {sources['wheel']}", "3.15", tmp_path)
    options = ("--backbone", "test_resnet", "--no-pretrained", "--size", "64", "--epochs", "1")
    assert "Trained in" in succeed(programs / "anchorbox", "train", few, "--out", tmp_path / "run", *options)
    shutil.rmtree(programs.parent)  # Several gigabytes.
