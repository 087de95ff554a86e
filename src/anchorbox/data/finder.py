"""Find the image that a label names, though its stored path may be stale, from Windows, or in another letter case."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from anchorbox.data.listing import IMAGE_SUFFIXES, split_in, walk

_IMAGE_FOLDER = re.compile(r"image|img|jpe?g|png|photo|picture|frame", re.IGNORECASE)


class ImageRef(NamedTuple):
    name: str
    label_file: Path
    split: str | None = None
    paired: bool = False  # The label file describes this image alone, so the two probably share a stem.
    path: Path | None = None  # Set when the reader has found it already.


def forward_slashes(name: str) -> PurePosixPath:
    return PurePosixPath(name.strip().replace("\\", "/"))


class ImageFinder:
    """Folders are listed on the first miss, so work on labels alone never touches them."""

    def __init__(self, data: Path, images: Path | None) -> None:
        self._data, self._images = data, images

    def find(self, image: ImageRef) -> Path | None:
        if image.path is not None:
            return image.path
        given = forward_slashes(image.name)
        # Tools leave the name inside a label stale when its files are renamed, so the label's own stem comes first.
        if image.paired and (found := self._by_stem(image.label_file.stem, given, image)):
            return found
        direct = (self._images or image.label_file.parent) / given
        if not (self._images and given.is_absolute()) and direct.is_file():
            return direct
        return self._by_stem(given.stem if given.suffix.lower() in IMAGE_SUFFIXES else given.name, given, image)

    def _by_stem(self, stem: str, given: PurePosixPath, image: ImageRef) -> Path | None:
        """The image with this stem whose path is most like the label's; None if there is none, or two are as like."""
        own = image.split or (split_in(image.label_file.name) if self._data.is_file() else None)
        options = [
            path
            for path, split in self._index.get(stem.lower(), ())
            if split is None or own is None or split in own or own in split
        ]
        if len(options) < 2:
            return options[0] if options else None
        hints = {part.lower() for part in (*given.parts[:-1], *image.label_file.parts)}
        likeness = [
            (
                len(hints.intersection(part.lower() for part in path.parent.parts)),
                path.parent == image.label_file.parent or path.parent.name.lower() in ("images", "jpegimages"),
                path.name == given.name,
            )
            for path in options
        ]
        return options[likeness.index(max(likeness))] if likeness.count(max(likeness)) == 1 else None

    @cached_property
    def _index(self) -> dict[str, list[tuple[Path, str | None]]]:
        index: dict[str, list[tuple[Path, str | None]]] = defaultdict(list)

        def add(base: Path, folder: Path, names: list[str]) -> None:
            split = split_in(str(folder.relative_to(base)))
            for name in names:
                if name.lower().endswith(IMAGE_SUFFIXES):
                    index[name[: name.rfind(".")].lower()].append((folder / name, split))

        if root := self._images or (self._data if self._data.is_dir() else None):
            for folder, names in walk(root):
                add(root, folder, names)
        if self._images or index:
            return index
        # The labels stand alone: look beside them, then one level up, but only in folders named for images or a split.
        home = self._data.absolute().parent
        for base in (home, home.parent) if self._data.is_file() else (home,):
            entries = sorted(base.iterdir())
            if base == home and self._data.is_file():
                add(base, base, [entry.name for entry in entries])
            for entry in entries:
                if (_IMAGE_FOLDER.search(entry.name) or split_in(entry.name)) and entry.is_dir():
                    for folder, names in walk(entry):
                        add(base, folder, names)
            if index:
                break
        return index
