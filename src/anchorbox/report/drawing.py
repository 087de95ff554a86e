"""Detections drawn on their photo."""

import functools
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from anchorbox.files import write_atomically
from anchorbox.postprocessing.detections import Detections
from anchorbox.report.fonts import font_for
from anchorbox.report.style import colour


def draw_detections(image: Image.Image, found: Detections, class_names: Sequence[str]) -> Image.Image:
    """A copy of the photo with each box, class and probability. The best are drawn last, so they lie on top."""
    picture, host = image.copy(), found.numpy()
    pen, line = ImageDraw.Draw(picture), max(round(max(picture.size) / 400), 1)
    rows = list(zip(host.xyxy.tolist(), host.scores.tolist(), host.labels.tolist(), strict=True))[::-1]
    for box, _, label in rows:
        pen.rectangle(box, outline=colour(label), width=line)
    for (x, y, _, _), score, label in rows:
        file, name = font_for(" ".join(class_names[label].split()))
        text, font = f"{name} {score:.2f}", _sized(file, max(6 * line, 9))
        width, height = font.getlength(text) + 2 * line, sum(font.getmetrics())
        x, y = max(min(x, picture.width - width), 0), max(y - height, 0)
        pen.rectangle((x, y, x + width, y + height), fill=colour(label))
        pen.text((x + line, y), text, fill="white", font=font)
    return picture


def save_image(image: Image.Image, path: Path) -> None:
    content = io.BytesIO()
    image.save(content, Image.registered_extensions()[path.suffix.lower()], quality=92)
    write_atomically(path, content.getvalue())


@functools.lru_cache(maxsize=64)
def _sized(file: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)
