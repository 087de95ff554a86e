"""Opening images. EXIF orientation is applied here and nowhere else, so every command sees the same pixels."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from PIL import ExifTags, Image, ImageOps

from anchorbox.boxes.letterbox import as_rgb_image
from anchorbox.data.jpeg_size import upright_jpeg_size
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

# Pillow goes by content, not by name, and would hand PostScript to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")


class _LabelMe(msgspec.Struct, rename="camel"):
    image_data: bytes


def _embedded(path: Path) -> io.BytesIO:
    return io.BytesIO(msgspec.json.decode(read_text(path), type=_LabelMe).image_data)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(_embedded(path) if path.suffix.lower() == ".json" else path, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AnchorboxError(f"{path} cannot be read as an image: {reason}") from error


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as the image is shown, from its header."""
    if size := upright_jpeg_size(path):
        return size
    with _opened(path) as image:
        # A PNG would be decoded whole in search of a tag that its header lacks.
        tagged = image.format != "PNG" or "exif" in image.info
        sideways = tagged and image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if sideways else image.size


def read_image(path: Path) -> Image.Image:
    """In RGB, as it is shown."""
    with _opened(path) as image:
        return as_rgb_image(ImageOps.exif_transpose(image))


def read_images(paths: Iterable[Path]) -> Iterator[Image.Image | AnchorboxError]:
    """Each image in turn, or why it cannot be read. A few are decoded ahead, on other threads."""

    def attempt(path: Path) -> Image.Image | AnchorboxError:
        try:
            return read_image(path)
        except AnchorboxError as error:
            return error

    threads = min(os.process_cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(attempt, paths, buffersize=2 * threads)
