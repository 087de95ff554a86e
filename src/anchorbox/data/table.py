"""CSV with one box a row, in the forms of TensorFlow, keras-retinanet and Open Images."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef
from anchorbox.data.listing import Listing
from anchorbox.data.shapes import Box, require_shares
from anchorbox.data.table_layout import CORNERS, SEPARATORS, Layout, cells_of, layout_of
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

_HEADER = re.compile(rb"(?im)x[ _-]?min|^(?=.*\bx1\b).*(file|image|path)")
_KERAS_ROW = re.compile(rb'(?i)\.[a-z]{3,4}"?(?:[,;\t|] ?"?-?[\d.,]{1,24}"?){4}[,;\t|]')
_SURE_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d+[.\s]\d{3},\d+)")
_THOUSANDS_POINT = re.compile(r"(?<=\d)(?<!^0)(?<!^-0)[.\s](?=\d{3}(?!\d))")


def find(listing: Listing) -> list[Part]:
    parts = []
    for file in listing.files(".csv", ".tsv"):
        head = listing.peek(file, split := listing.split_of(file))
        if head is None or listing.is_file or _HEADER.search(head) or _KERAS_ROW.search(head):
            parts.append(Part(split, file, partial(_read, file, split)))
    return parts


def _read(file: Path, split: str | None, builder: Builder) -> None:
    lines = io.StringIO(read_text(file), newline=None).readlines()
    try:
        layout = layout_of(lines, file)
        names, declared = _class_list(file, layout)
        plain = _number_style(lines, layout)
        builder.declare_classes(declared)
        images: dict[str, int] = {}
        for row, cells in _rows(lines, layout):
            fields = dict(zip(layout.columns, cells, strict=False))
            try:
                box = _box(cells, fields, layout, plain)
                if (name := fields["filename"]) not in images:
                    sides = [plain(fields.get(side, "")) for side in ("width", "height") if "width" in layout.columns]
                    images[name] = builder.add_image(ImageRef(name, file, split, row=row), *sides)
                if box is None:
                    continue
                if declared and fields["class"] not in names:
                    raise ValueError(f"the class {fields['class']!r} is not in classes.csv")
                if layout.in_shares:
                    require_shares(box, "Open Images")
                    width, height = builder.required_size(images[name])
                    box = box[0] * width, box[1] * height, box[2] * width, box[3] * height
                crowd = (fields.get("isgroupof") or fields.get("iscrowd") or "").lower() in ("1", "true")
                builder.add_box(images[name], row, names.get(fields["class"], fields["class"]), box, crowd)
            except ValueError as error:
                builder.drop(file, row, str(error))
    except csv.Error as error:
        raise AnchorboxError(f"{file} is not valid CSV: {error}. Look for an unclosed quote.") from error


def _rows(lines: list[str], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each line stands alone, so an unclosed quote costs only its own row."""
    for row, line in enumerate(lines[layout.first_line :], layout.first_line + 1):
        cells = cells_of(line, layout.separator) if '"' in line else list(map(str.strip, line.split(layout.separator)))
        if any(cells):
            yield row, cells


def _number_style(lines: list[str], layout: Layout) -> Callable[[str], str]:
    """What gives this file's numbers a decimal point. One sure decimal comma settles both 1,250 and 1.250."""
    places = list(map(layout.columns.index, CORNERS))
    quoted = [line if '"' in line else "" for line in lines] if layout.separator == "," else lines
    cells = (row[place] for _, row in _rows(quoted, layout) for place in places if place < len(row))
    if not layout.in_shares and any(map(_SURE_DECIMAL_COMMA.fullmatch, cells)):
        return lambda cell: _THOUSANDS_POINT.sub("", cell).replace(",", ".")
    return (lambda cell: cell.replace(",", ".")) if layout.separator == ";" or layout.in_shares else str


def _box(cells: list[str], fields: dict[str, str], layout: Layout, plain: Callable[[str], str]) -> Box | None:
    """None for an image with no objects."""
    if any(cells[len(layout.columns) :]):
        raise ValueError(f"{len(cells)} cells under {len(layout.columns)} columns")
    if not fields.get("filename"):
        raise ValueError("no file name")
    corners = [fields.get(key, "") for key in CORNERS]
    if not fields.get("class") and not any(corners) and len(cells) >= len(layout.columns):
        return None
    x1, y1, x2, y2 = (number(plain(corner) or None) for corner in corners)
    if not fields.get("class"):
        raise ValueError("no class")
    return x1, y1, x2, y2


def _class_list(file: Path, layout: Layout) -> tuple[dict[str, str], list[str]]:
    """From a list beside the labels: the name for each class as it is written, and the classes in their order."""
    if layout.in_shares:
        described = file.parent.glob("*class-descriptions*.csv", case_sensitive=False)
        return dict(pair for each in sorted(described) for pair in _pairs(each)), []
    lists = [] if "width" in layout.columns else file.parent.glob("classes.csv", case_sensitive=False)
    numbered = sorted((int(place), name) for each in lists for name, place in _pairs(each) if place.isdecimal())
    return {name: name for _, name in numbered}, [name for _, name in numbered]


def _pairs(file: Path) -> Iterator[tuple[str, str]]:
    for line in read_text(file).splitlines():
        if cells := next((row for mark in SEPARATORS if len(row := cells_of(line, mark)) == 2), None):
            yield cells[0], cells[1]
