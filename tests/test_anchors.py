import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anchorbox as ab
from anchorbox.anchors import layouts
from tests.oracles import assert_close, assert_equal

STORED = Path(__file__).parent / "stored"


def test_generate_anchors_gives_the_2015_table():
    assert ab.generate_anchors().tolist() == [
        [-84, -40, 99, 55], [-176, -88, 191, 103], [-360, -184, 375, 199],
        [-56, -56, 71, 71], [-120, -120, 135, 135], [-248, -248, 263, 263],
        [-36, -80, 51, 95], [-80, -168, 95, 183], [-168, -344, 183, 359],
    ]  # fmt: skip


def test_the_faster_rcnn_preset_is_that_table_in_continuous_pixels():
    grid = ab.preset("faster-rcnn").grid(width=800, height=600)
    assert len(grid) == 50 * 38 * 9
    assert_equal(grid.xyxy[:9], ab.generate_anchors() + np.array([0, 0, 1, 1]))


def test_generate_anchor_boxes_orders_by_row_column_scale_ratio():
    scales, ratios = [0.1, 0.2, 0.4], [1, 2, 0.5]
    expected = [
        [(column + 0.5) * 200, (row + 0.5) * 150, scale * 600 * ratio**0.5, scale * 300 / ratio**0.5]
        for row in range(2)
        for column in range(3)
        for scale in scales
        for ratio in ratios
    ]
    assert_close(ab.generate_anchor_boxes((600, 300), (2, 3), scales, ratios), expected)
    assert ab.generate_anchor_boxes((512, 512), (4, 4), scales, ratios).shape == (144, 4)


def test_a_grid_is_cached_and_read_only():
    grid = ab.preset("yolov5").grid(width=64, height=96)
    assert grid is ab.preset("yolov5").grid(width=np.int64(64), height=96)
    assert grid.xyxy.dtype == np.float32
    with pytest.raises(ValueError, match="read-only"):
        grid.xyxy[0] = 0
    with pytest.raises(AttributeError):
        grid.spec.name = "other"


@pytest.mark.parametrize("name", ab.preset_names())
def test_specs_survive_saving(name, tmp_path):
    ab.preset(name).save(tmp_path / "anchors.json")
    assert ab.load_anchors(tmp_path / "anchors.json") == ab.preset(name)


def test_a_version_1_anchor_file_still_opens():
    spec = ab.load_anchors(STORED / "anchors-v1.json")
    assert spec.rule == ab.BestShape(extra_iou=0.213)
    assert spec.code == ab.YoloCode(scale_xy=(1.2, 1.1, 1.05))
    assert spec.grid(width=608, height=608).xyxy[0].tolist() == [-2, -4, 10, 12]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored | {"version": 99}, "version 99.*Upgrade"),
        (lambda stored: stored["spec"], "not an anchor file"),
        (lambda stored: stored | {"spec": stored["spec"] | {"colour": 1}}, "colour"),
    ],
)
def test_a_damaged_anchor_file_is_named(change, message, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(change(json.loads(ab.preset("yolov5").to_json()))))
    with pytest.raises(ab.AnchorboxError, match=f"a.json.*{message}"):
        ab.load_anchors(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ab.preset("yolo5"), "Did you mean 'yolov5'"),
        (lambda: ab.preset("yolov5").grid(width=0, height=10), "width = 0 .* 1 or more"),
        (lambda: ab.preset("yolov5").grid(width=10**6, height=10**6), "the limit is"),
        (lambda: ab.preset("torchvision-ssd300").grid(width=64, height=64), "larger input"),
        (lambda: ab.generate_anchors(ratios=[1, float("nan")]), r"ratios = \[1, nan\]"),
        (lambda: ab.generate_anchors(scales=[]), r"scales = \[\]"),
        (lambda: layouts.ShapeLayout(strides=[0], shapes=[[(4, 4)]]), "strides = 0.0 .* above 0"),
        (lambda: ab.preset("yolov5").replace(rules=None), "Did you mean 'rule'"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ab.AnchorboxError, match=message):
        make()


def test_p9_size_groups_must_match_the_levels():
    with pytest.raises(ab.AnchorboxError, match=r"4 groups of sizes for 3 levels. Give one group"):
        layouts.TorchvisionLayout(strides=[8, 16, 32], sizes=[[16], [32], [64], [128]])


def test_p10_maps_at_other_strides_are_refused_with_the_real_ones():
    spec = ab.AnchorSpec(layout=layouts.PyramidLayout(strides=[4, 8, 16], sizes=[[16], [32], [64]]))
    with pytest.raises(ab.AnchorboxError, match=r"strides 4, 8, 16, but .* have strides 8, 16, 32"):
        spec.grid(width=256, height=256, grids=[(32, 32), (16, 16), (8, 8)])
    assert len(spec.grid(width=250, height=250, grids=[(62, 62), (31, 31), (15, 15)])) == 3 * (62**2 + 31**2 + 15**2)


def test_p24_mediapipe_merges_layers_of_equal_stride():
    small, large = (ab.preset("mediapipe-face").grid(width=side, height=side) for side in (128, 192))
    assert (len(small), len(large)) == (896, 2016)
    assert [(level.stride[0], len(level.shapes)) for level in small.levels] == [(8, 2), (16, 6)]
    assert small.boxes("cxcywh", normalized=True)[:2, :2].tolist() == [[0.03125, 0.03125]] * 2


def test_the_command_prints_levels_and_draws_over_a_photo(cli, tmp_path):
    Image.new("RGB", (200, 100), "red").save(tmp_path / "photo.jpg")
    result = cli(
        "anchors", "faster-rcnn", "--size", "800x600", "--plot", tmp_path / "a.png", "--image", tmp_path / "photo.jpg"
    )
    assert result.status == 0
    assert all(text in result.out for text in ("17,100", "50x38", "184x96"))
    red, green, _ = np.asarray(Image.open(tmp_path / "a.png").convert("RGB")).T
    assert ((red > 200) & (green < 90)).mean() > 0.1


def test_the_command_never_draws_over_its_photo(cli, tmp_path):
    Image.new("RGB", (20, 10)).save(photo := tmp_path / "photo.png")
    assert cli("anchors", "yolov5", "--image", photo, "--plot", photo).status == 1
    assert Image.open(photo).size == (20, 10)


def test_saved_tables_hold_the_same_numbers(cli, tmp_path):
    for name in ("a.npy", "a.csv", "a.h"):
        cli("anchors", "tf-ssd-mobilenet", "--out", tmp_path / name, "--format", "cycxhw", "--units", "normalized")
    expected = ab.convert(ab.preset("tf-ssd-mobilenet").grid(width=300, height=300).xyxy / 300, "xyxy", "cycxhw")
    saved = np.load(tmp_path / "a.npy")
    assert_close(saved, expected, atol=1e-6)
    assert_equal(np.loadtxt(tmp_path / "a.csv", np.float32, delimiter=",", skiprows=1), saved)

    program = (
        '#include <stdio.h>\n#include "a.h"\nint main(void) { return fwrite(ANCHORS, 16, ANCHOR_COUNT, stdout) == 0; }'
    )
    (tmp_path / "main.c").write_text(program)
    try:
        subprocess.run(["cc", "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    except FileNotFoundError:
        pytest.skip("no C compiler")
    assert subprocess.check_output(tmp_path / "main") == saved.tobytes()


def test_layouts_load_when_they_are_the_first_name_used():
    code = "import anchorbox; print(anchorbox.layouts.PyramidLayout.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "PyramidLayout\n"
