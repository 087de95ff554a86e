"""One image's YOLO labels. A row is `class cx cy w h` in shares of the image, or a polygon."""

from pathlib import Path
from typing import NamedTuple

from anchorbox.data.builder import Builder, number
from anchorbox.data.finder import ImageRef
from anchorbox.data.shapes import Box, around, centred, require_shares
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

type Names = dict[int, str] | None


class Scheme(NamedTuple):
    """What a config says of all rows. With `keypoints`, the numbers after the box are no polygon."""

    names: Names
    keypoints: bool = False


def read_labels(path: Path | None, label: Path | None, split: str | None, scheme: Scheme, builder: Builder) -> None:
    """The image at `path` with the rows in `label`. With no label file it is background."""
    file = label or path
    if file is None or (key := str(path or file)) in builder.seen:
        return
    builder.seen.add(key)
    reference = ImageRef(path.name if path else file.stem, file, split, paired=True, path=path)
    try:
        lines = read_text(label).splitlines() if label else []
    except AnchorboxError as error:
        builder.drop_file(file, error)
        return
    rows = [(row, line) for row, line in enumerate(lines, 1) if line and not line.isspace()]
    if (size := builder.measure(reference)) is None:
        for row, _ in rows:
            builder.drop(file, row, "the image is missing or unreadable, so its size is unknown")
        if not rows:
            builder.drop(file, None, "the image is missing or unreadable")
        return
    image, (width, height) = builder.add_image(reference, *size), size
    for row, line in rows:
        try:
            name, (x1, y1, x2, y2) = _parse_row(line, scheme)
        except ValueError as error:
            builder.drop(file, row, str(error))
        else:
            builder.add_box(image, row, name, (x1 * width, y1 * height, x2 * width, y2 * height))


def _parse_row(line: str, scheme: Scheme) -> tuple[str, Box]:
    try:
        index, *values = map(float, line.split())
    except ValueError:  # Other separators, or decimal commas.
        fields = line.replace(";", " ").replace(", ", " ").split()
        cells = [field.replace(",", ".") for field in fields] if len(fields) > 1 else line.split(",")
        index, *values = map(number, cells)
    names, keypoints = scheme
    if (name := names.get(index) if names else _unnamed(index)) is None:  # type: ignore[call-overload]
        raise ValueError(f"class {index:g} is not among the {f'{len(names)} ' if names else ''}classes")
    values = values[:4] if keypoints else values
    if len(values) == 4:
        box = centred(*values)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = around(values[::2], values[1::2])
    else:
        raise ValueError(f"{len(values)} numbers follow the class; a box has 4, and a polygon 3 or more pairs")
    require_shares(values, "YOLO")
    return name, box


def _unnamed(index: float) -> str | None:
    return str(int(index)) if index.is_integer() and index >= 0 else None
