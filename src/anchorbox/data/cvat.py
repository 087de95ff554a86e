"""CVAT XML, for images or for video. A track gives one box in each frame where it is not `outside`."""

import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef
from anchorbox.data.listing import Listing, split_in
from anchorbox.data.shapes import Box, around, ellipse, no_area, turned
from anchorbox.data.split_lists import split_lists
from anchorbox.data.xml_files import FILES_TO_SNIFF, read_xml
from anchorbox.errors import AnchorboxError

_MOST_FRAMES = 2_000_000
_CUBOID_CORNERS = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]


def find(listing: Listing) -> list[Part]:
    parts: list[Part] = []
    for folder, names in listing.folders(".xml").items():
        if not listing.is_file and split_lists(folder):
            continue
        for place, name in enumerate(names):
            if place == FILES_TO_SNIFF and not any(part.source.parent == folder for part in parts):
                break
            head = listing.peek(file := folder / name, split := listing.split_of(file))
            if head is None or re.search(rb"<annotations[\s>]", head, re.IGNORECASE):
                parts += _parts(file, split, head or b"")
    return parts


def _parts(file: Path, split: str | None, head: bytes) -> list[Part]:
    """A project's export holds all of its subsets in one file."""
    listed = re.search(rb"<subsets>([^<]*)", head)
    subsets = {split_in(name) for name in listed[1].decode(errors="replace").splitlines()} if listed else set()
    if split or not any(subsets):
        return [Part(split, file, partial(_read, file, split, None))]
    names = sorted({subset or "train" for subset in subsets})
    whole = Part(None, file, partial(_read, file, None, None), in_splits=False)
    return [whole, *(Part(name, file, partial(_read, file, name, name), in_whole=False) for name in names)]


def _read(file: Path, split: str | None, subset: str | None, builder: Builder) -> None:
    root = read_xml(file, "annotations")
    labels = (label for label in root.iterfind("meta//labels/label") if label.find("parent") is None)
    builder.declare_classes(filter(None, (label.findtext("name", "").strip() for label in labels)))
    frames = _Frames(root, file, split, builder)
    if root.find("image") is None and subset is None:
        frames.add_all()
    row = 0
    for place, holder in enumerate((each for each in root if each.tag in ("image", "track")), 1):
        shapes = [shape for shape in holder if shape.tag not in ("tag", "attribute")]
        first, row = row + 1, row + len(shapes)
        own = split_in(holder.get("subset", ""))
        if subset not in (None, own or "train"):
            continue
        if holder.tag == "image":
            reference = ImageRef(holder.get("name", ""), file, split or own, row=place)
            image = builder.add_image(reference, holder.get("width"), holder.get("height"))
        for shape_row, shape in enumerate(shapes, first):
            try:
                if shape.get("outside") == "1":
                    raise ValueError(f"track {holder.get('id')} is marked outside in frame {shape.get('frame')}")
                if not (name := (shape.get("label") or holder.get("label") or "").strip()):
                    raise ValueError("the shape has no label")
                box = _box(shape)
                if holder.tag == "track":
                    image = frames.index(holder.get("task_id"), _whole(shape.get("frame")))
                builder.add_box(image, shape_row, name, box, _is_crowd(shape))
            except ValueError as error:
                builder.drop(file, shape_row, str(error))


class _Frames:
    """A video's frames, under the names that CVAT exports them with."""

    def __init__(self, root: Element, file: Path, split: str | None, builder: Builder) -> None:
        self._root, self._file, self._split, self._builder = root, file, split, builder
        self._indices: dict[tuple[str | None, int], int] = {}
        self._tasks = {task.findtext("id"): task for task in root.iterfind("meta/project/tasks/task")}

    def add_all(self) -> None:
        """Frames that no track crosses are background."""
        for job in (*self._root.iterfind("meta/job"), *self._root.iterfind("meta/task")):
            try:
                start, count = _whole(job.findtext("start_frame") or "0"), _whole(job.findtext("size") or "0")
                step = _whole(job.findtext("frame_filter", "").partition("=")[2] or "1") or 1
            except ValueError as error:
                self._builder.drop(self._file, None, f"frames with no track are left out: in <meta>, {error}")
                continue
            if count > _MOST_FRAMES:
                raise AnchorboxError(f"{self._file} has {count:,} frames; the limit is {_MOST_FRAMES:,}. Split it.")
            for frame in range(start, start + count * step, step):
                self.index(None, frame)

    def index(self, task_id: str | None, frame: int) -> int:
        key = task_id if task_id in self._tasks else None, frame
        if key not in self._indices:
            meta = self._tasks[task_id] if key[0] else self._root.find("meta")
            size = None if meta is None else meta.find(".//original_size")
            sides = () if size is None else (size.findtext("width"), size.findtext("height"))
            reference = ImageRef(f"frame_{frame:06d}", self._file, self._split)
            self._indices[key] = self._builder.add_image(reference, *sides)
        return self._indices[key]


def _whole(text: str | None) -> int:
    if not (value := number(text)).is_integer() or value < 0:
        raise ValueError(f"{text!r} is not a frame number")
    return int(value)


def _is_crowd(shape: Element) -> bool:
    return any(
        attribute.get("name") in ("is_crowd", "iscrowd") and (attribute.text or "").strip().lower() in ("true", "1")
        for attribute in shape
    )


def _box(shape: Element) -> Box:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name)) for name in names]

    angle = number(shape.get("rotation", "0"))
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
            return turned((x1, y1, x2, y2), angle)
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return ellipse(x, y, radius_x, radius_y, angle)
        case "mask":
            x, y, width, height = values("left", "top", "width", "height")
            return x, y, x + width, y + height
        case "polygon":
            points = list(map(number, re.split("[,;]", shape.get("points", ""))))
            return around(points[::2], points[1::2])
        case "cuboid":
            return around(*(values(*(axis + corner for corner in _CUBOID_CORNERS)) for axis in "xy"))
    raise no_area(shape.tag)
