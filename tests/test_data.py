import json

import numpy as np
import pytest
import supervision
from PIL import Image

import anchorbox as ab
from anchorbox.data.images import image_size, read_image
from anchorbox.data.verify import with_images
from tests.label_files import problems, write
from tests.oracles import assert_close, assert_equal

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


def voc(*boxes, name="cell", size=(200, 100)):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>" for box in boxes)
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


@pytest.mark.parametrize(
    ("path", "images", "boxes", "dropped"),
    [
        ("coco-publaynet", 20, 193, 0),
        ("coco-roboflow", 29, 376, 0),
        ("darknet", 6, 16, 19),
        ("tf-csv", 40, 44, 0),
        ("voc-chinese-path", 4, 8, 0),
        ("voc-float", 4, 5, 0),
        ("voc-size-zero", 4, 11, 0),
        ("yolo-roboflow", 11, 97, 0),
        ("yolo-segmentation", 4, 13, 0),
    ],
)
def test_real_exports_load(shared, path, images, boxes, dropped):
    data = ab.load_dataset(shared / "data" / "formats" / path)
    assert (len(data), len(data.xyxy)) == (images, boxes)
    assert data.sizes.all()
    assert (
        sum(
            each.action == "dropped" and each.file.suffix == ".txt" and each.file.stem != "train"
            for each in data.problems
        )
        == dropped
    )


def test_bccd_has_its_splits_and_two_empty_boxes(unpacked):
    folder = unpacked("images/bccd.tar.gz")
    data = ab.load_dataset(folder / "BCCD")
    assert (len(data), len(data.xyxy), data.class_names) == (364, 4886, ["Platelets", "RBC", "WBC"])
    assert [problem.file.stem for problem in data.problems] == ["BloodImage_00338", "BloodImage_00343"]
    for root in (folder, folder / "BCCD", folder / "BCCD" / "Annotations"):
        splits = [ab.load_dataset(root, split) for split in ("train", "val", "test")]
        assert list(map(len, splits)) == [205, 87, 72]
        assert splits[2].image_path(0).name == "BloodImage_00007.jpg"


def by_image(data):
    return {
        image.name.removesuffix(".jpg"): sorted(
            (data.class_names[label], *box)
            for label, box in zip(data.labels[data.rows(i)], data.xyxy[data.rows(i)].round(1).tolist(), strict=True)
        )
        for i, image in enumerate(data.images)
    }


def test_the_same_boxes_agree_across_formats(unpacked, tmp_path):
    folder = unpacked("formats/voc100.tar.xz") / "gts"
    truth = ab.load_dataset(folder / "pascalvoc_format")
    for name in ("yolo_format", "openimages_format"):
        unsized = ab.load_dataset(folder / name)
        assert (len(unsized.xyxy), [each.action for each in unsized.problems].count("dropped")) == (0, 273)
    for image, size in zip(truth.images, truth.sizes.tolist(), strict=True):
        write(tmp_path / image.name, size=size)
    for name in ("coco_format_v1", "cvat_format", "yolo_format", "openimages_format"):
        data = ab.load_dataset(folder / name, images=tmp_path)
        assert (len(data.xyxy), by_image(data)) == (273, by_image(truth))
    raccoon = unpacked("images/raccoon.tar.gz")
    table, xml = ab.load_dataset(raccoon / "data" / "raccoon_labels.csv"), ab.load_dataset(raccoon / "annotations")
    assert sorted(by_image(table).values()) == sorted(by_image(xml).values())
    assert all(data.image_path(index) for data in (table, xml) for index in range(200))
    with pytest.raises(ab.AnchorboxError, match=r"could be read as Pascal VOC .* or as CSV"):
        ab.load_dataset(raccoon)


def test_yolo_equals_supervision(shared):
    folder = shared / "data" / "formats" / "yolo-roboflow"
    ours = ab.load_dataset(folder, "valid")
    theirs = supervision.DetectionDataset.from_yolo(
        f"{folder}/valid/images", f"{folder}/valid/labels", f"{folder}/data.yaml"
    )
    assert ours.class_names == theirs.classes
    for index in range(len(theirs)):
        expected = theirs.annotations[str(ours.image_path(index))]
        assert_close(ours.xyxy[ours.rows(index)], expected.xyxy, atol=0.51)
        assert_equal(ours.labels[ours.rows(index)], expected.class_id)


def test_coco_crowds_are_kept_apart(unpacked):
    data = ab.load_dataset(unpacked("labels/coco.tar.xz") / "merged.json")
    assert (len(data), len(data.xyxy), data.crowd.sum(), len(data.class_names)) == (416, 3685, 39, 80)


def test_p19_bad_rows_are_dropped_by_file_and_row(tmp_path):
    rows = [
        (60, 40, 20, 30),
        (15, 8, 30, 8),
        (1, 2, 30, 40),
        (1, 2, 30, 40),
        ("x", 1, 2, 3),
        ("nan", 1, 2, 3),
        (300, 0, 400, 9),
    ]
    write(tmp_path / "a.xml", voc(*rows))
    write(tmp_path / "b.xml", "<annotation><object>")
    write(tmp_path / "c.xml", voc())
    data = ab.load_dataset(tmp_path)
    assert (len(data), data.xyxy.tolist()) == (2, [[1, 2, 30, 40]])
    assert problems(data) == [*(("a.xml", row, "dropped") for row in (1, 2, 4, 5, 6, 7)), ("b.xml", None, "dropped")]
    assert "x, y, width, height" in str(data.problems[0])


def test_one_bad_coco_row_never_costs_the_set(tmp_path):
    good = {"image_id": 1, "category_id": 5, "bbox": [1, 2, 3, 4]}
    bad = [{"bbox": [1, 2, 3]}, {"bbox": [float("nan"), 2, 3, 4]}, {"image_id": 9}, {"category_id": 9}, {"bbox": None}]
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 20, "height": 20}],
        "categories": [{"id": 5, "name": "NaN"}],
        "annotations": [*(good | change for change in bad), good],
    }
    data = ab.load_dataset(write(tmp_path / "a.json", json.dumps(content)))
    assert (data.xyxy.tolist(), data.class_names) == ([[1, 2, 4, 6]], ["NaN"])
    assert problems(data) == [("a.json", row, "dropped") for row in range(1, 6)]


def test_p21_yolo_overshoot_is_clipped_and_pixel_rows_are_not(tmp_path):
    write(tmp_path / "images" / "a.jpg")
    write(tmp_path / "images" / "background.jpg")
    write(
        tmp_path / "labels" / "a.txt", "0 0.5 0.5 0.2 0.2\r\n\r\n1 0.951 0.5 0.1 0.2\n0 100 50 40 20\n7 0.5 0.5 0.1 0.1"
    )
    write(tmp_path / "classes.txt", "猫\nno\n")
    data = ab.load_dataset(tmp_path)
    assert (len(data), data.class_names) == (2, ["猫", "no"])
    assert_close(data.xyxy, [[80, 40, 120, 60], [180.2, 40, 200, 60]])
    assert problems(data) == [("a.txt", 3, "repaired"), ("a.txt", 4, "dropped"), ("a.txt", 5, "dropped")]


def test_p22_exif_orientation_is_applied_everywhere(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (400, 300)).save(tmp_path / "a.jpg", exif=exif)
    data = ab.load_dataset(write(tmp_path / "a.txt", "0 0.5 0.25 0.2 0.1").parent)
    assert data.sizes.tolist() == [[300, 400]] == [list(read_image(tmp_path / "a.jpg").size)]
    assert_close(data.xyxy, [[120, 80, 180, 120]])

    write(tmp_path / "b.jpg")
    table = write(tmp_path / "t.csv", HEADER + "a.jpg,400,300,x,1,1,9,9\nb.jpg,100,50,x,1,1,9,9\nc.jpg,9,9,x,1,1,2,2")
    assert problems(ab.load_dataset(table)) == [("t.csv", row, "kept") for row in (2, 3, 4)]
    assert "a.jpg is 300 x 400 as shown" in ab.load_dataset(table).problems[0].cause
    checked = with_images(ab.load_dataset(table))
    assert checked.xyxy.tolist() == [[2, 2, 18, 18]]
    assert "say 400 x 300, but" in checked.problems[0].cause
    assert [problem.action for problem in checked.problems] == ["dropped", "repaired", "dropped"]


@pytest.mark.parametrize("orientation", range(9))
@pytest.mark.parametrize("how", ["<", ">", "xmp"])
def test_the_size_in_the_header_is_the_size_as_shown(orientation, how, tmp_path):
    exif = Image.Exif()
    exif.endian, exif[0x010E], exif[0x0112] = how, "a long description" * 500, orientation
    tags = {"xmp": f'<x tiff:Orientation="{orientation}"/>'.encode()} if how == "xmp" else {"exif": exif}
    Image.new("RGB", (300, 20)).save(tmp_path / "a.jpg", progressive=orientation % 2, icc_profile=bytes(9000), **tags)
    assert image_size(tmp_path / "a.jpg") == read_image(tmp_path / "a.jpg").size


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.jpg,200,100,고양이,1.5,2,30,40\n",
        "\ufeff" + HEADER.upper().replace("\n", "\r\n") + "\r\n,,,,,,,\r\na.jpg,200,100,고양이,1.5,2,30,40",
        "My labels;;\n\n" + HEADER.replace(",", ";") + "a.jpg;200;100;고양이;1,5;2;30;40\n",
        "Class\tX Min\tY Min\tX Max\tY Max\tFile Name\tWidth\tHeight\n고양이\t1.5\t2\t30\t40\ta.jpg\t200.0\t100\n",
    ],
)
def test_csv_as_people_save_it(text, tmp_path):
    data = ab.load_dataset(write(tmp_path / "labels.CSV", text))
    assert (data.xyxy.tolist(), data.sizes.tolist(), data.class_names, data.problems) == (
        [[1.5, 2, 30, 40]],
        [[200, 100]],
        ["고양이"],
        [],
    )


def test_an_ambiguous_number_is_not_guessed(tmp_path):
    data = ab.load_dataset(write(tmp_path / "a.csv", HEADER + 'a.jpg,2000,100,x,1,2,"1,250",40\n'))
    assert "row 2: '1,250' could have a decimal comma or a thousands separator" in str(data.problems[0])


def test_images_are_found_by_stale_paths_but_never_in_another_split(tmp_path):
    write(tmp_path / "set" / "train" / "labels.csv", HEADER + "C:\\old\\A.JPG,9,9,x,1,1,2,2\nb.jpg,9,9,x,1,1,2,2")
    found, elsewhere = write(tmp_path / "set" / "train" / "img" / "a.jpg"), write(tmp_path / "other" / "b.jpg")
    write(tmp_path / "set" / "test" / "b.jpg")
    data = ab.load_dataset(tmp_path / "set", "train")
    assert (data.image_path(0), data.image_path(1)) == (found, None)
    assert [problem.cause for problem in data.problems[1:]] == [
        f"C:\\old\\A.JPG is not there; used {found}",
        "the image b.jpg was not found",
    ]
    assert ab.load_dataset(tmp_path / "set", images=tmp_path / "other").image_path(1) == elsewhere


def test_splits(tmp_path):
    write(tmp_path / "flat" / "a.xml", voc((1, 1, 9, 9)))
    assert len(ab.load_dataset(tmp_path / "flat", "train")) == 1
    with pytest.raises(ab.AnchorboxError, match=r"no 'test' split. It has no splits"):
        ab.load_dataset(tmp_path / "flat", "test")

    for name in ("a", "b", "c"):
        write(tmp_path / "voc" / "Annotations" / f"{name}.xml", voc((1, 1, 9, 9), name=name))
    write(tmp_path / "voc" / "ImageSets" / "Main" / "trainval.txt", "a\nmissing\n")
    write(tmp_path / "voc" / "ImageSets" / "Main" / "test.txt", "b\n")
    training = ab.load_dataset(tmp_path / "voc", "train")
    assert (training.class_names, problems(training)) == (["a"], [("trainval.txt", 2, "dropped")])
    assert ab.load_dataset(tmp_path / "voc").class_names == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "[1, 2]", "a.json is not COCO JSON"),
        ("a.csv", "filename,class,xmin,ymin\n", "no header with xmax, ymax"),
        ("a.csv", HEADER.encode("utf-16"), "a.csv is not UTF-8"),
        ("a.doc", "", "no labels that anchorbox reads"),
    ],
)
def test_an_unreadable_file_is_named(name, content, message, tmp_path):
    with pytest.raises(ab.AnchorboxError, match=message):
        ab.load_dataset(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xml", voc((1, 2, 30, 40), (5, 5, 50, 50))),
        ("a.csv", HEADER + "a.jpg,200,100,x,1,2,30,40\n" * 2),
        ("a.txt", "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.3 0.1 0.2 0.4\n"),
        ("b.csv", "a.jpg,1,2,30,40,x\n" * 2),
        ("c.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,x,0.1,0.2,0.3,0.4\n"),
        ("a.txt", "Car 0 0 0 10 20 30 40 0 0 0 0 0 0 0\n" * 2),
        ("a.xml", '<annotations><meta><job><size>3</size></job></meta><track label="x"><box frame="1" xtl="1" ytl="1" xbr="9" ybr="9" rotation="19"/></track><image name="a.jpg"><polygon label="x" points="1,1;9,1;5,5"/></image></annotations>'),  # noqa: E501
        ("a.json", '{"shapes":[{"label":"x","points":[[10,10],[90,90]],"shape_type":"circle"}],"imagePath":"a.jpg"}'),
        ("a.json", '[{"data":{"image":"a.jpg"},"annotations":[{"result":[{"from_name":"l","value":{"x":1000,"y":1000,"width":9000,"height":9,"rotation":3000,"labels":["x"]}}]}]}]'),  # noqa: E501
        ("data.yaml", "path: .\ntrain: .\nnames:\n  0: x\n"),
        ("a.json", '{"images":[{"id":1,"width":9,"height":9}],"categories":[{"id":1,"name":"x"}],"annotations":[{"image_id":1,"category_id":1,"bbox":[1,1,2,2]}]}'),  # noqa: E501
    ],
)  # fmt: skip
def test_a_damaged_file_gives_sound_boxes_or_our_own_error(name, text, tmp_path, rng):
    write(tmp_path / "a.jpg")
    loaded = 0
    for _ in range(150):
        damaged = bytearray(text.encode())
        for place in rng.integers(len(damaged), size=2):
            damaged[place] = rng.choice(list(b'-9e., \n"<[{\0\xff:'))
        write(tmp_path / name, bytes(damaged))
        try:
            data = ab.load_dataset(tmp_path)
        except ab.AnchorboxError:
            continue
        loaded += 1
        assert np.isfinite(data.xyxy).all()
        assert (data.xyxy[:, 2:] > data.xyxy[:, :2]).all()
    assert loaded


def test_one_unusable_size_is_reported_and_costs_only_its_image(tmp_path):
    data = ab.load_dataset(write(tmp_path / "a.csv", HEADER + "a.jpg,n/a,100,x,1,2,30,40\nb.jpg,200,100,x,1,2,30,40"))
    assert problems(data) == [("a.csv", 2, "kept")]
    assert ab.audit(data).objects == 1
    with pytest.raises(ab.AnchorboxError, match="Pass --images"):
        ab.audit(data.subset([0]))


def test_classes_that_differ_only_in_case_are_pointed_out(tmp_path):
    with pytest.warns(ab.AnchorboxWarning, match="'Car' and 'car'"):
        ab.load_dataset(write(tmp_path / "a.csv", HEADER + "a.jpg,99,99,car,1,2,30,40\na.jpg,99,99,Car,1,2,30,50"))
