"""Settings of the offset codes. `anchorbox.coding` acts on them."""

import math
from typing import Literal

from anchorbox.settings import Finite, Positive, Settings, Several

type Weights = tuple[Positive, Positive, Positive, Positive]

LOG_SIZE_LIMIT = math.log(1000 / 16)  # Detectron's: a 16 px anchor may grow to 1,000 px.
MAX_LOG_SIZE = 40.0  # Where a framework has no clamp, this one keeps sides and their products finite in float32.


class Code(Settings, frozen=True, kw_only=True, tag_field="type"):
    """`y_first` swaps the fields to y, x, height, width, as in TensorFlow. Settings stay in x, y order."""

    y_first: bool = False


class DeltaCode(Code, frozen=True, kw_only=True, tag="delta"):
    """weight * (shift of the centre / anchor's side, log(side / anchor's side)). A "variance" is 1 / weight.

    Attributes:
        means: Taken from the unweighted offsets when encoding, as MMDetection's `target_means`.
        max_log_size, min_log_size: Decoding holds the two unweighted log terms within these.
        max_shift: Decoding moves a centre by at most this many pixels along each axis.
    """

    weights: Weights = (1, 1, 1, 1)
    means: tuple[Finite, Finite, Finite, Finite] = (0, 0, 0, 0)
    max_log_size: Finite | None = LOG_SIZE_LIMIT
    min_log_size: Finite | None = None
    max_shift: Positive | None = None

    @property
    def log_size_range(self) -> tuple[float, float]:
        least = -math.inf if self.min_log_size is None else self.min_log_size
        return least, MAX_LOG_SIZE if self.max_log_size is None else self.max_log_size


class CornerCode(Code, frozen=True, kw_only=True, tag="corner"):
    """keras-retinanet: weight * shift of each corner / anchor's side."""

    weights: Weights = (5, 5, 5, 5)


class LinearCode(Code, frozen=True, kw_only=True, tag="linear"):
    """MediaPipe: weight * (shift of the centre, side) / anchor's side. With no weights, they are the input's size."""

    weights: Weights | None = None


class YoloCode(Code, frozen=True, kw_only=True, tag="yolo"):
    """The centre moves by scale_xy * (sigmoid(t) - 1/2) cells.

    Attributes:
        scale_xy: One for all levels, or one for each. It is 1 in v2 and v3, and 2 in v5 and v7.
        size: "exp" gives anchor * exp(t), as in v2 to v4. "square" gives anchor * (2 * sigmoid(t))², as in v5 and v7.
    """

    scale_xy: Several[Positive] = (1,)
    size: Literal["exp", "square"] = "exp"


type AnyCode = DeltaCode | CornerCode | LinearCode | YoloCode
