"""An upright JPEG's size, from its frame header. Pillow parses every table on the way, which is most of the time that
a YOLO set takes to read."""

import re
from pathlib import Path

from anchorbox.files import read_bytes

_FRAMES, _METADATA = (0xC0, 0xC1, 0xC2), 0xE1
_SKIPPED = {0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}
# An orientation of 5 to 8 in either byte order of EXIF, or any in XMP. A chance match costs only time.
_MAY_BE_SIDEWAYS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (rb"\x01\x12.{6}\0{0,3}[\x05-\x08]", rb"\x12\x01.{6}[\x05-\x08]", rb"tiff:Orientation")
]


def upright_jpeg_size(path: Path) -> tuple[int, int] | None:
    """None for anything else, and for anything unusual."""
    head, place = read_bytes(path, 4096), 2
    if not head.startswith(b"\xff\xd8"):
        return None
    while len(segment := head[place : place + 9]) == 9 and segment[0] == 0xFF:
        if segment[1] in _FRAMES:
            size = segment[7] << 8 | segment[8], segment[5] << 8 | segment[6]
            return size if all(size) else None
        start, place = place, place + 2 + (segment[2] << 8 | segment[3])
        if place + 9 > len(head):
            head = read_bytes(path, 2 * place + 4096)
        may_turn = segment[1] == _METADATA and any(each.search(head, start, place) for each in _MAY_BE_SIDEWAYS)
        if may_turn or segment[1] not in _SKIPPED:
            break
    return None
