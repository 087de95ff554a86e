"""Pascal VOC: one XML file an image, with splits from `ImageSets/Main` or from folder names.

Corners are taken as written, so width is xmax - xmin. Objects marked difficult count like any other.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef, forward_slashes
from anchorbox.data.listing import IMAGE_SUFFIXES, Listing
from anchorbox.files import read_text

_LISTS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test", "trainval": "trainval"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FILES_TO_SNIFF = 8


def find(listing: Listing) -> list[Part]:
    parts = []
    for folder, names in listing.folders(".xml").items():
        # The lists decide the split, so no XML may be opened before they are read.
        if not listing.is_file and (lists := _split_lists(folder)):
            parts.append(Part(None, folder, partial(_read, folder, names, None), in_splits=False))
            parts += [
                Part(split, file, partial(_read_listed, folder, names, file), in_whole=False) for split, file in lists
            ]
            continue
        split = listing.split_of(folder)
        heads = (listing.peek(folder / name, split) for name in names[:_FILES_TO_SNIFF])
        if any(head is None or _is_voc(head) for head in heads):
            parts.append(Part(split, folder, partial(_read, folder, names, split)))
    return parts


def _is_voc(head: bytes) -> bool:
    text = head.replace(b"\0", b"").lower()
    return b"<annotation>" in text or b"<annotation " in text


def _split_lists(annotations: Path) -> list[tuple[str, Path]]:
    home = annotations.absolute().parent if annotations.name in ("", "..") else annotations.parent
    for pattern in ("imagesets/main/*.txt", "imagesets/*.txt"):
        files = sorted(home.glob(pattern, case_sensitive=False))
        if lists := [(_LISTS[file.stem.lower()], file) for file in files if file.stem.lower() in _LISTS]:
            return lists
    return []


def _read_listed(folder: Path, names: list[str], list_file: Path, builder: Builder) -> None:
    by_stem, listed = {name[:-4].lower(): name for name in names}, dict[str, None]()
    for row, line in enumerate(read_text(list_file).splitlines(), 1):
        if not (entry := forward_slashes(line)).name:
            continue
        stem = entry.stem if entry.suffix.lower() in (".xml", *IMAGE_SUFFIXES) else entry.name
        if name := by_stem.get(stem.lower()):
            listed[name] = None
        else:
            builder.drop(list_file, row, f"there is no {stem}.xml in {folder}")
    _read(folder, listed, None, builder)


def _read(folder: Path, names: Iterable[str], split: str | None, builder: Builder) -> None:
    for name in names:
        file = folder / name
        try:
            root = ElementTree.fromstring(file.read_bytes().lstrip())
        except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
            builder.drop(file, None, f"not readable as XML: {error}")
            continue
        if root.tag != "annotation":
            for element in root.iter():
                element.tag = element.tag.lower()
        if root.tag != "annotation":
            builder.drop(file, None, f"starts with <{root.tag}>, not Pascal VOC's <annotation>")
            continue
        reference = ImageRef((root.findtext("filename") or "").strip() or file.stem, file, split, paired=True)
        size = root.find("size")
        width, height = (None, None) if size is None else (size.findtext("width"), size.findtext("height"))
        image = builder.add_image(reference, width, height)
        for row, item in enumerate(root.findall("object"), 1):
            label, box = (item.findtext("name") or "").strip(), item.find("bndbox")
            if not label or box is None:
                builder.drop(file, row, f"the object has no <{'bndbox' if label else 'name'}>")
                continue
            try:
                builder.add_box(image, row, label, tuple(map(number, map(box.findtext, _CORNERS))))
            except ValueError as error:
                builder.drop(file, row, f"in <bndbox>, {error}")
