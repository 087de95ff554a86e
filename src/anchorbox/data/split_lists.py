"""Splits given as lists of names in an `ImageSets` folder, as Pascal VOC and KITTI have them."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import forward_slashes
from anchorbox.data.listing import IMAGE_SUFFIXES
from anchorbox.files import read_text

type ReadFiles = Callable[[Path, Iterable[str], str | None, Builder], None]

_LISTS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test", "trainval": "trainval"}


def split_lists(labels: Path) -> list[tuple[str, Path]]:
    """The lists beside this folder, each with its split."""
    home = labels.absolute().parent if labels.name in ("", "..") else labels.parent
    for pattern in ("imagesets/main/*.txt", "imagesets/*.txt"):
        files = sorted(home.glob(pattern, case_sensitive=False))
        if lists := [(_LISTS[file.stem.lower()], file) for file in files if file.stem.lower() in _LISTS]:
            return lists
    return []


def listed_parts(folder: Path, names: list[str], lists: list[tuple[str, Path]], read: ReadFiles) -> list[Part]:
    """One part for the whole folder, and one for each list."""
    return [
        Part(None, folder, partial(read, folder, names, None), in_splits=False),
        *(Part(split, file, partial(_read_listed, folder, names, file, read), in_whole=False) for split, file in lists),
    ]


def _read_listed(folder: Path, names: list[str], list_file: Path, read: ReadFiles, builder: Builder) -> None:
    by_stem, listed, suffix = {name[:-4].lower(): name for name in names}, dict[str, None](), names[0][-4:].lower()
    for row, line in enumerate(read_text(list_file).splitlines(), 1):
        if not (entry := forward_slashes(line)).name:
            continue
        stem = entry.stem if entry.suffix.lower() in (suffix, *IMAGE_SUFFIXES) else entry.name
        if name := by_stem.get(stem.lower()):
            listed[name] = None
        else:
            builder.drop(list_file, row, f"there is no {stem}{suffix} in {folder}")
    read(folder, listed, None, builder)
