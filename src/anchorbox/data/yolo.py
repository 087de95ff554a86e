"""Where a YOLO set keeps its files: Ultralytics and Roboflow (`data.yaml`), Darknet (`obj.data`), or bare folders."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from anchorbox.data.builder import Builder, Part
from anchorbox.data.finder import ImageRef, forward_slashes
from anchorbox.data.image_checks import stale_paths
from anchorbox.data.listing import IMAGE_SUFFIXES, Listing, split_in, walk
from anchorbox.data.yolo_rows import Names, Scheme, read_labels
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text
from anchorbox.yaml_text import parse_yaml

_NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
_ROW = re.compile(rb"^[^\w\n]*+\d+(\.0*)?((?:[ \t;]++|, *+)[-+.\deE]++){4,}+[ \t;,]*+\r?$", re.MULTILINE)
_FILES_TO_SNIFF = 32


def find(listing: Listing) -> list[Part]:
    configs = {file: parts for file in listing.files(".yaml", ".yml", ".data") if (parts := _from_config(file))}
    if len(configs) > 1:
        raise AnchorboxError(f"{listing.root} holds {' and '.join(map(str, configs))}. Give the one that you mean.")
    return next(iter(configs.values()), None) or _from_folders(listing)


def _from_config(file: Path) -> list[Part]:
    text = read_text(file)
    if not re.search(r"^\s*(train|val|valid|test)\s*[:=]", text, re.MULTILINE | re.IGNORECASE):
        return []
    config: Any = dict(re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", text, re.MULTILINE))
    if file.suffix.lower() != ".data":
        config = parse_yaml(text, file, yaml.BaseLoader)  # Every value stays text, so a class called "no" is not False.
    config = {str(key).lower(): value for key, value in config.items()} if isinstance(config, dict) else {}
    if not config.keys() & {"names", "nc", "classes"}:
        return []
    scheme, parts = Scheme(_declared_names(file, config.get("names")), keypoints="kpt_shape" in config), []
    for key in ("train", "val", "valid", "validation", "test"):
        entries = config.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry not in ("null", "~"):
                read = partial(_read_entry, file, str(config.get("path", "")), str(entry), split_in(key), scheme)
                parts.append(Part(split_in(key), file, read))
    return parts


def _declared_names(file: Path, names: Any) -> Names:
    if isinstance(names, str) and names:
        if not (listed := _locate(file.parent, names)):
            raise AnchorboxError(f"{file} takes its class names from {names}, which is not there.")
        return _names_in(listed)
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate(names or ())
        return dict(sorted((int(index), str(name)) for index, name in pairs)) or None
    except ValueError as error:
        raise AnchorboxError(f"{file}: names must be a list, or a map from class numbers to names.") from error


def _names_in(file: Path) -> Names:
    return dict(enumerate(line.strip() for line in read_text(file).splitlines() if line.strip())) or None


def _locate(home: Path, stored: str) -> Path | None:
    """The path as stored, or else the longest end of it that exists beside the file that names it."""
    parts = forward_slashes(stored).parts
    starts = list(range(max(len(parts), 1)))
    if parts[:1] == ("..",):  # Roboflow writes ../train for a folder beside its config; ../train may be another set's.
        starts[:2] = starts[1::-1]
    split = split_in(forward_slashes(stored).parent.name)
    for start in starts:
        # Cutting val/images down to images would hand one split the images of another.
        if start and split and split_in("/".join(parts[start:])) is None:
            break
        if (option := home.joinpath(*parts[start:])).exists():
            return option
    return None


def _read_entry(config: Path, base: str, entry: str, split: str | None, scheme: Scheme, builder: Builder) -> None:
    builder.declare_classes((scheme.names or {}).values())
    stored = str(forward_slashes(base) / forward_slashes(entry))
    if (place := _locate(config.parent, stored)) is None:
        builder.drop(config, None, f"{split}: {entry} is not there")
        return
    if place.resolve() != (config.parent / stored).resolve():
        builder.repair(config, None, f"{split}: {entry} is not there; used {place}")
    if place.is_dir():
        for folder, files in walk(place):
            _read_folder(folder, files, _label_folder(folder), split, scheme, builder)
        return
    listed = []
    for row, line in enumerate(read_text(place).splitlines(), 1):
        if not line.strip():
            continue
        image = _locate(place.parent, line)
        listed.append(ImageRef(line.strip(), place, path=image, row=row))
        label = _label_of(image) if image else _locate(place.parent, str(forward_slashes(line).with_suffix(".txt")))
        if image or label:
            read_labels(image, label, split, scheme, builder)
        else:
            builder.drop(place, row, f"neither {line.strip()} nor its labels are there")
    builder.problems += stale_paths(listed)


def _label_folder(images: Path) -> Path:
    """The last `images` in the path becomes `labels`, if that exists; otherwise labels lie beside their images."""
    for ancestor in (images, *images.parents):
        if ancestor.name.lower() in ("images", "jpegimages"):
            for labels in ancestor.parent.glob("labels", case_sensitive=False):
                if (folder := labels / images.relative_to(ancestor)).is_dir():
                    return folder
    return images


def _label_of(image: Path) -> Path | None:
    folder = _label_folder(image.parent)
    return next((file for suffix in (".txt", ".TXT") if (file := folder / (image.stem + suffix)).is_file()), None)


def _label_files(names: list[str]) -> Iterator[str]:
    for name in names:
        if name.lower().endswith(".txt") and name.lower() not in _NAME_FILES and not name.lower().startswith("readme"):
            yield name


def _from_folders(listing: Listing) -> list[Part]:
    images, parts = listing.folders(*IMAGE_SUFFIXES), []
    folder_of = {_label_folder(folder): folder for folder in images}
    for folder, files in listing.folders(".txt").items():
        split, files = listing.split_of(folder), list(_label_files(files))
        heads = (listing.peek(folder / name, split) for name in files[:_FILES_TO_SNIFF])
        if any(_ROW.search(head) if head is not None else folder in folder_of for head in heads):
            home = folder_of.get(folder, folder)
            read = partial(_read_bare, listing.root, home, sorted(images.get(home, [])), folder, files, split)
            parts.append(Part(split, folder, read))
    return parts


def _read_bare(
    root: Path, home: Path, images: list[str], folder: Path, labels: list[str], split: str | None, builder: Builder
) -> None:
    places = [folder, *(parent for parent in folder.parents if parent.is_relative_to(root)), root.parent]
    lists = (
        file
        for place in places
        for pattern in (*_NAME_FILES, "*.names")
        for file in place.glob(pattern, case_sensitive=False)
    )
    names = _names_in(listed) if (listed := next(lists, None)) else None
    builder.declare_classes((names or {}).values())
    _read_folder(home, images, folder, split, Scheme(names), builder, labels)


def _read_folder(
    home: Path,
    files: list[str],
    folder: Path,
    split: str | None,
    scheme: Scheme,
    builder: Builder,
    labels: list[str] | None = None,
) -> None:
    labels = sorted(os.listdir(folder)) if labels is None else labels  # noqa: PTH208
    by_stem = {name[:-4].lower(): folder / name for name in _label_files(labels)}
    unpaired = dict(by_stem)
    for name in files:
        if name.lower().endswith(IMAGE_SUFFIXES):
            stem = name[: name.rfind(".")].lower()
            unpaired.pop(stem, None)
            read_labels(home / name, by_stem.get(stem), split, scheme, builder)
    for label in unpaired.values():
        read_labels(None, label, split, scheme, builder)
