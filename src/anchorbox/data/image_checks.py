"""Whether a set's images are where, and of the size, that its labels say. Only headers are read."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from anchorbox.data.finder import ImageFinder, ImageRef, lies_at
from anchorbox.data.images import image_size
from anchorbox.data.problems import Problem
from anchorbox.errors import AnchorboxError


def check_images(images: Sequence[ImageRef], sizes: Iterable[list[int]], finder: ImageFinder) -> list[Problem]:
    """Labels may come without their images. Only where some are there is a missing one a problem."""
    if not any(map(finder.is_near, images)):
        return []
    problems, located = [], []
    for image, stated in zip(images, sizes, strict=True):
        if image.path or not all(stated):  # Its reader has seen to it.
            continue
        located.append(image._replace(path=(path := finder.find(image))))
        cause = None if path else not_found(image)
        with contextlib.suppress(AnchorboxError):  # A broken image matters only once its pixels are needed.
            if path and (real := image_size(path)) != tuple(stated):
                cause = other_size(path, stated, real)
        if cause:
            problems.append(Problem(image.label_file, image.row, "kept", cause))
    return problems + stale_paths(located) if any(image.path for image in located) else []


def not_found(image: ImageRef) -> str:
    return f"the image {image.name} was not found"


def other_size(path: Path, stated: Sequence[int], real: Sequence[int]) -> str:
    return "the labels say {} x {}, but {} is {} x {} as shown".format(*stated, path, *real)


def stale_paths(images: Iterable[ImageRef]) -> list[Problem]:
    """One problem for each label file whose images were found elsewhere: a folder that moved holds many."""
    moved = defaultdict(list)
    for image in images:
        if image.path and image.path != image.label_file and not lies_at(image.path, image.name):
            moved[image.label_file].append(image)
    problems = []
    for file, (first, *others) in moved.items():
        more = f", and likewise for {len(others):,} more" * bool(others)
        problems.append(Problem(file, first.row, "repaired", f"{first.name} is not there; used {first.path}{more}"))
    return problems
