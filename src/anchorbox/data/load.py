"""`load_dataset`: tell the format from the files, and read only the split that was asked for."""

import contextlib
from pathlib import Path

from anchorbox.data import coco, cvat, kitti, label_studio, labelme, table, voc, yolo
from anchorbox.data.builder import Builder, Part
from anchorbox.data.dataset import Dataset
from anchorbox.data.finder import ImageFinder
from anchorbox.data.listing import Listing, split_in
from anchorbox.errors import AnchorboxError
from anchorbox.files import PathLike

_FORMATS = {
    "Pascal VOC": voc.find,
    "COCO": coco.find,
    "YOLO": yolo.find,
    "CVAT": cvat.find,
    "LabelMe": labelme.find,
    "Label Studio": label_studio.find,
    "KITTI": kitti.find,
    "CSV": table.find,
}
_ONE_FILE_A_SPLIT = ("COCO", "CSV")
_SPLIT_ORDER = ("train", "trainval", "val", "test")


class MissingSplitError(AnchorboxError):
    """The set has labels, but not for the split that was asked for."""


def load_dataset(path: PathLike, split: str | None = None, *, images: PathLike | None = None) -> Dataset:
    """Read COCO, Pascal VOC, YOLO, CVAT, LabelMe, Label Studio, KITTI or CSV labels from a file or a folder.

    Args:
        split: "train", "val" or "test"; the others' labels are never opened. None reads every image. A set with no
            splits is all "train".
        images: Where the images are, if not with the labels.

    Returns:
        A `Dataset`. Bad rows are dropped or repaired, and listed in its `problems`.
    """
    source, folder = Path(path), None if images is None else Path(images)
    if not source.exists():
        raise AnchorboxError(f"{source} does not exist. Give a label file, or the folder of a labelled set.")
    if folder and not folder.is_dir():
        raise AnchorboxError(f"{folder} is not a folder. Give the folder that holds the images.")
    wanted = None if split is None else split_in(split) or split
    listing = Listing(source, wanted)
    found = {name: parts for name, find in _FORMATS.items() if (parts := find(listing))}
    if not found:
        raise AnchorboxError(f"{source} holds no labels that anchorbox reads: {', '.join(_FORMATS)}.")

    chosen = {name: some for name, parts in found.items() if (some := _of_split(parts, wanted, source))}
    if not chosen:
        splits = _splits([part for parts in found.values() for part in parts])
        has = f"It has: {', '.join(splits)}." if splits else "It has no splits, so all of it counts as train."
        raise MissingSplitError(f"{source} has no {split!r} split. {has} Or name that split's own file or folder.")
    if len(chosen) > 1:
        ways = " or as ".join(f"{name} ({parts[0].source})" for name, parts in chosen.items())
        raise AnchorboxError(f"{source} could be read as {ways}. Give the path of the one that you mean.")
    [(name, parts)] = chosen.items()
    if name in _ONE_FILE_A_SPLIT:
        _require_one_file_each(source, parts)

    builder = Builder(source, ImageFinder(source, folder))
    for part in parts:
        part.read(builder)
    return builder.finish(_splits(found[name]))


def load_held_out(
    path: PathLike, preferred: tuple[str, ...], *, images: PathLike | None = None
) -> tuple[str | None, Dataset]:
    """The first of these splits that has images, with its name; or else every image, with None."""
    for split in preferred:
        with contextlib.suppress(MissingSplitError):
            if data := load_dataset(path, split, images=images):
                return split, data
    return None, load_dataset(path, images=images)


def _splits(parts: list[Part]) -> tuple[str, ...]:
    names = {part.split for part in parts if part.split}
    if names and any(part.split is None and part.in_splits for part in parts):
        names.add("train")
    return (*(name for name in _SPLIT_ORDER if name in names), *sorted(names.difference(_SPLIT_ORDER)))


def _of_split(parts: list[Part], wanted: str | None, source: Path) -> list[Part]:
    splits = _splits(parts)
    if wanted is None:
        spare = "trainval" if {"train", "val"} <= set(splits) else ""
        return [part for part in parts if part.in_whole and part.split != spare]
    if not splits and wanted == split_in(source.absolute().name):
        return parts
    if wanted == "train" and "train" not in splits and "trainval" in splits:
        wanted = "trainval"
    return [part for part in parts if part.in_splits and (part.split or "train") == wanted]


def _require_one_file_each(source: Path, parts: list[Part]) -> None:
    first: dict[str, Path] = {}
    for part in parts:
        if (other := first.setdefault(part.split or "train", part.source)) != part.source:
            raise AnchorboxError(f"{source} holds both {other} and {part.source}. Give the file that you mean.")
