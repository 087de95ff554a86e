"""COCO JSON: one file a split. A segmentation is parsed only where there is no box."""

import contextlib
import itertools
import math
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import ImageRef
from anchorbox.data.json_files import decode_file, decode_rows, files_of
from anchorbox.data.listing import Listing
from anchorbox.data.shapes import Box, around, turned
from anchorbox.files import read_bytes

type Id = int | str

_WITHOUT_BOXES = ("captions_", "person_keypoints_", "image_info_")  # Beside the boxes in the official download.


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    width: Any = None
    height: Any = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    iscrowd: bool | None = False
    area: float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")
    attributes: Any = None


class _File[Image, Category, Annotation](msgspec.Struct):
    images: list[Image]
    categories: list[Category]
    annotations: list[Annotation] = []


def find(listing: Listing) -> list[Part]:
    files = files_of(listing, "COCO")
    if any(file.name.startswith("instances") for file, _ in files):
        files = [(file, split) for file, split in files if not file.name.startswith(_WITHOUT_BOXES)]
    return [Part(split, file, partial(_read, file, split)) for file, split in files]


def _rows(file: Path, builder: Builder) -> tuple[dict[int, _Image], dict[int, _Category], dict[int, _Annotation]]:
    """In one pass, unless something is amiss: then row by row, so that a bad one is dropped alone."""
    with contextlib.suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
        sound = msgspec.json.decode(read_bytes(file), type=_File[_Image, _Category, _Annotation], strict=False)
        return (
            dict(enumerate(sound.images, 1)),
            dict(enumerate(sound.categories, 1)),
            dict(enumerate(sound.annotations, 1)),
        )
    raw = decode_file(file, _File[msgspec.Raw, msgspec.Raw, msgspec.Raw], "COCO JSON, with images and categories")
    return (
        decode_rows(raw.images, _Image, "image", file, builder),
        decode_rows(raw.categories, _Category, "category", file, builder),
        decode_rows(raw.annotations, _Annotation, "annotation", file, builder),
    )


def _read(file: Path, split: str | None, builder: Builder) -> None:
    image_rows, category_rows, items = _rows(file, builder)
    categories = list(category_rows.values())
    categories.sort(key=lambda category: (len(str(category.id)), str(category.id)))
    names: dict[Id, str] = {str(category.id): str(category.name).strip() or str(category.id) for category in categories}
    builder.declare_classes(names.values())
    names |= {category.id: names[str(category.id)] for category in categories}

    # Ids are kept as written and as text, since tools mix 7 with "7".
    images: dict[Id, int] = {}
    for row, image in image_rows.items():
        if (key := str(image.id)) in images:
            builder.drop(file, row, f"image id {image.id} is used twice; its boxes stay with the first")
        else:
            reference = ImageRef(image.file_name or key, file, split, row=row)
            images[key] = images[image.id] = builder.add_image(reference, image.width, image.height)

    for row, item in _add_plain(items, images, names, builder).items():
        try:
            if (index := images.get(item.image_id)) is None and (index := images.get(str(item.image_id))) is None:
                raise ValueError(f"image_id {item.image_id!r} is not among the images")
            if (name := names.get(item.category_id) or names.get(str(item.category_id))) is None:
                raise ValueError(f"category_id {item.category_id!r} is not among the categories")
            area = math.nan if item.area is None else item.area
            builder.add_box(index, row, name, _box(item), bool(item.iscrowd), area)
        except ValueError as error:
            builder.drop(file, row, str(error))


def _add_plain(
    items: dict[int, _Annotation], images: dict[Id, int], names: dict[Id, str], builder: Builder
) -> dict[int, _Annotation]:
    """Add the ordinary boxes a column at a time, which is twice as quick. Gives the rest."""
    odd = {
        row: item
        for row, item in items.items()
        if len(item.bbox or ()) != 4 or item.attributes or item.image_id not in images or item.category_id not in names
    }
    for row in odd:
        del items[row]
    plain = items.values()
    xyxy = np.fromiter(itertools.chain.from_iterable([item.bbox or () for item in plain]), float).reshape(-1, 4)
    with np.errstate(over="ignore", invalid="ignore"):  # The builder reports what is not finite.
        xyxy[:, 2:] += xyxy[:, :2]
    builder.add_boxes(
        [images[item.image_id] for item in plain],
        list(items),
        [names[item.category_id] for item in plain],
        xyxy,
        [item.iscrowd is True for item in plain],
        [item.area for item in plain],
    )
    return odd


def _box(item: _Annotation) -> Box:
    if not item.bbox:
        try:
            points = list(itertools.chain(*msgspec.json.decode(item.segmentation, type=list[list[float]])))
            return around(points[::2], points[1::2])
        except ValueError, msgspec.MsgspecError:
            raise ValueError("the annotation has neither a bbox nor a polygon") from None
    if len(item.bbox) != 4:
        raise ValueError(f"bbox has {len(item.bbox)} numbers, not x, y, width and height")
    x, y, width, height = item.bbox
    box = x, y, x + width, y + height
    if isinstance(item.attributes, dict) and isinstance(angle := item.attributes.get("rotation"), int | float):
        return turned(box, angle)  # As CVAT writes a rotated box.
    return box
