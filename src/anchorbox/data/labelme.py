"""LabelMe JSON: one file an image, which it may hold itself."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import ImageRef
from anchorbox.data.json_files import decode_file, decode_rows, files_of
from anchorbox.data.listing import Listing
from anchorbox.data.shapes import Box, around_pairs, ellipse, no_area
from anchorbox.errors import AnchorboxError

_IGNORE = "__ignore__"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[msgspec.Raw]
    image_path: str | None = None
    image_data: msgspec.Raw = msgspec.Raw()
    image_width: Any = None
    image_height: Any = None


def find(listing: Listing) -> list[Part]:
    labelled = {file for file, _ in files_of(listing, "LabelMe")}
    parts = []
    for folder, names in listing.folders(".json").items():
        # All of the folder's files are read, so that one too damaged to recognise is still reported.
        if any(folder / name in labelled for name in names):
            split = listing.split_of(folder)
            parts.append(Part(split, folder, partial(_read, [folder / name for name in names], split)))
    return parts


def _read(files: list[Path], split: str | None, builder: Builder) -> None:
    for file in files:
        try:
            content = decode_file(file, _File, "LabelMe JSON")
        except AnchorboxError as error:
            builder.drop_file(file, error)
            continue
        embedded = len(content.image_data) > len(b"null")
        reference = ImageRef(content.image_path or file.stem, file, split, paired=True, embedded=embedded)
        image = builder.add_image(reference, content.image_width, content.image_height)
        # Polygons of one group and class are the visible parts of one object.
        objects: dict[tuple[str, object], list[tuple[int, Box]]] = defaultdict(list)
        for row, shape in decode_rows(content.shapes, _Shape, "shape", file, builder).items():
            try:
                is_part = shape.group_id is not None and shape.shape_type in ("polygon", "mask", None)
                box = _box(shape)
                objects[shape.label.strip(), (shape.group_id,) if is_part else row].append((row, box))
            except ValueError as error:
                builder.drop(file, row, str(error))
        for (name, _), parts in objects.items():
            whole = around_pairs([corner for _, box in parts for corner in (box[:2], box[2:])])
            builder.add_box(image, parts[0][0], None if name == _IGNORE else name, whole)


def _box(shape: _Shape) -> Box:
    if not shape.label.strip():
        raise ValueError("the shape has no label")
    if shape.shape_type in _WITHOUT_AREA:
        raise no_area(shape.shape_type)
    x1, y1, x2, y2 = around_pairs(shape.points)  # A rectangle's corners come in the order that they were drawn.
    if shape.shape_type == "circle" and math.isfinite(radius := math.hypot(x2 - x1, y2 - y1)):
        return ellipse(*shape.points[0], radius, radius)
    return x1, y1, x2, y2
