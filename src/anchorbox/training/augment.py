"""Random zoom, shift, flip and colour for training images, alone or four to a canvas, with their boxes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.boxes.letterbox import GREY

MAX_ZOOM = 1.3
MOSAIC_IMAGES = 4
_SHIFT = 0.1  # Of the tile's side, on top of any room that the zoom leaves.
_COLOUR = 0.2
_TINT = 0.0
_LEAST_VISIBLE = 0.4
_VFLIP = 0


class Source(NamedTuple):
    """`boxes` are shares of the image, and `size` is the image's at no zoom."""

    image: Image.Image
    boxes: Floats
    labels: Ints
    crowd: Bools
    size: tuple[int, int]


class Sample(NamedTuple):
    pixels: NDArray[np.uint8]
    boxes: Floats
    labels: Ints
    ignore: Floats


def augment(sources: Sequence[Source], canvas: tuple[int, int], rng: np.random.Generator) -> Sample:
    """One source fills the canvas; four share it as a mosaic.

    An object that is mostly cut off becomes an ignore region: it can be neither learned nor called background.
    """
    width, height = canvas
    tiles = [(0, 0, width, height)]
    if len(sources) == MOSAIC_IMAGES:
        x, y = np.round(rng.uniform(0.25, 0.75, 2) * canvas).astype(int).tolist()
        tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    sheet = Image.new("RGB", canvas, (GREY,) * 3)
    parts = [_paint(sheet, source, np.array(tile), rng) for source, tile in zip(sources, tiles, strict=True)]
    boxes, labels, ignore = map(np.concatenate, zip(*parts, strict=True))
    return Sample(np.asarray(sheet), boxes, labels, ignore)


def _paint(sheet: Image.Image, source: Source, tile: Ints, rng: np.random.Generator) -> tuple[Floats, Ints, Floats]:
    """Fill one tile. Gives the boxes and labels to learn there, and the regions to ignore."""
    image, boxes, labels, crowd, size = source
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
    if _VFLIP and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        boxes = boxes[:, [0, 3, 2, 1]] * (1, -1, 1, -1) + (0, 1, 0, 1)
    zoomed = np.maximum(np.round(np.multiply(size, math.exp(rng.uniform(-1, 1) * math.log(MAX_ZOOM)))), 1)
    span = tile[2:] - tile[:2]
    corner = tile[:2] + np.round((span - zoomed) * rng.random(2) + rng.uniform(-_SHIFT, _SHIFT, 2) * span)
    low, high = np.tile(tile[:2], 2), np.tile(tile[2:], 2)
    scale, origin = np.tile(zoomed, 2), np.tile(corner, 2)

    shown = np.clip((0, 0, 1, 1) * scale + origin, low, high).astype(int)
    if (shown[2:] > shown[:2]).all():
        window = tuple(((shown - origin) / scale * np.tile(image.size, 2)).tolist())
        picture = image.resize(tuple((shown[2:] - shown[:2]).tolist()), Image.Resampling.BILINEAR, window)
        sheet.paste(_recoloured(picture, rng), tuple(shown[:2].tolist()))

    placed = boxes * scale + origin
    visible = np.clip(placed, low, high).astype(np.float32)
    whole, left = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (placed, visible))
    learned = ~crowd & (left > _LEAST_VISIBLE * whole)
    return visible[learned], labels[learned], visible[~learned & (left > 0)]


def _recoloured(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    for enhancer in (ImageEnhance.Contrast, ImageEnhance.Color):
        picture = enhancer(picture).enhance(1 + rng.uniform(-_COLOUR, _COLOUR))
    gains = (1 + rng.uniform(-_COLOUR, _COLOUR)) * (1 + rng.uniform(-_TINT, _TINT, 3))
    return picture.point(np.minimum(np.outer(gains, np.arange(256)).round(), 255).astype(int).ravel().tolist())
