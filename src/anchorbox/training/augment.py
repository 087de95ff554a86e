"""Random zoom, shift, flip and colour for one training image, with its boxes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.boxes.formats import clipped
from anchorbox.boxes.letterbox import GREY

MAX_ZOOM = 1.3
_SHIFT = 0.1  # Of the canvas's side, on top of any room that the zoom leaves.
_COLOUR = 0.2
_LEAST_VISIBLE = 0.4


class Sample(NamedTuple):
    pixels: NDArray[np.uint8]
    boxes: Floats
    labels: Ints
    ignore: Floats


def augment(
    image: Image.Image,
    boxes: Floats,
    labels: Ints,
    crowd: Bools,
    size: tuple[int, int],
    canvas: tuple[int, int],
    rng: np.random.Generator,
    strength: float = 1,
) -> Sample:
    """Place `image` on a `canvas` at about `size`. `boxes` are shares of the image, and come back as pixels.

    At a `strength` of 0 only the flip is left. An object that is mostly cut off becomes an ignore region: it can
    be neither learned nor called background.
    """
    zoomed = np.maximum(np.round(np.multiply(size, MAX_ZOOM ** rng.uniform(-strength, strength))), 1).astype(int)
    room = np.subtract(canvas, zoomed)
    corner = np.round(room * rng.random(2) + strength * rng.uniform(-_SHIFT, _SHIFT, 2) * canvas).astype(int)
    picture = image.resize(tuple(zoomed.tolist()), Image.Resampling.BILINEAR)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        picture = enhancer(picture).enhance(1 + strength * rng.uniform(-_COLOUR, _COLOUR))
    if rng.random() < 0.5:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
    sheet = Image.new("RGB", canvas, (GREY,) * 3)
    sheet.paste(picture, tuple(corner.tolist()))

    placed = (boxes * np.tile(zoomed, 2) + np.tile(corner, 2)).astype(np.float32)
    visible = clipped(placed, *canvas)
    whole, left = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (placed, visible))
    learned = ~crowd & (left > _LEAST_VISIBLE * whole)
    return Sample(np.asarray(sheet), visible[learned], labels[learned], visible[~learned & (left > 0)])
