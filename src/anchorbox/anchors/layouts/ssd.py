"""The SSD family: a ladder of sizes over the levels, with an extra square between rungs. Ratio is width / height."""

import itertools
import math
from collections.abc import Sequence

from anchorbox.anchors.layouts.base import (
    Cells,
    Frame,
    Level,
    Numbers,
    Pair,
    PerLevel,
    StridedLayout,
    ladder,
    pair,
    wide,
)
from anchorbox.errors import AnchorboxError
from anchorbox.settings import Finite, NonNegative, Positive, Several

type RatiosPerLevel = Several[tuple[Positive, ...]]


class _SSDLayout(StridedLayout, frozen=True, kw_only=True):
    """With `fit_stride` the cells span the image; without it they lie `strides` apart."""

    fit_stride: bool = False

    def stride(self, frame: Frame) -> Pair:
        return frame.fitted_stride if self.fit_stride else pair(self.strides[frame.index])

    def require_ladder(self, scales: Sequence[float]) -> None:
        if len(scales) != len(self.strides) + 1:
            raise AnchorboxError(
                f"{type(self).__name__} has {len(scales)} scales for {len(self.strides)} levels. "
                "Give one for each level, and one more for the last level to interpolate towards."
            )

    def vgg_cells(self, width: int, height: int, *, round_up: bool) -> list[Cells]:
        """SSD300's VGG ends in two unpadded convolutions. Caffe's poolings all round up; torchvision's do not."""
        if len(self.strides) != 6:
            raise AnchorboxError(f"vgg=True describes SSD300's 6 levels, but there are {len(self.strides)} strides.")

        def along(size: int) -> list[int]:
            first = math.ceil(size / 8) if round_up else math.ceil(size // 4 / 2)
            second = math.ceil(first / 2) if round_up else first // 2
            fourth = math.ceil(second / 4)
            return [first, second, math.ceil(second / 2), fourth, fourth - 2, fourth - 4]

        return list(zip(along(height), along(width), strict=True))


class TorchvisionSSDLayout(_SSDLayout, frozen=True, kw_only=True, tag="torchvision-ssd"):
    """torchvision's DefaultBoxGenerator. Scales are shares of each side, so they stretch with the image."""

    scales: Numbers
    aspect_ratios: RatiosPerLevel
    cap_sizes: bool = True
    vgg: bool = False

    def check(self) -> None:
        self.require_ladder(self.scales)
        self.require_per_level(len(self.strides), aspect_ratios=self.aspect_ratios)

    def cells(self, width: int, height: int) -> list[Cells]:
        return self.vgg_cells(width, height, round_up=False) if self.vgg else super().cells(width, height)

    def lay(self, frame: Frame) -> Level:
        scale, following = self.scales[frame.index : frame.index + 2]
        ratios = [each for ratio in frame.of(self.aspect_ratios) for each in (ratio, 1 / ratio)]
        shares = [pair(scale), pair(math.sqrt(scale * following)), *(wide(scale, ratio) for ratio in ratios)]
        cap = 1 if self.cap_sizes else math.inf
        shapes = [(min(w, cap) * frame.width, min(h, cap) * frame.height) for w, h in shares]
        return frame.level(shapes, self.stride(frame))


class CaffeSSDLayout(_SSDLayout, frozen=True, kw_only=True, tag="caffe-ssd"):
    """Caffe's PriorBox, and MMDetection's SSDAnchorGenerator. Sizes are pixels, cut to whole numbers as in Caffe."""

    min_sizes: PerLevel
    max_sizes: PerLevel | None = None
    aspect_ratios: RatiosPerLevel = ((),)
    flip: bool = True
    clip: bool = False
    offset: Finite = 0.5
    vgg: bool = False

    def check(self) -> None:
        levels = len(self.strides)
        self.require_per_level(levels, min_sizes=self.min_sizes, max_sizes=self.max_sizes, ratios=self.aspect_ratios)
        if self.max_sizes and list(map(len, self.max_sizes)) != list(map(len, self.min_sizes)):
            raise AnchorboxError("CaffeSSDLayout needs one of max_sizes for each of min_sizes, or none at all.")

    @property
    def clips_corners(self) -> bool:
        return self.clip

    def cells(self, width: int, height: int) -> list[Cells]:
        return self.vgg_cells(width, height, round_up=True) if self.vgg else super().cells(width, height)

    def lay(self, frame: Frame) -> Level:
        ratios = [1.0]
        for ratio in frame.of(self.aspect_ratios):
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        shapes = []
        for place, size in enumerate(map(int, frame.of(self.min_sizes))):
            between = [pair(math.sqrt(size * int(frame.of(self.max_sizes)[place])))] if self.max_sizes else []
            shapes += [pair(size), *between, *(wide(size, ratio) for ratio in ratios[1:])]
        return frame.level(shapes, self.stride(frame), offset=self.offset)


class _TensorFlowLadder(_SSDLayout, frozen=True, kw_only=True):
    fit_stride: bool = True
    aspect_ratios: Numbers = (1,)
    interpolated_scale_aspect_ratio: NonNegative = 1
    reduce_boxes_in_lowest_layer: bool = False

    def shares(self, scales: Sequence[float], layer: int) -> list[Pair]:
        scale, following = scales[layer : layer + 2]
        if layer == 0 and self.reduce_boxes_in_lowest_layer:
            return [pair(0.1), wide(scale, 2), wide(scale, 0.5)]
        shares = [wide(scale, ratio) for ratio in self.aspect_ratios]
        if self.interpolated_scale_aspect_ratio:
            shares.append(wide(math.sqrt(scale * following), self.interpolated_scale_aspect_ratio))
        return shares


class TFSSDLayout(_TensorFlowLadder, frozen=True, kw_only=True, tag="tf-ssd"):
    """TensorFlow's ssd_anchor_generator. Scales are shares of the shorter side; `origins` are (x, y) pixels."""

    scales: Numbers
    aspect_ratios: Numbers = (1, 2, 0.5, 3, 0.3333)
    reduce_boxes_in_lowest_layer: bool = True
    base_size: tuple[Positive, Positive] = (1, 1)
    origins: Several[tuple[Finite, Finite]] | None = None

    def check(self) -> None:
        self.require_ladder(self.scales)
        self.require_per_level(len(self.strides), origins=self.origins)

    def lay(self, frame: Frame) -> Level:
        x, y = (side * min(frame.width, frame.height) for side in self.base_size)
        shapes = [(w * x, h * y) for w, h in self.shares(self.scales, frame.index)]
        return frame.level(shapes, self.stride(frame), origin=frame.of(self.origins) if self.origins else None)


class MediaPipeLayout(_TensorFlowLadder, frozen=True, kw_only=True, tag="mediapipe"):
    """MediaPipe's SsdAnchorsCalculator. Neighbouring layers of equal stride merge into one level.

    With `fixed_anchor_size` every anchor is as large as the image, so only its centre means anything.
    """

    min_scale: Positive = 0.1484375
    max_scale: Positive = 0.75
    fixed_anchor_size: bool = True
    offset: tuple[Finite, Finite] = (0.5, 0.5)

    def _merged_layers(self) -> list[list[int]]:
        return [list(layers) for _, layers in itertools.groupby(range(len(self.strides)), self.strides.__getitem__)]

    def cells(self, width: int, height: int) -> list[Cells]:
        of_layers = super().cells(width, height)
        return [of_layers[layers[0]] for layers in self._merged_layers()]

    def lay(self, frame: Frame) -> Level:
        lone = len(self.strides) == 1
        lowest = (self.min_scale + self.max_scale) / 2 if lone else self.min_scale
        scales, layers = ladder(lowest, self.max_scale, len(self.strides)), self._merged_layers()[frame.index]
        shares = [
            pair(1) if self.fixed_anchor_size else each for layer in layers for each in self.shares(scales, layer)
        ]
        stride = frame.fitted_stride if self.fit_stride else self.strides[layers[0]]
        return frame.level([(w * frame.width, h * frame.height) for w, h in shares], stride, offset=self.offset)
