"""What the three JSON formats share: telling them apart, and decoding so that a bad row is dropped alone."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from anchorbox.data.builder import Builder
from anchorbox.data.listing import PEEK_BYTES, Listing
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

type Kind = Literal["COCO", "LabelMe", "Label Studio"]

_NON_NUMBERS = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_LABEL_STUDIO = re.compile(rb'"(from_name|original_width|completed_by|annotation_id)"\s*:')
_LABELME = re.compile(rb'"(imagePath|imageData)"\s*:|"shapes"\s*:\s*\[\s*[]{]')
_LISTS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def files_of(listing: Listing, kind: Kind) -> list[tuple[Path, str | None]]:
    """The files of this kind with their splits, and those of other splits, which stay unopened."""
    files = []
    for file in listing.files(".json"):
        head = listing.peek(file, split := listing.split_of(file))
        if head is None or _kind(head, "COCO" if listing.is_file else None) == kind:
            files.append((file, split))
    return files


def _kind(head: bytes, otherwise: Kind | None) -> Kind | None:
    lists = set(_LISTS.findall(head))
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        return "Label Studio" if b"annotations" in lists or _LABEL_STUDIO.search(head) else otherwise
    # Categories alone are the notes that come with Label Studio's YOLO export.
    if b"images" in lists or (lists == {b"categories"} and len(head) == PEEK_BYTES):
        return "COCO"
    if _LABELME.search(head):
        return "LabelMe"
    return "Label Studio" if _LABEL_STUDIO.search(head) else "COCO" if b"annotations" in lists else otherwise


def decode_file[T](file: Path, layout: type[T], expected: str) -> T:
    text = read_text(file)
    try:
        try:
            return msgspec.json.decode(text, type=layout)
        except msgspec.DecodeError:  # Python's json writes NaN and Infinity, though JSON has no such words.
            return msgspec.json.decode(_NON_NUMBERS.sub(lambda match: match[1] or "null", text), type=layout)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise AnchorboxError(f"{file} is not {expected}: {error}") from error


def decode_rows[T](raws: list[msgspec.Raw], layout: type[T], what: str, file: Path, builder: Builder) -> dict[int, T]:
    decode, rows = msgspec.json.Decoder(layout, strict=False).decode, {}
    for row, raw in enumerate(raws, 1):
        try:
            rows[row] = decode(raw)
        except (msgspec.MsgspecError, RecursionError) as error:
            builder.drop(file, row, f"bad {what}: {error}")
    return rows
