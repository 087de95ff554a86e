"""The upright box around each kind of shape that labelling tools draw. A bad shape raises ValueError."""

import math
from collections.abc import Sequence

type Box = tuple[float, float, float, float]

_FAR_OUTSIDE = 1.5  # A share beyond this is no overshoot: the row is in pixels.


def around(xs: Sequence[float], ys: Sequence[float]) -> Box:
    if not xs or not ys or not math.isfinite(sum(xs) + sum(ys)):  # min and max would step over a NaN.
        raise ValueError("the shape has no points, or one that is not finite")
    return min(xs), min(ys), max(xs), max(ys)


def around_pairs(points: Sequence[Sequence[float]]) -> Box:
    return around([x for x, _ in points], [y for _, y in points])


def turned(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Clockwise as seen on the screen, about the pivot or else the centre."""
    x1, y1, x2, y2 = box
    if not degrees or x2 <= x1 or y2 <= y1:  # Turning would hide that it is inverted or empty.
        return box
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    arms = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    return around_pairs([(px + dx * cos - dy * sin, py + dx * sin + dy * cos) for dx, dy in arms])


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    reach_x, reach_y = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def centred(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def no_area(kind: str) -> ValueError:
    return ValueError(f"the shape is of the kind {kind!r}, which has no area")


def require_shares(values: Sequence[float], rows: str) -> None:
    if max(values) > _FAR_OUTSIDE:
        raise ValueError(f"{max(values):g} is far above 1; {rows} rows are shares of the image, not pixels")
