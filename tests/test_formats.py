"""CVAT, LabelMe, Label Studio, KITTI and the CSV forms, and shapes other than upright boxes."""

import itertools
import json
import math

import numpy as np
import pytest

import anchorbox as ab
from anchorbox.data.images import read_image
from tests.label_files import problems, write
from tests.oracles import assert_close


@pytest.mark.parametrize(
    ("path", "images", "boxes", "ignored", "dropped"),
    [
        ("cvat-video", 221, 1740, 0, 11),
        ("kitti", 3, 10, 4, 0),
        ("label-studio/data.json", 2, 6, 0, 0),
        ("label-studio/data_obb.json", 3, 25, 0, 0),
        ("label-studio/data_polygons.json", 1, 1, 0, 0),
        ("label-studio", 6, 32, 0, 0),
        ("labelme", 4, 14, 0, 3),
        ("labelme-embedded", 2, 7, 0, 0),
        ("retinanet-csv", 1, 1, 0, 0),
        ("retinanet-csv-no-images", 65, 100, 0, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*letter case")
def test_real_exports_load(shared, path, images, boxes, ignored, dropped):
    data = ab.load_dataset(shared / "data" / "formats" / path)
    actions = [problem.action for problem in data.problems]
    assert (len(data), len(data.xyxy), data.crowd.sum(), actions.count("dropped")) == (images, boxes, ignored, dropped)
    assert data.sizes.all() == ("no-images" not in path)


def test_an_embedded_image_is_read(shared):
    data = ab.load_dataset(shared / "data" / "formats" / "labelme-embedded")
    assert read_image(data.image_path(0)).size == (500, 281)


def test_cvat_shapes_become_their_enclosing_boxes(tmp_path):
    shapes = """
        <box label="a" xtl="40" ytl="45" xbr="60" ybr="55" rotation="90"/>
        <ellipse label="a" cx="50" cy="50" rx="20" ry="10" rotation="90"/>
        <polygon label="a" points="1,2;30,4;5,60"/>
        <mask label="a" rle="0, 12" left="1" top="2" width="3" height="4"/>
        <polyline label="a" points="1,2;30,40"/>
        <tag label="a"/>
        <box label="a" xtl="1" ytl="1" xbr="9" ybr="9"><attribute name="is_crowd">true</attribute></box>"""
    text = f'<annotations><image name="a.jpg" width="100" height="100">{shapes}</image></annotations>'
    data = ab.load_dataset(write(tmp_path / "a.xml", text))
    assert_close(data.xyxy, [[45, 40, 55, 60], [40, 30, 60, 70], [1, 2, 30, 60], [1, 2, 4, 6], [1, 1, 9, 9]])
    assert (data.crowd.tolist(), problems(data)) == ([False] * 4 + [True], [("a.xml", 5, "dropped")])


def test_the_subsets_of_a_cvat_project_are_splits(tmp_path):
    images = "".join(
        f'<image name="{name}.jpg" subset="{name}" width="9" height="9"/>' for name in ("Train", "Validation", "Test")
    )
    meta = "<meta><project><subsets>Train\nValidation\nTest</subsets></project></meta>"
    write(tmp_path / "annotations.xml", f"<annotations>{meta}{images}</annotations>")
    assert [image.name for image in ab.load_dataset(tmp_path, "val").images] == ["Validation.jpg"]
    assert (len(ab.load_dataset(tmp_path, "train")), len(ab.load_dataset(tmp_path))) == (1, 3)


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "a", "points": [[30, 40], [10, 20]], "shape_type": "rectangle"},
        {"label": "a", "points": [[50, 50], [53, 54]], "shape_type": "circle"},
        {"label": "b", "points": [[1, 1], [5, 1], [1, 5]], "shape_type": "polygon", "group_id": 1},
        {"label": "b", "points": [[20, 1], [25, 1], [20, 9]], "shape_type": "polygon", "group_id": 1},
        {"label": "__ignore__", "points": [[60, 60], [70, 70]], "shape_type": "rectangle"},
    ]
    write(tmp_path / "사진.json", json.dumps({"shapes": shapes, "imagePath": "..\\old\\사진.jpg"}))
    write(tmp_path / "cut.json", '{"version": "5')
    write(tmp_path / "사진.jpg")
    data = ab.load_dataset(tmp_path)
    assert data.xyxy.tolist() == [[10, 20, 30, 40], [45, 45, 55, 55], [1, 1, 25, 9], [60, 60, 70, 70]]
    assert (data.class_names, data.labels.tolist(), data.crowd.tolist()[-1]) == (["a", "b"], [0, 0, 1, -1], True)
    assert problems(data) == [("cut.json", None, "dropped"), *[("사진.json", None, "repaired")] * 2]


def brush(mask):
    """Label Studio's run-length code, with one run for each stretch of equal values."""
    values = np.repeat(mask.ravel() * 255, 4)
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1), len(values)]
    runs = (f"100{stop - start - 1:016b}{values[start]:08b}" for start, stop in itertools.pairwise(edges))
    bits = f"{len(values):032b}{7:05b}{'1111' * 4}{''.join(runs)}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def test_label_studio_shapes(tmp_path):
    mask = np.zeros((50, 100), int)
    mask[10:20, 30:45] = mask[25, 28] = 1
    values = [
        {"x": 50, "y": 20, "width": 20, "height": 20, "rotation": 90, "rectanglelabels": ["a"]},
        {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["a"]},
        {"format": "rle", "rle": brush(mask), "brushlabels": ["a"]},
        {"x": 5, "y": 5, "width": 1, "keypointlabels": ["a"]},
    ]
    sized = {"original_width": 100, "original_height": 50}
    results = [{"from_name": "label", "value": value, **sized} for value in values]
    address = "/data/upload/3/0a1b2c3d-my%20photo.jpg"
    tasks = [
        {"data": {"image": address}, "annotations": [{"result": results}]},
        {"data": {"image": "b.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    photo = write(tmp_path / "images" / "my photo.jpg", size=(100, 50))
    data = ab.load_dataset(write(tmp_path / "a.json", json.dumps(tasks)))
    assert_close(data.xyxy, [[40, 10, 50, 30], [40, 20, 60, 30], [28, 10, 45, 26]])
    assert (len(data), data.image_path(0)) == (1, photo)
    assert problems(data) == [("a.json", 1, "dropped"), ("a.json", 1, "repaired"), ("a.json", 2, "dropped")]

    short = [{"image": address, "annotation_id": 1, "label": [value | sized for value in values]}]
    assert_close(ab.load_dataset(write(tmp_path / "a.json", json.dumps(short))).xyxy, data.xyxy)


def test_rotated_boxes_and_bare_polygons_in_coco_and_voc(tmp_path):
    rows = [{"bbox": [40, 45, 20, 10], "attributes": {"rotation": 90}}, {"segmentation": [[1, 2, 30, 4, 5, 60]]}]
    coco = {
        "images": [{"id": 1, "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [row | {"image_id": 1, "category_id": 1} for row in rows],
    }
    turned = f"<robndbox><cx>50</cx><cy>50</cy><w>20</w><h>10</h><angle>{math.pi / 2}</angle></robndbox>"
    polygon = "<polygon><x1>1</x1><y1>2</y1><x2>30</x2><y2>4</y2><x3>5</x3><y3>60</y3></polygon>"
    voc = "".join(f"<object><name>a</name>{shape}</object>" for shape in (turned, polygon))
    for name, text in (("a.json", json.dumps(coco)), ("a.xml", f"<annotation>{voc}</annotation>")):
        assert_close(ab.load_dataset(write(tmp_path / name, text)).xyxy, [[45, 40, 55, 60], [1, 2, 30, 60]])


def test_yolo_keypoints_are_not_a_polygon(tmp_path):
    write(tmp_path / "images" / "a.jpg")
    write(tmp_path / "labels" / "a.txt", "0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.55\n")
    write(tmp_path / "data.yaml", "train: images\nnames: [x]\nkpt_shape: [2, 2]\n")
    assert_close(ab.load_dataset(tmp_path).xyxy, [[80, 40, 120, 60]])


def test_kitti_splits_come_from_its_lists(tmp_path):
    for name in ("000000", "000001"):
        write(tmp_path / "training" / "label_2" / f"{name}.txt", "Car 0 0 0 10 20 30 40 0 0 0 0 0 0 0\n")
        write(tmp_path / "training" / "image_2" / f"{name}.png")
        write(tmp_path / "testing" / "image_2" / f"{name}.png")
    write(tmp_path / "ImageSets" / "train.txt", "000000\n")
    write(tmp_path / "ImageSets" / "val.txt", "000001\n")
    write(tmp_path / "ImageSets" / "test.txt", "000000\n")
    data = ab.load_dataset(tmp_path, "val")
    assert (data.splits, data.problems) == (("train", "val"), [])
    assert [data.image_path(0)] == [tmp_path / "training" / "image_2" / "000001.png"]


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg,10.125,20,30,40,猫\nb.jpg,,,,,\n",
        "\ufeffMy labels;;;;;\r\n\r\nimg\\A.JPG;10,125;20;30;40;猫\r\n;;;;;\r\nb.jpg;;;;;",
        "Path,X1,Y1,X2,Y2,Class_Name\na.jpg,10.125,20,30,40,猫\nb.jpg,,,,,\n",
        'ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/1,"0,050625","0,15","0,2","0,4"\nb,,,,,\n',
    ],
)
def test_each_csv_form_as_people_save_it(text, tmp_path):
    write(tmp_path / "img" / "a.jpg")
    write(tmp_path / "img" / "b.jpg")
    write(tmp_path / "class-descriptions-boxable.csv", "/m/1,猫\n")
    write(tmp_path / "labels.csv", text)
    data = ab.load_dataset(tmp_path)
    assert_close(data.xyxy, [[10.125, 20, 30, 40]])
    assert (data.sizes.tolist(), data.class_names, data.problems) == ([[200, 100]] * 2, ["猫"], [])


def test_one_sure_decimal_comma_settles_a_files_other_numbers(tmp_path):
    text = "filename;width;height;class;xmin;ymin;xmax;ymax\na.jpg;1.920;1 080;x;0,5;2,125;1.300;1.000,5\n"
    data = ab.load_dataset(write(tmp_path / "a.csv", text))
    assert (data.xyxy.tolist(), data.sizes.tolist()) == ([[0.5, 2.125, 1300, 1000.5]], [[1920, 1080]])


def test_other_files_beside_the_labels_are_not_taken_for_a_second_format(cli, tmp_path):
    write(tmp_path / "images" / "a.jpg")
    write(tmp_path / "labels" / "a.txt", "0 0.5 0.5 0.2 0.2\n")
    write(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "x"}], "info": {}}')
    write(tmp_path / "found.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]')
    write(tmp_path / "audit.json", cli("audit", tmp_path, "--json").out)
    for name in ("anchors.json", "anchors.csv"):
        cli("anchors", "yolov5", "--size", "64", "--out", tmp_path / name)
    assert len(ab.load_dataset(tmp_path).xyxy) == 1


def test_classes_csv_sets_the_order_and_exposes_a_slip(tmp_path):
    write(tmp_path / "a.jpg")
    write(tmp_path / "classes.csv", "cat,1\ndog,0\n")
    data = ab.load_dataset(write(tmp_path / "a.csv", 'a.jpg,1,2,3,4,cat\n"a.jpg,1,2,3,5,cat\na.jpg,1,2,3,4,dgo\n'))
    assert (data.class_names, data.labels.tolist()) == (["dog", "cat"], [1])
    assert problems(data) == [("a.csv", 2, "dropped"), ("a.csv", 3, "dropped")]


def test_open_images_groups_are_ignore_regions(tmp_path):
    write(tmp_path / "a.jpg")
    text = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,x,0.1,0.2,0.1,0.2,1\na,x,0.3,0.4,0.1,0.2,0\n"
    assert ab.load_dataset(write(tmp_path / "a.csv", text)).crowd.tolist() == [True, False]
