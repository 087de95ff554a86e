"""Mistakes, full disks and files past the limits: one message, a failing status, and nothing lost."""

import os
import resource
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

import anchorbox as ab
from anchorbox.data.images import read_image
from anchorbox.report.drawing import draw_detections
from tests.label_files import write

LABELS = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,x,1,2,30,40\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
ENTITIES = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(10))


def capped(*arguments, file_bytes=resource.RLIM_INFINITY):
    """The command's messages, when it has 2 GB and 20 seconds of CPU. It must fail, with no traceback."""

    def limit():
        for kind, most in {
            resource.RLIMIT_AS: 2 << 30,
            resource.RLIMIT_CPU: 20,
            resource.RLIMIT_FSIZE: file_bytes,
        }.items():
            resource.setrlimit(kind, (most, most))

    command, quiet = [sys.executable, "-m", "anchorbox", *arguments], os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit, env=quiet, timeout=120)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"images": [], "info": ' + "[" * 1_000_000, "a.json is not COCO JSON"),
        ("data.yaml", "train: .\nnames: " + "[" * 100_000, "nested more than 100 levels"),
        ("data.yaml", f"train: .\n{ALIASES}names: *a40", "over 1,000,000 values"),
        ("data.yaml", "train: .\nnames: &a [*a]", "over 1,000,000 values"),
        ("a.xml", f'<!DOCTYPE x [<!ENTITY a0 "x">{ENTITIES}]><annotation>&a10;</annotation>', "not readable as XML"),
        ("a.xml", "<annotations><meta><job><size>9000000000</size></job></meta></annotations>", "limit is 2,000,000"),
    ],
    ids=["nested JSON", "nested YAML", "YAML aliases", "YAML cycle", "XML entities", "frames"],
)
def test_labels_past_a_limit_are_refused_quickly(name, text, message, tmp_path):
    assert message in capped("audit", write(tmp_path / name, text))


def test_so_are_huge_files_images_grids_and_configs(tmp_path):
    os.truncate(huge := write(tmp_path / "a.csv", LABELS), 5 << 30)
    assert "limit of 4 GB" in capped("audit", huge)
    assert "the limit is 100,000,000" in capped("anchors", "yolov5", "--size", "900000")
    assert "over 1,000,000 values" in capped("anchors", write(tmp_path / "a.yaml", f"{ALIASES}anchors: *a40"))

    png = bytearray(write(tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 40_000, 40_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    photo = write(tmp_path / "a.png", bytes(png))
    assert "limit of 1000000000 pixels" in capped("anchors", "yolov5", "--image", photo, "--plot", tmp_path / "b.png")


@pytest.mark.parametrize("name", ["anchors.npy", "anchors.json", "anchors.h"])
def test_a_full_disk_leaves_the_old_file_whole(name, tmp_path):
    old = write(tmp_path / name, "before")
    assert f"Error: {old}" in capped("anchors", "yolov5", "--out", old, file_bytes=100)
    assert (old.read_text(), list(tmp_path.iterdir())) == ("before", [old])


def test_so_does_ctrl_c(cli, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    old = write(tmp_path / "anchors.csv", "before")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(SystemExit, match="130"):
        cli("anchors", "yolov5", "--out", old)
    assert (old.read_text(), list(tmp_path.iterdir())) == ("before", [old])


def test_a_pipe_is_neither_waited_on_nor_replaced(cli, tmp_path):
    write(tmp_path / "a.xml", "<annotation><size><width>9</width><height>9</height></size></annotation>")
    os.mkfifo(tmp_path / "b.xml")
    assert [problem.cause for problem in ab.load_dataset(tmp_path).problems] == ["is not an ordinary file."]
    os.mkfifo(tmp_path / "out.csv")
    assert cli("anchors", "yolov5", "--out", tmp_path / "out.csv").status == 1
    assert (tmp_path / "out.csv").is_fifo()


def test_postscript_named_as_a_photo_is_not_run(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(ab.AnchorboxError, match="cannot identify"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("command", ["audit", "fit", "train", "eval"])
def test_strict_turns_problems_into_a_failure(command, cli, trained, tmp_path):
    write(tmp_path / "a.jpg")
    labels = write(tmp_path / "a.csv", LABELS + "a.jpg,200,100,x,30,2,1,40\n")
    arguments = {"train": [labels, "--out", tmp_path / "run"]}.get(command, [labels])
    result = cli(command, *[trained("retinanet")] if command == "eval" else [], *arguments, "--strict")
    assert (result.status, "a.csv, row 3" in result.err, result.out) == (1, True, "")


def test_names_in_other_scripts_are_drawn_apart():
    found = ab.Detections([[5, 30, 90, 60]], [0.9], [0], [0]).numpy()
    drawn = {draw_detections(Image.new("RGB", (200, 80)), found, [name]).tobytes() for name in ("猫", "狗", "개", "닭")}
    assert len(drawn) == 4
