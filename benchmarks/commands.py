"""What a new process pays, Python's own start-up included, once kernels are cached."""

import tempfile
from pathlib import Path

import msgspec
import numpy as np

import anchorbox as ab
from anchorbox.data.synthetic import draw_shapes
from benchmarks.inputs import HEIGHT, WIDTH, objects
from benchmarks.timing import header, in_new_process, row

FIRST_DETECTIONS = """
import numpy as np, anchorbox as ab
raw = np.full((1, 25200, 85), -6, np.float32)
raw[0, ::500] = 1
assert ab.postprocess(ab.preset("yolov5").grid(width=640, height=640), raw)[0]
"""


def command(*arguments):
    return f"from anchorbox.cli.main import run\nassert run({list(map(str, arguments))}) == 0"


def coco_file(folder, count):
    """10 boxes an image, none of them past its edge."""
    boxes = objects(np.random.default_rng(), count, 50).clip(0, (WIDTH, HEIGHT) * 2).astype(float)
    rows = enumerate(ab.convert(boxes, "xyxy", "xywh").round(2).tolist())
    labels = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(count // 10)],
        "categories": [{"id": label, "name": f"class {label}"} for label in range(80)],
        "annotations": [{"image_id": place // 10, "category_id": place % 80, "bbox": box} for place, box in rows],
    }
    (file := folder / f"{count}.json").write_bytes(msgspec.json.encode(labels))
    return file


def runs(folder):
    yield "`import anchorbox`", "import anchorbox", 5
    yield "First YOLOv5 detections", FIRST_DETECTIONS, 3
    yield "`anchorbox --help`", command("--help"), 5
    yield "`anchors yolov5`", command("anchors", "yolov5"), 3
    for count in (2000, 200_000, 2_000_000):
        file = coco_file(folder, count)
        yield f"`audit`, {count:,} boxes", command("audit", file), 1
        if count < 2_000_000:
            yield f"`fit`, {count:,} boxes", command("fit", file), 1
    draw_shapes(folder / "shapes", {"train": 8, "test": 100})
    run = ab.train(folder / "shapes", folder / "run", epochs=1, pretrained=False).folder
    for kind, model in {"checkpoint": run, "ONNX": ab.export(run, folder / "model.onnx")}.items():
        yield f"`detect`, 1 photo, {kind}", command("detect", model, folder / "shapes" / "test" / "test-000.jpg"), 1
        yield f"`detect`, 100 photos, {kind}", command("detect", model, folder / "shapes" / "test"), 1


def main():
    header("In a new process", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name, code, repeats in runs(Path(scratch)):
            row(name, *in_new_process(code, repeats))
