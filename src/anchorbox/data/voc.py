"""Pascal VOC: one XML file an image, with splits from `ImageSets/Main` or from folder names.

Corners are taken as written, so width is xmax - xmin. Objects marked difficult count like any other.
"""

import math
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef
from anchorbox.data.listing import Listing
from anchorbox.data.shapes import Box, around, centred, turned
from anchorbox.data.split_lists import listed_parts, split_lists
from anchorbox.data.xml_files import FILES_TO_SNIFF, read_xml
from anchorbox.errors import AnchorboxError


def find(listing: Listing) -> list[Part]:
    parts = []
    for folder, names in listing.folders(".xml").items():
        # The lists decide the split, so no XML may be opened before they are read.
        if not listing.is_file and (lists := split_lists(folder)):
            parts += listed_parts(folder, names, lists, _read)
            continue
        split = listing.split_of(folder)
        heads = (listing.peek(folder / name, split) for name in names[:FILES_TO_SNIFF])
        if any(head is None or re.search(rb"<annotation[\s>]", head, re.IGNORECASE) for head in heads):
            parts.append(Part(split, folder, partial(_read, folder, names, split)))
    return parts


def _read(folder: Path, names: Iterable[str], split: str | None, builder: Builder) -> None:
    for name in names:
        file = folder / name
        try:
            root = read_xml(file, "annotation")
        except AnchorboxError as error:
            builder.drop_file(file, error)
            continue
        reference = ImageRef((root.findtext("filename") or "").strip() or file.stem, file, split, paired=True)
        size = root.find("size")
        width, height = (None, None) if size is None else (size.findtext("width"), size.findtext("height"))
        image = builder.add_image(reference, width, height)
        for row, item in enumerate(root.findall("object"), 1):
            try:
                if not (label := (item.findtext("name") or "").strip()):
                    raise ValueError("the object has no <name>")
                builder.add_box(image, row, label, _box(item))
            except ValueError as error:
                builder.drop(file, row, str(error))


def _box(item: Element) -> Box:
    if (box := item.find("bndbox")) is not None:
        text = box.findtext
        try:
            corners = float(text("xmin", "")), float(text("ymin", "")), float(text("xmax", "")), float(text("ymax", ""))
        except ValueError:  # Decimal commas, or a fault to name.
            corners = number(text("xmin")), number(text("ymin")), number(text("xmax")), number(text("ymax"))
        if (attributes := item.find("attributes")) is None:
            return corners
        angle = attributes.findtext("attribute[name='rotation']/value")  # As CVAT writes a rotated box.
        return turned(corners, number(angle or "0"))
    if (box := item.find("robndbox")) is not None:
        x, y, width, height, radians = (number(box.findtext(name)) for name in ("cx", "cy", "w", "h", "angle"))
        return turned(centred(x, y, width, height), math.degrees(radians))
    if (polygon := item.find("polygon")) is not None:
        return around(*([number(each.text) for each in polygon.iter() if each.tag[0] == axis] for axis in "xy"))
    raise ValueError("the object has no <bndbox>")
