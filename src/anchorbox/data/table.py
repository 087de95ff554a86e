"""CSV with one box a row, in TensorFlow's form: filename, width, height, class, xmin, ymin, xmax, ymax."""

import csv
import io
import re
from functools import partial
from pathlib import Path

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef
from anchorbox.data.listing import Listing
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_REQUIRED = ("filename", "class", *_CORNERS)
_SYNONYMS = {"file": "filename", "image": "filename", "label": "class", "classname": "class"}
_LINES_ABOVE_HEADER = 50


def find(listing: Listing) -> list[Part]:
    parts = []
    for file in listing.files(".csv", ".tsv"):
        head = listing.peek(file, split := listing.split_of(file))
        if head is None or listing.is_file or re.search(rb"x[ _]?min", head, re.IGNORECASE):
            parts.append(Part(split, file, partial(_read, file, split)))
    return parts


def _header(lines: list[str], file: Path) -> tuple[int, str, list[str]]:
    """The header's line, its separator and its column names. Titles and empty rows may stand above it."""
    nearest: list[str] = []
    for place, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = [_SYNONYMS.get(name, name) for name in (re.sub(r"[\W_]", "", cell.lower()) for cell in cells)]
            if twice := [name for name in _REQUIRED if columns.count(name) > 1 and "xmin" in columns]:
                raise AnchorboxError(f"{file}, row {place + 1}: two columns could be {twice[0]}. Remove one.")
            if set(_REQUIRED) <= set(columns):
                return place, separator, columns
            nearest = max(nearest, [name for name in columns if name in _REQUIRED], key=len)
    raise AnchorboxError(
        f"{file} has no header with {', '.join(name for name in _REQUIRED if name not in nearest)}. "
        "Expected the columns filename, width, height, class, xmin, ymin, xmax, ymax."
    )


def _read(file: Path, split: str | None, builder: Builder) -> None:
    lines = io.StringIO(read_text(file)).readlines()
    try:
        above, separator, columns = _header(lines, file)
        reader = csv.reader(lines[above + 1 :], delimiter=separator, skipinitialspace=True)
        rows = [(above + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise AnchorboxError(f"{file} is not valid CSV: {error}. Look for an unclosed quote.") from error

    images: dict[str, int] = {}
    for row, cells in rows:
        if not any(cells):
            continue
        fields = dict(zip(columns, cells, strict=False))
        name, label, corners = fields.get("filename"), fields.get("class"), [fields.get(key) for key in _CORNERS]
        try:
            if any(cells[len(columns) :]):
                raise ValueError(f"{len(cells)} cells under {len(columns)} columns")
            if not name or "\n" in name:
                raise ValueError("no file name, or an unclosed quote in it")
            is_background = not label and not any(corners) and len(cells) >= len(columns)
            box = () if is_background else tuple(number(corner or None) for corner in corners)
            if box and not label:
                raise ValueError("no class")
        except ValueError as error:
            builder.drop(file, row, str(error))
            continue
        if name not in images:
            images[name] = builder.add_image(
                ImageRef(name, file, split), fields.get("width"), fields.get("height"), row
            )
        if label:
            builder.add_box(images[name], row, label, box)
