"""What a folder holds, and which split a path belongs to. Names are enough, so no split is opened unasked."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from anchorbox.errors import AnchorboxError
from anchorbox.files import read_bytes

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jfif", ".avif", ".gif", ".ppm", ".pgm")
PEEK_BYTES = 1 << 16

_SPLIT_WORD = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|id|idation)?(?:set)?(?![a-z])")


@functools.lru_cache(maxsize=4096)
def split_in(text: str) -> str | None:
    """The last split that a name or relative path mentions: "valid" and "instances_val2017" both give "val"."""
    words = _SPLIT_WORD.findall(text.lower())
    return words[-1] if words else None


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder below this one with its file names, sorted. Hidden ones, and links walked already, are skipped."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


class Listing:
    """The files of DATA, by lower-case suffix. For a single file, just that."""

    def __init__(self, path: Path, wanted: str | None) -> None:
        self.is_file = path.is_file()
        self.root, self.wanted = path.parent if self.is_file else path, wanted
        self._files: dict[str, list[tuple[Path, str]]] = defaultdict(list)
        for folder, names in [(path.parent, [path.name])] if self.is_file else walk(path):
            for name in names:
                self._files[name[name.rfind(".") :].lower()].append((folder, name))

    def files(self, *suffixes: str) -> list[Path]:
        return [folder / name for suffix in suffixes for folder, name in self._files.get(suffix, ())]

    def folders(self, *suffixes: str) -> dict[Path, list[str]]:
        """The names of those files, by folder."""
        grouped = defaultdict(list)
        for suffix in suffixes:
            for folder, name in self._files.get(suffix, ()):
                grouped[folder].append(name)
        return grouped

    def split_of(self, path: Path) -> str | None:
        """From the names below the root. A file that the user named outright has no split."""
        return None if self.is_file else split_in(str(path.relative_to(self.root)))

    def may_open(self, split: str | None) -> bool:
        return self.wanted is None or split is None or self.wanted in (split, split.removesuffix("val"))

    def peek(self, path: Path, split: str | None) -> bytes | None:
        """The start of a file, to tell its format; None if it belongs to a split that was not asked for."""
        if not self.may_open(split):
            return None
        try:  # Without its zeros UTF-16 is recognised too, and its reader can say what is wrong with it.
            return read_bytes(path, PEEK_BYTES).replace(b"\0", b"")
        except AnchorboxError:
            if self.is_file:
                raise
            return b""
