"""What `--to` prints gives the same anchors in its framework: read back, or rebuilt from the printed values."""

import ast
import configparser
import re
import warnings

import numpy as np
import pytest
import torch
import yaml
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

import anchorbox as ab
from anchorbox.anchors import layouts
from tests.oracles import assert_close, coco_file, random_boxes

HOME = {
    "torchvision": "torchvision-retinanet",
    "detectron2": "detectron2-retinanet",
    "mmdetection": "mmdet-retinanet",
    "yolov5": "yolov5",
    "darknet": "yolov3",
    "keras-retinanet": "keras-retinanet",
    "tf-object-detection": "tf-ssd-fpn",
    "efficientdet": "efficientdet",
}
SIDE = 512


def laid(layout):
    return ab.AnchorSpec(layout=layout).grid(width=SIDE, height=SIDE).xyxy


def pasted(framework, text, tmp_path):
    """The anchors that the framework makes of the text."""
    if suffix := {"detectron2": ".yaml", "mmdetection": ".py", "yolov5": ".yaml", "darknet": ".cfg"}.get(framework):
        (tmp_path / f"config{suffix}").write_text(text)
        with warnings.catch_warnings(action="ignore"):
            layout = ab.load_anchors(tmp_path / f"config{suffix}").layout
        stated = [float(stride) for stride in re.findall(r"# [Ss]tride (\d+)", text)]
        return laid(layout.replace(strides=stated) if stated else layout)
    if framework == "torchvision":
        generator = AnchorGenerator(
            **{each.arg: ast.literal_eval(each.value) for each in ast.parse(text).body[0].value.keywords}
        )
        maps = [torch.zeros(SIDE // int(each), SIDE // int(each)) for each in re.findall(r"\d+", text.splitlines()[0])]
        return generator(ImageList(torch.zeros(1, 3, SIDE, SIDE), [(SIDE, SIDE)]), maps)[0].numpy()
    if framework == "keras-retinanet":
        (parser := configparser.ConfigParser()).read_string(text)
        values = {
            key: list(map(int if key in ("sizes", "strides") else float, line.split(" ")))
            for key, line in parser["anchor_parameters"].items()
        }
        sizes = np.outer(values["sizes"], values["scales"])
        return laid(
            ab.preset(framework).layout.replace(
                strides=values["strides"], sizes=sizes, aspect_ratios=[values["ratios"]]
            )
        )
    values = yaml.safe_load(text if framework == "efficientdet" else "\n".join(text.splitlines()[1:-1]))
    if "height_stride" in values:
        origin = values["width_offset"], values["height_offset"]
        return laid(
            layouts.TFGridLayout(
                strides=[values["width_stride"]],
                scales=values["scales"],
                aspect_ratios=values["aspect_ratios"],
                origin=origin,
            )
        )
    values["strides"] = [2**level for level in range(values.pop("min_level"), values.pop("max_level") + 1)]
    if framework == "efficientdet":
        return laid(layouts.EfficientDetLayout(**values | {"anchor_scale": np.atleast_1d(values["anchor_scale"])}))
    return laid(layouts.TFMultiscaleLayout(**values))


@pytest.mark.parametrize("framework", HOME)
def test_stock_and_fitted_anchors_go_home_without_loss(framework, tmp_path, rng):
    boxes = random_boxes(rng, 200, 500, 500, median=20) * np.float32([1, 0.2, 1, 0.2])
    fitted = ab.fit(coco_file(tmp_path / "a.json", boxes), HOME[framework], SIDE)
    assert fitted.changed
    for spec in (ab.preset(HOME[framework]), fitted.spec):
        conversion = ab.to_framework(spec.grid(width=SIDE, height=SIDE), framework)
        assert conversion.changes == []
        assert_close(pasted(framework, conversion.text, tmp_path), laid(spec.layout), atol=2e-3)


@pytest.mark.parametrize("framework", HOME)
@pytest.mark.parametrize(
    "source", ["torchvision-retinanet", "keras-retinanet", "yolov3", "faster-rcnn", "efficientdet"]
)
def test_the_text_means_what_the_conversion_says(framework, source, tmp_path):
    grid = ab.preset(source).grid(width=SIDE, height=SIDE)
    conversion = ab.to_framework(grid, framework)
    result = pasted(framework, conversion.text, tmp_path)
    assert_close(result, laid(conversion.layout), atol=2e-3)
    assert bool(conversion.changes) == (np.abs(result - grid.xyxy).max() > 0.05)


@pytest.mark.parametrize(
    ("framework", "printed"),
    [
        ("torchvision", "aspect_ratios=((2,),)"),
        ("detectron2", "ASPECT_RATIOS: [[2]]"),
        ("mmdetection", "scales=[4],\n    ratios=[2]"),
        ("yolov5", "[45.25483,90.50967]"),
        ("darknet", "anchors = 45.25483,90.50967"),
        ("keras-retinanet", "ratios = 2"),
        ("tf-object-detection", "scales: [0.25]\n  aspect_ratios: [0.5]"),
        ("efficientdet", "anchor_scale: 4\nnum_scales: 1\naspect_ratios: [0.5]"),
    ],
)
def test_p5_a_tall_anchor_stays_tall(framework, printed, tmp_path):
    spec = ab.AnchorSpec(layout=layouts.PyramidLayout(strides=[16], sizes=[[64]], aspect_ratios=[[2]], offset=0.5))
    conversion = ab.to_framework(spec.grid(width=SIDE, height=SIDE), framework)
    assert printed in conversion.text
    sides = ab.convert(pasted(framework, conversion.text, tmp_path), "xyxy", "xywh")[0, 2:]
    if framework == "torchvision":
        assert conversion.changes == ["sides change by up to 0.7 px", "centres move by up to 8.0 px"]
    else:
        assert conversion.changes == []
        assert_close(sides, [45.25, 90.51], atol=0.01)


def test_the_command_prints_only_what_to_paste(cli):
    result = cli("anchors", "yolov5", "--to", "detectron2")
    assert list(yaml.safe_load(result.out)) == ["MODEL"]
    assert re.search(r"sides change by up to \d", result.err)
