"""COCO JSON: one file a split. Segmentations are skipped unparsed."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import ImageRef
from anchorbox.data.listing import Listing
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

type Id = int | str

_NON_NUMBERS = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')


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
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = False
    area: float | None = None


class _File(msgspec.Struct):
    """Rows stay raw, so that a bad one can be dropped alone."""

    images: list[msgspec.Raw]
    categories: list[msgspec.Raw]
    annotations: list[msgspec.Raw] = []


def find(listing: Listing) -> list[Part]:
    files = listing.files(".json")
    # The official download keeps captions and keypoints beside its boxes.
    if any(file.name.startswith("instances") for file in files):
        files = [file for file in files if not file.name.startswith(("captions_", "person_keypoints_", "image_info_"))]
    parts = []
    for file in files:
        head = listing.peek(file, split := listing.split_of(file))
        if head is None or listing.is_file or re.search(rb'"(images|annotations|categories)"\s*:\s*\[', head):
            parts.append(Part(split, file, partial(_read, file, split)))
    return parts


def _parse(file: Path) -> _File:
    text = read_text(file)
    if "NaN" in text or "Infinity" in text:  # Python's json writes these, though JSON has no such words.
        text = _NON_NUMBERS.sub(lambda match: match[1] or "null", text)
    try:
        return msgspec.json.decode(text, type=_File)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise AnchorboxError(f"{file} is not COCO JSON, with images, categories and annotations: {error}") from error


def _rows[T](raws: list[msgspec.Raw], kind: type[T], what: str, file: Path, builder: Builder) -> list[tuple[int, T]]:
    decode, rows = msgspec.json.Decoder(kind, strict=False).decode, []
    for row, raw in enumerate(raws, 1):
        try:
            rows.append((row, decode(raw)))
        except msgspec.MsgspecError as error:
            builder.drop(file, row, f"bad {what}: {error}")
    return rows


def _read(file: Path, split: str | None, builder: Builder) -> None:
    content = _parse(file)
    categories = [category for _, category in _rows(content.categories, _Category, "category", file, builder)]
    categories.sort(key=lambda category: (len(str(category.id)), str(category.id)))
    names = {str(category.id): str(category.name).strip() or str(category.id) for category in categories}
    builder.declare_classes(names.values())

    images: dict[str, int | None] = {}
    for row, image in _rows(content.images, _Image, "image", file, builder):
        if (key := str(image.id)) in images:
            builder.drop(file, row, f"image id {image.id} is used twice; its boxes stay with the first")
        else:
            images[key] = builder.add_image(
                ImageRef(image.file_name or key, file, split), image.width, image.height, row
            )

    for row, item in _rows(content.annotations, _Annotation, "annotation", file, builder):
        index, name = images.get(str(item.image_id)), names.get(str(item.category_id))
        if index is None:
            builder.drop(file, row, f"image_id {item.image_id!r} is not among the images")
        elif name is None:
            builder.drop(file, row, f"category_id {item.category_id!r} is not among the categories")
        else:
            x, y, width, height = item.bbox
            area = math.nan if item.area is None else item.area
            builder.add_box(index, row, name, (x, y, x + width, y + height), bool(item.iscrowd), area)
