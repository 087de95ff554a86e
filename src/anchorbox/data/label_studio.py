"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with shapes in percent of the image."""

import io
import urllib.parse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import ImageRef
from anchorbox.data.json_files import decode_file, decode_rows, files_of
from anchorbox.data.listing import IMAGE_SUFFIXES, Listing
from anchorbox.data.shapes import Box, around_pairs, ellipse, no_area, turned

type Fields = dict[str, Any]

_GEOMETRY = {"x", "points", "rle", "sequence", "vertices", "imageDataURL"}
_DAMAGE = (ValueError, TypeError, AttributeError, LookupError, ArithmeticError)  # Any key may hold any value.


def find(listing: Listing) -> list[Part]:
    return [Part(split, file, partial(_read, file, split)) for file, split in files_of(listing, "Label Studio")]


def _read(file: Path, split: str | None, builder: Builder) -> None:
    content: Any = decode_file(file, list[msgspec.Raw] | Fields, "a Label Studio export")  # type: ignore[arg-type]
    tasks = {1: content} if isinstance(content, dict) else decode_rows(content, dict, "task", file, builder)
    images: dict[str, int] = {}
    for row, task in tasks.items():
        try:
            name, annotations = _image_name(task), _annotations(task)
        except _DAMAGE as error:
            builder.drop(file, row, f"bad task: {_cause(error)}")
            continue
        if not annotations:
            builder.drop(file, row, f"nobody has labelled {name}, so it cannot count as background")
            continue
        if name in images or len(annotations) > 1:
            builder.keep(file, row, f"{name} was labelled more than once, so its objects may count twice")
        regions = [region for annotation in annotations for region in annotation]
        if name not in images:
            sized = next((region for region in regions if region.get("original_width")), {})
            size = (sized.get("original_width"), sized.get("original_height")) if sized else ()
            images[name] = builder.add_image(ImageRef(name, file, split, row=row), *size)
        for place, region in enumerate(regions, 1):
            try:
                box = _box(region, *builder.required_size(images[name]))
                for label in _labels(region):
                    builder.add_box(images[name], row, label, box)
            except _DAMAGE as error:
                builder.drop(file, row, f"shape {place}: {_cause(error)}")


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _image_name(task: Fields) -> str:
    """The path in the task's address, which may be a URL or `/data/local-files/?d=path`."""
    data = task.get("data", task)
    addresses = {key: urllib.parse.urlsplit(value) for key, value in data.items() if isinstance(value, str)}
    paths = {
        key: urllib.parse.unquote(address.query[2:] if address.query.startswith("d=") else address.path)
        for key, address in addresses.items()
    }
    images = (path for path in paths.values() if path.lower().endswith(IMAGE_SUFFIXES))
    if name := paths.get("image") or next(images, None) or task.get("file_upload") or next(iter(paths.values()), None):
        return str(name)
    raise ValueError("it names no image")


def _annotations(task: Fields) -> list[list[Fields]]:
    """The shapes of each finished annotation. A shape's class may be in another result with the same id."""
    if "data" not in task:  # JSON-MIN has one entry for each annotation.
        lists = [value for value in task.values() if isinstance(value, list)]
        results = [each for values in lists for each in values if isinstance(each, dict) and each.keys() & _GEOMETRY]
        return [results] if results or task.get("annotation_id") else []
    annotations = []
    for annotation in task.get("annotations") or task.get("completions") or ():
        if not annotation.get("was_cancelled"):
            regions: dict[object, Fields] = {}
            for place, result in enumerate(annotation["result"]):
                regions.setdefault(result.get("id") or place, {}).update(result, **result.get("value", {}))
            annotations.append([region for region in regions.values() if region.keys() & _GEOMETRY])
    return annotations


def _labels(region: Fields) -> list[str]:
    given = next((value for key, value in region.items() if key.endswith("labels") and value), region.get("choices"))
    if not isinstance(given, list) or not given:
        raise ValueError("it has no label")
    return [str(label).strip() for label in given]


def _box(region: Fields, width: int, height: int) -> Box:
    def at(x: Any, y: Any) -> tuple[float, float]:
        return float(x) * width / 100, float(y) * height / 100

    angle = float(region.get("rotation") or 0)
    if "rle" in region:
        return _around_brush(bytes(list(region["rle"])), width)
    if "points" in region:
        return around_pairs([at(x, y) for x, y in region["points"]])
    if "vertices" in region and region.get("closed"):
        return around_pairs([at(vertex["x"], vertex["y"]) for vertex in region["vertices"]])
    if "radiusX" in region:
        return ellipse(*at(region["x"], region["y"]), *at(region["radiusX"], region["radiusY"]), angle)
    if "vertices" in region or ("x" in region and "height" not in region):
        raise no_area(region.get("type", "keypoint"))
    (x, y), (across, down) = at(region["x"], region["y"]), at(region["width"], region["height"])
    return turned((x, y, x + across, y + down), angle, pivot=(x, y))


def _around_brush(code: bytes, width: int) -> Box:
    corners = []
    for start, stop in _painted_runs(code):
        (top, left), (bottom, right) = divmod(start // 4, width), divmod((stop - 1) // 4, width)  # Pixels are RGBA.
        corners += [(left, top), (right + 1, bottom + 1)] if top == bottom else [(0, top), (width, bottom + 1)]
    return around_pairs(corners)


def _painted_runs(code: bytes) -> Iterator[tuple[int, int]]:
    """Where the values are not 0. The code is a stream of bits: a header, then runs of one value or of many."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in code))

    def take(count: int) -> int:
        if len(digits := bits.read(count)) < count:
            raise ValueError("its brush mask is cut short")
        return int(digits, 2)

    total, value_bits, length_bits, place = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)], 0
    while place < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            if take(value_bits):
                yield place, place + step
            place += step
