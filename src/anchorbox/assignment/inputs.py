"""Per-image inputs, which callers give either for one image or as a batch."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from anchorbox.arrays import Array, Floats, constant, is_tensor, leader, like, namespace
from anchorbox.boxes.checks import box_rows, host_boxes
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.codes import NO_BOX
from anchorbox.kernels.dispatch import uses_triton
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


def padded_boxes(boxes: Any, name: str, gpu: Array, *, double: bool = False) -> Array:
    """(B, G, 4) NumPy, or on the device of `gpu`. Boxes on the host are checked now, and others by a kernel."""
    images: Any = boxes if is_batch(boxes) else [boxes]
    if gpu is None or not uses_triton(leader(*images) if isinstance(images, list | tuple) else images):
        return padded(per_image_boxes(boxes, name, np.float64 if double else np.float32)[0], NO_BOX, gpu)
    dtype = namespace(gpu).float64 if double else namespace(gpu).float32
    if is_tensor(images) and images.shape[1] and images.shape[2] == 4:
        return like(images.detach(), gpu).to(dtype).contiguous()
    ready, rows = (dtype, gpu.device, 2, False), []
    for image, each in enumerate(images):
        if not (
            is_tensor(each) and (each.dtype, each.device, each.ndim, each.requires_grad) == ready and each.shape[1] == 4
        ):
            each = like(box_rows(each, f"{name}[{image}]"), gpu).detach().to(dtype)
        rows.append(each)
    return _padded_tensors(rows, NO_BOX)


def padded(images: Sequence[Array], fill: float, gpu: Array) -> Array:
    """Each image's rows in one array, at least one row long so that it can always be indexed."""
    if gpu is not None and any(map(is_tensor, images)):
        return _padded_tensors([like(each, gpu) for each in images], fill)
    longest = max(1, *map(len, images))
    table = np.full((len(images), longest, *images[0].shape[1:]), fill, images[0].dtype)
    for row, each in zip(table, images, strict=True):
        row[: len(each)] = each
    return like(table, gpu)


def _padded_tensors(images: Sequence[Array], fill: float) -> Array:
    """In one launch, where `pad_sequence` takes one for each image."""
    first, counts = images[0], [each.shape[0] for each in images]
    longest, row = max(1, *counts), first.shape[1:]
    parts: list[Array] = []
    for each, count in zip(images, counts, strict=True):
        parts += (each, _repeated(constant((fill,), first), longest - count, *row)) if count < longest else (each,)
    return namespace(first).cat(parts).view(len(images), longest, *row)


@functools.lru_cache(maxsize=1 << 12)
def _repeated(value: Array, *shape: int) -> Array:
    return value.expand(shape)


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
