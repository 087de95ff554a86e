"""YOLO text labels: Ultralytics and Roboflow (`data.yaml`), Darknet (`obj.data`), or bare folders.

A row is `class cx cy w h` in shares of the image, or a polygon, which becomes its enclosing box. An image with no
label file is background.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from anchorbox.data.builder import Builder, Part, number
from anchorbox.data.finder import ImageRef, forward_slashes
from anchorbox.data.listing import IMAGE_SUFFIXES, Listing, split_in, walk
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

type Names = dict[int, str] | None

_NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
_ROW = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+[-+.,\deE]+){4,}\s*$", re.MULTILINE)
_FAR_OUTSIDE = 1.5  # A share beyond this is no overshoot: the row is in pixels.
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
        try:
            config = yaml.load(text, yaml.BaseLoader)  # Every value stays text, so a class called "no" is not False.
        except (yaml.YAMLError, RecursionError) as error:
            raise AnchorboxError(f"{file} is not valid YAML: {error}") from error
    config = {str(key).lower(): value for key, value in config.items()} if isinstance(config, dict) else {}
    if not config.keys() & {"names", "nc", "classes"}:
        return []
    names, parts = _declared_names(file, config.get("names")), []
    for key in ("train", "val", "valid", "validation", "test"):
        entries = config.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry not in ("null", "~"):
                read = partial(_read_entry, file, str(config.get("path", "")), str(entry), split_in(key), names)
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


def _read_entry(config: Path, base: str, entry: str, split: str | None, names: Names, builder: Builder) -> None:
    stored = str(forward_slashes(base) / forward_slashes(entry))
    if (place := _locate(config.parent, stored)) is None:
        builder.drop(config, None, f"{split}: {entry} is not there")
        return
    if place.resolve() != (config.parent / stored).resolve():
        builder.repair(config, None, f"{split}: {entry} is not there; used {place}")
    if place.is_dir():
        for folder, files in walk(place):
            _read_folder(folder, files, _label_folder(folder), split, names, builder)
        return
    for row, line in enumerate(read_text(place).splitlines(), 1):
        if not line.strip():
            continue
        image = _locate(place.parent, line)
        label = _label_of(image) if image else _locate(place.parent, str(forward_slashes(line).with_suffix(".txt")))
        if image or label:
            _read_image(image, label, split, names, builder)
        else:
            builder.drop(place, row, f"neither {line.strip()} nor its labels are there")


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
    listed = next(lists, None)
    _read_folder(home, images, folder, split, _names_in(listed) if listed else None, builder, labels)


def _read_folder(
    home: Path,
    files: list[str],
    folder: Path,
    split: str | None,
    names: Names,
    builder: Builder,
    labels: list[str] | None = None,
) -> None:
    labels = sorted(entry.name for entry in folder.iterdir()) if labels is None else labels
    by_stem = {name[:-4].lower(): folder / name for name in _label_files(labels)}
    unpaired = dict(by_stem)
    for name in files:
        if name.lower().endswith(IMAGE_SUFFIXES):
            stem = name[: name.rfind(".")].lower()
            unpaired.pop(stem, None)
            _read_image(home / name, by_stem.get(stem), split, names, builder)
    for label in unpaired.values():
        _read_image(None, label, split, names, builder)


def _read_image(path: Path | None, label: Path | None, split: str | None, names: Names, builder: Builder) -> None:
    file = label or path
    if file is None or (path or file) in builder.seen:
        return
    builder.seen.add(path or file)
    builder.declare_classes(names.values() if names else ())
    reference = ImageRef(path.name if path else file.stem, file, split, paired=True, path=path)
    try:
        rows = (
            [(row, line) for row, line in enumerate(read_text(label).splitlines(), 1) if line.strip()] if label else []
        )
    except AnchorboxError as error:
        builder.drop(file, None, str(error))
        return
    if (size := builder.measure(reference)) is None:
        for row, _ in rows:
            builder.drop(file, row, "the image is missing or unreadable, so its size is unknown")
        if not rows:
            builder.drop(file, None, "the image is missing or unreadable")
        return
    image, (width, height) = builder.add_image(reference, *size), size
    for row, line in rows:
        try:
            name, (x1, y1, x2, y2) = _parse_row(line, names)
        except ValueError as error:
            builder.drop(file, row, str(error))
        else:
            builder.add_box(image, row, name, (x1 * width, y1 * height, x2 * width, y2 * height))


def _parse_row(line: str, names: Names) -> tuple[str, tuple[float, float, float, float]]:
    fields = line.replace(";", " ").replace(", ", " ").split()
    index, *values = map(number, fields if len(fields) > 1 else line.split(","))
    if not index.is_integer() or index < 0 or (names and int(index) not in names):
        raise ValueError(f"class {index:g} is not among the {f'{len(names)} ' if names else ''}classes")
    if len(values) == 4:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise ValueError(f"{len(values)} numbers follow the class; a box has 4, and a polygon 3 or more pairs")
    if max(values) > _FAR_OUTSIDE:
        raise ValueError(f"{max(values):g} is far above 1; YOLO rows are shares of the image, not pixels")
    return names[int(index)] if names else str(int(index)), box
