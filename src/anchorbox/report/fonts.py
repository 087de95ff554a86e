"""A font for any class name, Chinese and Korean too."""

import functools
from pathlib import Path

from matplotlib import font_manager


@functools.lru_cache(maxsize=1024)
def font_for(text: str) -> tuple[Path, str]:
    """DejaVu Sans, which comes with Matplotlib, or else an installed font that has every character, and the text.

    If no font has them, those characters come back as escapes, so that two names never become the same empty boxes.
    """
    usual = font_manager.findfont("DejaVu Sans")
    others = sorted({entry.fname for entry in font_manager.fontManager.ttflist if "LastResort" not in entry.fname})
    for file in (usual, *others):
        if all(_has(file, character) for character in text + "0."):
            return Path(file), text
    return Path(usual), "".join(each if _has(usual, each) else ascii(each)[1:-1] for each in text)


def _has(file: str, character: str) -> bool:
    return font_manager.get_font(file).get_char_index(ord(character)) != 0
