"""A small drawn set of shapes, for a demo that downloads nothing."""

from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("circle", "square", "triangle")
SPLITS = {"train": 480, "val": 48, "test": 48}

_WIDTH, _HEIGHT, _SLOT = 320, 240, 80


def draw_shapes(folder: Path, splits: dict[str, int] = SPLITS, seed: int = 0) -> None:
    """Write each split as a folder of JPEGs with its COCO labels."""
    rng = np.random.default_rng(seed)
    for split, count in splits.items():
        (folder / split).mkdir(parents=True)
        images, annotations = [], []
        for index in range(count):
            picture, objects = _scene(rng)
            picture.save(folder / split / f"{split}-{index:03}.jpg", quality=90)
            images.append({"id": index, "file_name": f"{split}-{index:03}.jpg", "width": _WIDTH, "height": _HEIGHT})
            annotations += [{"image_id": index, "category_id": label, "bbox": box} for label, box in objects]
        categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES)]
        rows = [{"id": number, **row} for number, row in enumerate(annotations, 1)]
        labels = {"images": images, "categories": categories, "annotations": rows}
        (folder / split / "labels.json").write_bytes(msgspec.json.encode(labels))


def _scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """Bright shapes on a dim, blotchy ground. Each has a slot to itself, so none hides another."""
    ground = Image.fromarray(rng.integers(20, 110, (4, 5, 3), np.uint8))
    picture = ground.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC)
    pen, objects, columns = ImageDraw.Draw(picture), [], _WIDTH // _SLOT
    for slot in rng.permutation(columns * (_HEIGHT // _SLOT))[: rng.integers(2, 7)].tolist():
        side, label = int(rng.integers(28, _SLOT)), int(rng.integers(len(CLASSES)))
        x, y = (_SLOT * np.array([slot % columns, slot // columns]) + rng.integers(0, _SLOT - side + 1, 2)).tolist()
        right, bottom, fill = x + side - 1, y + side - 1, tuple(rng.integers(120, 256, 3).tolist())
        if CLASSES[label] == "triangle":
            pen.polygon([(x, bottom), (right, bottom), (x + side // 2, y)], fill)
        else:
            (pen.ellipse if CLASSES[label] == "circle" else pen.rectangle)((x, y, right, bottom), fill=fill)
        objects.append((label, [x, y, side, side]))
    return picture, objects
