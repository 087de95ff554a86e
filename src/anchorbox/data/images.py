"""Opening images. EXIF orientation is applied here and nowhere else, so every command sees the same pixels."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from anchorbox.boxes.letterbox import as_rgb_image
from anchorbox.errors import AnchorboxError


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AnchorboxError(f"{path} cannot be read as an image: {reason}") from error


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as the image is shown, from its header."""
    with _opened(path) as image:
        # A PNG would be decoded whole in search of a tag that its header lacks.
        tagged = image.format != "PNG" or "exif" in image.info
        sideways = tagged and image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if sideways else image.size


def read_image(path: Path) -> Image.Image:
    """In RGB, as it is shown."""
    with _opened(path) as image:
        return as_rgb_image(ImageOps.exif_transpose(image))
