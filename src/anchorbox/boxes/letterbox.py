"""Fit an image into a network's input without distortion, and map boxes there and back."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from anchorbox.arrays import Array, constant, like, to_numpy
from anchorbox.boxes.formats import clipped, finite_boxes
from anchorbox.errors import AnchorboxError
from anchorbox.settings import Count, checked

GREY = 114


@dataclass(frozen=True, slots=True)
class Letterbox:
    """The resize and the padding that were really applied, in whole pixels. Each pair is (width, height) or (x, y).

    Example:
        >>> fit = Letterbox.fit(image_width=2000, image_height=1002, width=640, height=640)
        >>> fit.resized, fit.padding
        ((640, 321), (0, 159))
        >>> fit.invert([[32, 191, 320, 319]]).round().tolist()
        [[100.0, 100.0, 1000.0, 499.0]]
    """

    original: tuple[int, int]
    resized: tuple[int, int]
    padding: tuple[int, int]
    canvas: tuple[int, int]

    @classmethod
    def fit(cls, *, image_width: int, image_height: int, width: int, height: int, multiple: int | None = None) -> Self:
        """Scale to fit `width` x `height` and centre there, or with `multiple`, pad each side only up to one."""
        original = checked(image_width, Count, "image_width"), checked(image_height, Count, "image_height")
        canvas = checked(width, Count, "width"), checked(height, Count, "height")
        scale = min(canvas[0] / original[0], canvas[1] / original[1])
        resized = max(round(original[0] * scale), 1), max(round(original[1] * scale), 1)
        if multiple := checked(multiple, Count | None, "multiple"):
            canvas = math.ceil(resized[0] / multiple) * multiple, math.ceil(resized[1] / multiple) * multiple
        return cls(original, resized, ((canvas[0] - resized[0]) // 2, (canvas[1] - resized[1]) // 2), canvas)

    @property
    def scale(self) -> tuple[float, float]:
        """Along x and y. They differ slightly, since the resized image has whole pixels."""
        return self.resized[0] / self.original[0], self.resized[1] / self.original[1]

    def apply(self, boxes: Array) -> Array:
        """(..., 4) xyxy boxes from the image's pixels to the canvas's."""
        boxes = finite_boxes(boxes)
        return boxes * constant(self.scale * 2, boxes) + constant(self.padding * 2, boxes)

    def invert(self, boxes: Array, *, clip: bool = False) -> Array:
        """(..., 4) xyxy boxes from the canvas's pixels back to the image's. Undoes `apply`."""
        boxes = finite_boxes(boxes)
        boxes = (boxes - constant(self.padding * 2, boxes)) / constant(self.scale * 2, boxes)
        return clipped(boxes, *self.original) if clip else boxes

    def invert_points(self, points: Array) -> Array:
        """(..., 2) x, y points from the canvas's pixels back to the image's."""
        return (points - constant(self.padding, points)) / constant(self.scale, points)

    def paint(self, image: Image.Image, fill: int = GREY) -> NDArray[np.uint8]:
        """The resized RGB image on its canvas, as (H, W, 3)."""
        canvas = Image.new("RGB", self.canvas, (fill,) * 3)
        canvas.paste(image.resize(self.resized, Image.Resampling.BILINEAR), self.padding)
        return np.array(canvas)


def as_rgb_image(image: Any) -> Image.Image:
    """From a Pillow image, or a uint8 array of (H, W), (H, W, 3) or (H, W, 4)."""
    if not isinstance(image, Image.Image):
        pixels = to_numpy(image, "image")
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
            raise AnchorboxError(f"image must be uint8 with shape (H, W, 3), got {pixels.dtype} {pixels.shape}.")
        image = Image.fromarray(pixels)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion saturates everything above 255, which turns a 16-bit image white.
        pixels = np.nan_to_num(np.asarray(image, dtype=np.float32))
        image = Image.fromarray(((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).round().astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def letterbox(
    image: Any, *, width: int, height: int, multiple: int | None = None, fill: int = GREY
) -> tuple[Array, Letterbox]:
    """Resize and pad an RGB image to (height, width, 3) uint8. The `Letterbox` maps boxes there and back."""
    rgb = as_rgb_image(image)
    fit = Letterbox.fit(image_width=rgb.width, image_height=rgb.height, width=width, height=height, multiple=multiple)
    return like(fit.paint(rgb, fill), image), fit
