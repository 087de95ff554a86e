"""Find the image that a label names, though its stored path may be stale, from Windows, or in another letter case."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from anchorbox.data.listing import IMAGE_SUFFIXES, split_in, walk

_IMAGE_FOLDER = re.compile(r"image|img|jpe?g|png|photo|picture|frame", re.IGNORECASE)
_USUAL_FOLDERS = ("images", "jpegimages", "image_2")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before the name of an upload.


class ImageRef(NamedTuple):
    name: str
    label_file: Path
    split: str | None = None
    paired: bool = False  # The label file describes this image alone, so the two probably share a stem.
    path: Path | None = None  # Set when the reader has found it already.
    row: int | None = None  # Where the label file first names it.
    embedded: bool = False  # The label file holds a copy of the image.


def forward_slashes(name: str) -> PurePosixPath:
    return PurePosixPath(name.strip().replace("\\", "/"))


def lies_at(found: Path, stored: str) -> bool:
    """Whether a stored path, from whichever folder it is meant to start at, leads to this file."""
    folders = [part.lower() for part in forward_slashes(stored).parts[:-1] if part != ".."]
    return not folders or [part.lower() for part in found.absolute().parts[-1 - len(folders) : -1]] == folders


def _stems(image: ImageRef) -> tuple[str, str, str]:
    """The label file's own, the image's as stored, and the image's before it was uploaded."""
    name = image.name.strip().replace("\\", "/").rpartition("/")[2].lower()
    stem = name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
    return image.label_file.stem.lower() if image.paired else stem, stem, _UPLOAD_PREFIX.sub("", stem)


def _is_named_for_images(name: str) -> bool:
    """A long name that merely mentions a test or an image is some other project's."""
    return len(re.findall("[a-z]+", name.lower())) <= 3 and bool(_IMAGE_FOLDER.search(name) or split_in(name))


class ImageFinder:
    """Lists the folders that may hold images once, on the first miss."""

    def __init__(self, data: Path, images: Path | None) -> None:
        self._data, self._images = data, images

    def find(self, image: ImageRef) -> Path | None:
        if image.path is not None:
            return image.path
        given, (own, stem, original) = forward_slashes(image.name), _stems(image)
        # Tools leave the name inside a label stale when its files are renamed, so the label's own stem comes first.
        if image.paired and (found := self._by_stem(own, given, image)):
            return found
        direct = (self._images or image.label_file.parent) / given
        if not (self._images and given.is_absolute()) and direct.is_file():
            return direct
        found = self._by_stem(stem, given, image) or self._by_stem(original, given, image)
        return found or (image.label_file if image.embedded else None)

    def is_near(self, image: ImageRef) -> bool:
        """Whether its path leads to a file, or one of its name is around. Far quicker than `find`."""
        if os.path.isabs(image.name) and os.path.isfile(image.name):  # noqa: PTH113, PTH117
            return True
        return bool(self._index) and any(stem in self._index for stem in _stems(image))

    def _by_stem(self, stem: str, given: PurePosixPath, image: ImageRef) -> Path | None:
        """The image with this stem whose path is most like the label's; None if there is none, or two are as like."""
        own = image.split or (split_in(image.label_file.name) if self._data.is_file() else None)
        options = [
            folder / name
            for folder, name, split in self._index.get(stem, ())
            if split is None or own is None or split in own or own in split
        ]
        if len(options) < 2:
            return options[0] if options else None
        hints = {part.lower() for part in (*given.parts[:-1], *image.label_file.parts)}
        likeness = [
            (
                len(hints.intersection(part.lower() for part in path.parent.parts)),
                path.parent == image.label_file.parent or path.parent.name.lower() in _USUAL_FOLDERS,
                path.name == given.name,
            )
            for path in options
        ]
        return options[likeness.index(max(likeness))] if likeness.count(max(likeness)) == 1 else None

    @cached_property
    def _index(self) -> dict[str, list[tuple[Path, str, str | None]]]:
        index: dict[str, list[tuple[Path, str, str | None]]] = defaultdict(list)

        def add(base: Path, folder: Path, names: list[str]) -> None:
            split = split_in(str(folder.relative_to(base)))
            for name in names:
                if name.lower().endswith(IMAGE_SUFFIXES):
                    index[name[: name.rfind(".")].lower()].append((folder, name, split))

        if root := self._images or (self._data if self._data.is_dir() else None):
            for folder, names in walk(root):
                add(root, folder, names)
        if self._images or index:
            return index
        # The labels stand alone: look beside them, then one level up, but only in folders named for images or a split.
        home = self._data.absolute().parent
        for base in (home, home.parent) if self._data.is_file() else (home,):
            entries = sorted(base.glob("*"))  # Empty for a folder that may not be listed.
            if base == home and self._data.is_file():
                add(base, base, [entry.name for entry in entries])
            for entry in entries:
                if _is_named_for_images(entry.name) and entry.is_dir():
                    for folder, names in walk(entry):
                        add(base, folder, names)
            if index:
                break
        return index
