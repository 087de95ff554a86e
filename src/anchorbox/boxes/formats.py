"""Box formats and clipping."""

from anchorbox.arrays import Array, constant, namespace, require_finite, widened
from anchorbox.errors import AnchorboxError
from anchorbox.names import BoxFormat
from anchorbox.settings import Positive, checked


def as_boxes(boxes: Array, name: str = "boxes") -> Array:
    """(..., 4) in float32 or wider. An empty list means no boxes."""
    boxes = widened(boxes, name)
    if boxes.shape == (0,):
        return boxes.reshape(0, 4)
    if boxes.shape[-1:] != (4,):
        raise AnchorboxError(
            f"{name} must have 4 numbers in its last axis, got shape {tuple(boxes.shape)}. "
            "Slice off scores and labels, or transpose it."
        )
    return boxes


def finite_boxes(boxes: Array, name: str = "boxes") -> Array:
    boxes = as_boxes(boxes, name)
    require_finite(boxes, name)
    return boxes


def center_and_size(xyxy: Array) -> tuple[Array, Array]:
    size = xyxy[..., 2:] - xyxy[..., :2]
    return xyxy[..., :2] + 0.5 * size, size


def corners(center: Array, size: Array) -> Array:
    half = 0.5 * size
    return join(center - half, center + half)


def join(first: Array, second: Array) -> Array:
    return namespace(first).concat((first, second), axis=-1)


def swap_axes(boxes: Array) -> Array:
    # A list as an index would have to be uploaded, and a GPU waits for that.
    return namespace(boxes).stack([boxes[..., side] for side in (1, 0, 3, 2)], -1)


def convert(boxes: Array, source: BoxFormat, target: BoxFormat) -> Array:
    """Rewrite (..., 4) boxes in another format. The result is a new array.

    `xywh` starts at the top left corner. `xyxy-inclusive` counts the last pixel in, so its width is x2 - x1 + 1.

    Example:
        >>> convert([[10, 20, 30, 60]], "xyxy", "cxcywh").tolist()
        [[20.0, 40.0, 20.0, 40.0]]
    """
    boxes = finite_boxes(boxes)
    if checked(source, BoxFormat, "source") in ("yxyx", "cycxhw"):
        boxes = swap_axes(boxes)
    first, second = boxes[..., :2], boxes[..., 2:]
    match source:
        case "xywh":
            second = first + second
        case "cxcywh" | "cycxhw":
            first, second = first - second / 2, first + second / 2
        case "xyxy-inclusive":
            second = second + 1
    match checked(target, BoxFormat, "target"):
        case "xywh":
            second = second - first
        case "cxcywh" | "cycxhw":
            first, second = (first + second) / 2, second - first
        case "xyxy-inclusive":
            second = second - 1
    return swap_axes(join(first, second)) if target in ("yxyx", "cycxhw") else join(first, second)


def clip(boxes: Array, *, width: float, height: float) -> Array:
    """Limit (..., 4) xyxy boxes to [0, width] x [0, height].

    Example:
        >>> clip([[-5, 10, 700, 90]], width=640, height=480).tolist()
        [[0.0, 10.0, 640.0, 90.0]]
    """
    return clipped(finite_boxes(boxes), checked(width, Positive, "width"), checked(height, Positive, "height"))


def clipped(boxes: Array, width: float, height: float) -> Array:
    """`clip` without the checks."""
    return namespace(boxes).minimum(boxes, constant((width, height, width, height), boxes)).clip(0, None)
