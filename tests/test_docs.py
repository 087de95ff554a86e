import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import anchorbox as ab
from anchorbox.data.synthetic import draw_shapes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = ["--backbone", "test_resnet", "--no-pretrained", "--size", "64", "--epochs", "1"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("anchorbox ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    assert names.keys() & {"grid", "spec", "model"}


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_run(page, cli, trained, tmp_path, monkeypatch):
    """As written, but for a tiny network in place of the default one."""
    monkeypatch.chdir(tmp_path)
    for name in ("my-labels", "DATA"):
        draw_shapes(tmp_path / name, {"train": 8, "val": 2, "test": 2})
    shutil.copy(shutil.copytree("DATA/test", "photos") + "/test-000.jpg", "photo.jpg")
    if not any(command[0] == "train" for command in commands(page)):
        shutil.copytree(trained("retinanet"), "run")
    for command in commands(page):
        result = cli(*command, *TINY * (command[0] == "train"))
        assert result.status == 0, (command, result.err)


def test_the_pictures_can_be_drawn_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "life_of_an_anchor.py"), run_name="__main__")
    for name in re.findall(r"pictures/(\w+\.png)", (ROOT / "docs" / "anchors.md").read_text()):
        assert Image.open(tmp_path / name).size == Image.open(ROOT / "docs" / "pictures" / name).size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if section else [""]
        assert section in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_preset_table_is_whole_and_right():
    rows = re.findall(r"\| `([\w-]+)` \| (\d+)x(\d+) \| ([\d,]+) \|", (ROOT / "docs" / "presets.md").read_text())
    assert sorted(name for name, *_ in rows) == sorted(ab.preset_names())
    for name, width, height, count in rows:
        assert f"{len(ab.preset(name).grid(width=int(width), height=int(height))):,}" == count
