"""Which column of a CSV file holds what: from its header, or else from keras-retinanet's fixed order."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from anchorbox.errors import AnchorboxError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
SEPARATORS = ",;\t|"

_REQUIRED = ("filename", "class", *CORNERS)
_KERAS = ["filename", *CORNERS, "class"]
_SYNONYMS = {
    **dict.fromkeys(("file", "image", "imageid", "imagename", "imagepath", "filepath", "path"), "filename"),
    **dict.fromkeys(("label", "classname", "labelname"), "class"),
    **dict(zip(("x1", "y1", "x2", "y2"), CORNERS, strict=True)),
}
_LINES_ABOVE_HEADER = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class Layout(NamedTuple):
    first_line: int
    separator: str
    columns: list[str]
    in_shares: bool = False  # Open Images gives corners as shares of the image.


def layout_of(lines: list[str], file: Path) -> Layout:
    """Titles and empty rows may stand above the header, or above the first row."""
    nearest: list[str] = []
    top = [
        (place, mark, cells_of(line, mark))
        for place, line in enumerate(lines[:_LINES_ABOVE_HEADER])
        for mark in SEPARATORS
    ]
    for place, separator, cells in top:
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        columns = [_SYNONYMS.get(name, name) for name in names]
        if "filename" in names:  # Then a `path` or an `image_id` is some other column.
            columns = [name if column == "filename" else column for name, column in zip(names, columns, strict=True)]
        if twice := [name for name in _REQUIRED if columns.count(name) > 1 and "xmin" in columns]:
            raise AnchorboxError(f"{file}, row {place + 1}: two columns could be {twice[0]}. Remove one.")
        if set(_REQUIRED) <= set(columns):
            return Layout(place + 1, separator, columns, in_shares={"imageid", "labelname"} <= set(names))
        nearest = max(nearest, [name for name in columns if name in _REQUIRED], key=len)
    for _, separator, cells in top if len(nearest) < 2 else ():
        if len(cells) >= len(_KERAS) and not any(cells[6:]) and all(map(_NUMBER.fullmatch, cells[1:5])):
            # A row with only a name is an image with no objects, or else a title.
            rows = (place for place, mark, row in top if mark == separator and (any(row[1:]) or _names_a_file(row)))
            return Layout(next(rows), separator, _KERAS)
    raise AnchorboxError(
        f"{file} has no header with {', '.join(name for name in _REQUIRED if name not in nearest)}. Expected the "
        "columns filename, class, xmin, ymin, xmax and ymax; or, with no header, rows of path, x1, y1, x2, y2, class."
    )


def cells_of(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _names_a_file(cells: list[str]) -> bool:
    return len(cells) >= len(_KERAS) and bool(re.search(r"\.[a-z]{3,4}$", cells[0], re.IGNORECASE))
