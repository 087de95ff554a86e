"""A font for any class name, Chinese and Korean too."""

import functools
from collections.abc import Iterator
from pathlib import Path

from matplotlib import font_manager


@functools.lru_cache(maxsize=1024)
def font_for(text: str) -> tuple[Path, str]:
    """DejaVu Sans, which comes with Matplotlib, or else an installed font that has every character, and the text.

    If no font has them, those characters come back as escapes, so that two names never become the same empty boxes.
    """
    usual = font_manager.findfont("DejaVu Sans")
    for file in _candidates(usual):
        if all(_has(file, character) for character in text + "0."):
            return Path(file), text
    return Path(usual), "".join(each if _has(usual, each) else ascii(each)[1:-1] for each in text)


def _candidates(usual: str) -> Iterator[str]:
    yield usual
    # Not Matplotlib's own list, which it keeps on disk and which misses every font installed since.
    yield from sorted(file for file in font_manager.findSystemFonts() if "LastResort" not in file)


def _has(file: str, character: str) -> bool:
    try:
        font = font_manager.get_font(file)
    except OSError, RuntimeError:  # Systems hold fonts that FreeType cannot open.
        return False
    return font.scalable and font.get_char_index(ord(character)) != 0
