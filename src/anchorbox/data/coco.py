"""COCO JSON: one file a split. A segmentation is parsed only where there is no box."""

import itertools
import math
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import ImageRef
from anchorbox.data.json_files import decode_file, decode_rows, files_of
from anchorbox.data.listing import Listing
from anchorbox.data.shapes import Box, around, turned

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


class _File(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[msgspec.Raw]
    annotations: list[msgspec.Raw] = []


def find(listing: Listing) -> list[Part]:
    files = files_of(listing, "COCO")
    if any(file.name.startswith("instances") for file, _ in files):
        files = [(file, split) for file, split in files if not file.name.startswith(_WITHOUT_BOXES)]
    return [Part(split, file, partial(_read, file, split)) for file, split in files]


def _read(file: Path, split: str | None, builder: Builder) -> None:
    content = decode_file(file, _File, "COCO JSON, with images, categories and annotations")
    categories = [category for _, category in decode_rows(content.categories, _Category, "category", file, builder)]
    categories.sort(key=lambda category: (len(str(category.id)), str(category.id)))
    names: dict[Id, str] = {str(category.id): str(category.name).strip() or str(category.id) for category in categories}
    builder.declare_classes(names.values())
    names |= {category.id: names[str(category.id)] for category in categories}

    # Ids are kept as written and as text, since tools mix 7 with "7".
    images: dict[Id, int] = {}
    for row, image in decode_rows(content.images, _Image, "image", file, builder):
        if (key := str(image.id)) in images:
            builder.drop(file, row, f"image id {image.id} is used twice; its boxes stay with the first")
        else:
            reference = ImageRef(image.file_name or key, file, split, row=row)
            images[key] = images[image.id] = builder.add_image(reference, image.width, image.height)

    for row, item in decode_rows(content.annotations, _Annotation, "annotation", file, builder):
        try:
            if (index := images.get(item.image_id)) is None and (index := images.get(str(item.image_id))) is None:
                raise ValueError(f"image_id {item.image_id!r} is not among the images")
            if (name := names.get(item.category_id) or names.get(str(item.category_id))) is None:
                raise ValueError(f"category_id {item.category_id!r} is not among the categories")
            area = math.nan if item.area is None else item.area
            builder.add_box(index, row, name, _box(item), bool(item.iscrowd), area)
        except ValueError as error:
            builder.drop(file, row, str(error))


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
    if item.attributes and isinstance(item.attributes, dict) and isinstance(angle := item.attributes.get("rotation"), int | float):
        return turned(box, angle)  # As CVAT writes a rotated box.
    return box
