"""Reading real sets beside globox and supervision, in a warm process and from the disk's cache."""

import functools
import json
import tempfile
import warnings
from pathlib import Path

import supervision
from globox import AnnotationSet

import anchorbox as ab
from benchmarks.shared_data import unpacked
from benchmarks.timing import figure, header, milliseconds, row


def as_yolo(data, folder):
    """The same labels as YOLO text, with links to the images."""
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for index, size in enumerate(data.sizes):
        (folder / "images" / f"{index}.jpg").hardlink_to(data.image_path(index))
        shares = ab.convert(data.xyxy[data.rows(index)], "xyxy", "cxcywh") / [*size, *size]
        rows = zip(data.labels[data.rows(index)], shares, strict=True)
        text = "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *box) for label, box in rows)
        (folder / "labels" / f"{index}.txt").write_text(text)
    (folder / "data.yaml").write_text(f"train: images\nnames: {json.dumps(data.class_names)}\n")
    return folder


def compare(name, path, with_globox, with_supervision):
    data = ab.load_dataset(path)
    boxes = len(data.xyxy) + sum(problem.action == "dropped" for problem in data.problems)
    assert with_globox().nb_boxes() == sum(map(len, with_supervision().annotations.values())) == boxes
    ours, *theirs = milliseconds(lambda: ab.load_dataset(path), with_globox, with_supervision)
    row(f"{name}, {boxes:,} boxes", *theirs, ours, f"{figure(min(theirs) / ours)}x")


def main():
    warnings.simplefilter("ignore")
    theirs, partial = supervision.DetectionDataset, functools.partial
    header("Set", "globox (ms)", "supervision (ms)", "anchorbox (ms)", "Faster by")
    for name, file in {
        "COCO sample": unpacked("labels/coco.tar.xz") / "merged.json",
        "VOC 2007 test as COCO": unpacked("labels/voc2007.tar.xz") / "pascal_test2007.json",
    }.items():
        compare(name, file, partial(AnnotationSet.from_coco, file), partial(theirs.from_coco, "", str(file)))

    bccd, raccoon = unpacked("images/bccd.tar.gz") / "BCCD", unpacked("images/raccoon.tar.gz")
    for name, (images, labels) in {
        "BCCD": (bccd / "JPEGImages", bccd / "Annotations"),
        "Raccoons": (raccoon / "images", raccoon / "annotations"),
    }.items():
        peers = (
            partial(AnnotationSet.from_pascal_voc, labels),
            partial(theirs.from_pascal_voc, str(images), str(labels)),
        )
        compare(f"{name} as VOC", labels, *peers)
        with tempfile.TemporaryDirectory(dir=raccoon.parent) as scratch:
            folder = as_yolo(ab.load_dataset(labels, images=images), Path(scratch))
            places = (str(folder / each) for each in ("images", "labels", "data.yaml"))
            with_globox = partial(AnnotationSet.from_yolo_v5, folder / "labels", image_folder=folder / "images")
            compare(f"{name} as YOLO", folder, with_globox, partial(theirs.from_yolo, *places))
