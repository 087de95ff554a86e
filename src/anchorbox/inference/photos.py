"""The photos of a command line: which it means, what is in them, and where their drawings go."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from anchorbox.data.images import read_images
from anchorbox.data.listing import IMAGE_SUFFIXES, walk
from anchorbox.errors import AnchorboxError
from anchorbox.inference.detector import Detector
from anchorbox.postprocessing.detections import Detections
from anchorbox.settings import Count, checked


def list_photos(paths: Iterable[Path], skip: Path | None = None) -> list[Path]:
    """Files as given, and the images in folders and below, leaving out earlier drawings in `skip`."""
    photos = []
    for path in paths:
        if not path.is_dir():
            photos.append(path)
            continue
        inside = [
            folder / name
            for folder, names in walk(path)
            if folder == path or skip is None or folder.resolve() != skip.resolve()
            for name in names
            if name.lower().endswith(IMAGE_SUFFIXES)
        ]
        if not inside:
            raise AnchorboxError(f"{path} holds no images.")
        photos += inside
    return list(dict.fromkeys(photos))


def detect_photos(
    detector: Detector, photos: Sequence[Path], score_threshold: float, batch_size: int
) -> Iterator[tuple[Image, Detections] | AnchorboxError]:
    """Each photo with what is in it, or why it cannot be read."""
    for some in itertools.batched(read_images(photos), checked(batch_size, Count, "--batch-size"), strict=False):
        readable = [photo for photo in some if isinstance(photo, Image)]
        found = iter(detector.batch(readable, score_threshold, batch_size=batch_size))
        yield from ((photo, next(found)) if isinstance(photo, Image) else photo for photo in some)


def drawing_paths(photos: Sequence[Path], folder: Path) -> list[Path]:
    """A file for each photo, under its own name. No drawing replaces a photo or another drawing."""
    if clash := next(
        (photo for photo in photos if folder.resolve() in (photo.parent.resolve(), photo.resolve().parent)), None
    ):
        raise AnchorboxError(
            f"Drawings in {folder} would replace photos such as {clash}. Choose another --draw folder."
        )
    taken, paths = set(), []
    for photo in photos:
        suffix = photo.suffix if photo.suffix.lower() in (".jpg", ".jpeg", ".png") else ".png"
        name, copy = photo.stem + suffix, 1
        while name.lower() in taken:
            name = f"{photo.stem}-{(copy := copy + 1)}{suffix}"
        taken.add(name.lower())
        paths.append(folder / name)
    return paths
