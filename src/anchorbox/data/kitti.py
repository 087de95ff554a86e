"""KITTI: one text file an image. A row is the class, three numbers, the corners in pixels, and the 3D box."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef
from anchorbox.data.listing import Listing
from anchorbox.data.split_lists import listed_parts, split_lists
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

_ROW = re.compile(rb"^(?:\xef\xbb\xbf)?[^\s\d:#+.-][^\s:]*(?:[ \t]+[-+.,\deE]+){14,15}\s*$", re.MULTILINE)
_FILES_TO_SNIFF = 32


def find(listing: Listing) -> list[Part]:
    parts = []
    for folder, names in listing.folders(".txt").items():
        split, official = listing.split_of(folder), folder.name.lower() == "label_2"
        # The official test list numbers the unlabelled images anew, so its names are those of training files.
        lists = [each for each in split_lists(folder.parent) if each[0] != "test"] if official else []
        if lists and not listing.is_file:
            parts += listed_parts(folder, names, lists, _read)
            continue
        heads = (listing.peek(folder / name, split) for name in names[:_FILES_TO_SNIFF])
        if any(_ROW.search(head) if head is not None else "label" in str(folder).lower() for head in heads):
            parts.append(Part(split, folder, partial(_read, folder, names, split)))
    return parts


def _read(folder: Path, names: Iterable[str], split: str | None, builder: Builder) -> None:
    for name in names:
        file = folder / name
        try:
            lines = read_text(file).splitlines()
        except AnchorboxError as error:
            builder.drop_file(file, error)
            continue
        image = builder.add_image(ImageRef(file.stem, file, split or "train", paired=True))
        for row, line in enumerate(lines, 1):
            if not (fields := line.split()):
                continue
            try:
                if len(fields) not in (15, 16):
                    raise ValueError(f"the row has {len(fields)} fields; KITTI's have 15")
                x1, y1, x2, y2 = map(number, fields[4:8])
                builder.add_box(image, row, None if fields[0].lower() == "dontcare" else fields[0], (x1, y1, x2, y2))
            except ValueError as error:
                builder.drop(file, row, str(error))
