"""Per-image inputs, which callers give either for one image or as a batch."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from anchorbox.arrays import Array, Floats, leader
from anchorbox.boxes.checks import host_boxes
from anchorbox.errors import AnchorboxError
from anchorbox.settings import Positive, checked

type Size = tuple[float, float]


def is_batch(boxes: Any) -> bool:
    """A batch is a (B, G, 4) array or a list of (G, 4) ones; a list of plain boxes is one image."""
    if isinstance(boxes, list | tuple):
        first = boxes[0] if boxes else 0
        if isinstance(first, list | tuple):
            return not first or hasattr(first[0], "__len__")
        return getattr(first, "ndim", 0) > 1 or getattr(first, "shape", None) == (0,)
    return getattr(boxes, "ndim", 0) == 3


def per_image_boxes(boxes: Any, name: str, dtype: DTypeLike | None = None) -> tuple[list[Floats], Array]:
    """Each image's checked boxes, and the tensor (if any) that results should be like."""
    if not is_batch(boxes):
        return [host_boxes(boxes, name, dtype)], leader(boxes)
    return [host_boxes(each, f"{name}[{image}]", dtype) for image, each in enumerate(boxes)], leader(*boxes)


def require_one_each(count: int, images: int, name: str) -> None:
    if count != images:
        raise AnchorboxError(f"{name} is for {count} images, but there are {images}. Give one entry for each image.")


def per_image_sizes(image_sizes: Any, images: int) -> tuple[Size, ...]:
    """From one (width, height) for all images, or one for each."""
    if np.ndim(image_sizes[0] if len(image_sizes) else 0) == 0:
        image_sizes = [image_sizes] * images
    sizes = checked(image_sizes, tuple[tuple[Positive, Positive], ...], "image_sizes")
    require_one_each(len(sizes), images, "image_sizes")
    return sizes
