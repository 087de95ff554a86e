"""The two classic generators, as plain functions. `FasterRCNNLayout` and `RelativeLayout` are the same as layouts."""

from collections.abc import Sequence

from anchorbox.anchors.layouts import FasterRCNNLayout, RelativeLayout
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.arrays import Floats
from anchorbox.settings import Count, checked


def generate_anchors(
    base_size: float = 16, ratios: Sequence[float] = (0.5, 1, 2), scales: Sequence[float] = (8, 16, 32)
) -> Floats:
    """One cell's anchors by the 2015 Faster R-CNN rule, ratio by ratio. Ratio is height / width.

    Returns:
        (K, 4) float32 *inclusive* corners, as in the original: width = x2 - x1 + 1.

    Example:
        >>> generate_anchors()[0].tolist()
        [-84.0, -40.0, 99.0, 55.0]
    """
    layout = FasterRCNNLayout(base_size=base_size, ratios=ratios, scales=scales)  # type: ignore[arg-type]
    return AnchorSpec(layout=layout).grid(width=1, height=1).boxes("xyxy-inclusive")


def generate_anchor_boxes(
    img_size: Sequence[int], grid_size: Sequence[int], scales: Sequence[float], aspect_ratios: Sequence[float]
) -> Floats:
    """Anchors centred in every cell of a grid, ordered by row, column, scale, ratio.

    Args:
        img_size: (width, height) in pixels.
        grid_size: (rows, columns).
        scales: Shares of the image's sides.
        aspect_ratios: Width / height on a square image: w = scale * width * √ratio, h = scale * height / √ratio.

    Returns:
        (A, 4) float32 cxcywh, in pixels.

    Example:
        >>> generate_anchor_boxes((512, 512), (4, 4), [0.1, 0.2, 0.4], [1, 2, 0.5]).shape
        (144, 4)
    """
    width, height = checked(img_size, tuple[Count, Count], "img_size")
    layout = RelativeLayout(grid_size=grid_size, scales=scales, aspect_ratios=aspect_ratios)  # type: ignore[arg-type]
    return AnchorSpec(layout=layout).grid(width=width, height=height).boxes("cxcywh")
