"""Layouts that cross sizes with ratios. Ratio is height / width unless a class says otherwise."""

import numpy as np

from anchorbox.anchors.layouts.base import (
    Cells,
    Frame,
    Layout,
    Level,
    NumberOrPair,
    Numbers,
    Pair,
    PerLevel,
    StridedLayout,
    combine,
    octave,
    pair,
    tall,
    wide,
)
from anchorbox.errors import AnchorboxError
from anchorbox.settings import Count, Finite, Positive, Several

_RATIOS = (0.5, 1.0, 2.0)


class FasterRCNNLayout(StridedLayout, frozen=True, kw_only=True, tag="faster-rcnn"):
    """The 2015 rule: sides are rounded at the base size, and only then scaled."""

    strides: Several[Positive] = (16,)
    base_size: Positive = 16
    ratios: Numbers = _RATIOS
    scales: Numbers = (8, 16, 32)

    def shapes(self) -> list[Pair]:
        shapes = []
        for scale, ratio in combine(self.scales, self.ratios, sizes_outer=False):
            width = round(tall(self.base_size, ratio)[0])
            shapes.append((width * scale, round(width * ratio) * scale))
        return shapes

    def lay(self, frame: Frame) -> Level:
        return frame.level(self.shapes(), self.strides[frame.index], origin=pair(self.base_size / 2))


class RelativeLayout(Layout, frozen=True, kw_only=True, tag="relative"):
    """`generate_anchor_boxes` as a layout: a fixed grid, scales as shares of the image, ratio width / height."""

    grid_size: tuple[Count, Count]
    scales: Numbers
    aspect_ratios: Numbers

    def cells(self, width: int, height: int) -> list[Cells]:
        return [self.grid_size]

    def lay(self, frame: Frame) -> Level:
        shares = [wide(*both) for both in combine(self.scales, self.aspect_ratios, sizes_outer=True)]
        return frame.level([(w * frame.width, h * frame.height) for w, h in shares], frame.fitted_stride)


class TorchvisionLayout(StridedLayout, frozen=True, kw_only=True, tag="torchvision"):
    """torchvision's AnchorGenerator: even sides, and a stride of size // cells, which may not be the network's."""

    sizes: PerLevel
    aspect_ratios: PerLevel = (_RATIOS,)

    def check(self) -> None:
        self.require_per_level(len(self.strides), sizes=self.sizes, aspect_ratios=self.aspect_ratios)

    def lay(self, frame: Frame) -> Level:
        sizes = np.array(frame.of(self.sizes), np.float32)
        roots = np.sqrt(np.array(frame.of(self.aspect_ratios), np.float32))
        widths, heights = (2 * np.round(np.outer(factors, sizes).ravel() / 2) for factors in (1 / roots, roots))
        stride = frame.width // frame.columns, frame.height // frame.rows
        return frame.level(zip(widths, heights, strict=True), stride, offset=0)


class PyramidLayout(StridedLayout, frozen=True, kw_only=True, tag="pyramid"):
    """Sizes x ratios with no rounding. The defaults are Detectron2's; keras-retinanet is the other order at 0.5."""

    sizes: PerLevel
    aspect_ratios: PerLevel = (_RATIOS,)
    offset: Finite = 0
    sizes_outer: bool = True

    def check(self) -> None:
        self.require_per_level(len(self.strides), sizes=self.sizes, aspect_ratios=self.aspect_ratios)

    def lay(self, frame: Frame) -> Level:
        pairs = combine(frame.of(self.sizes), frame.of(self.aspect_ratios), sizes_outer=self.sizes_outer)
        return frame.level([tall(*both) for both in pairs], self.strides[frame.index], offset=self.offset)


class MMDetLayout(StridedLayout, frozen=True, kw_only=True, tag="mmdet"):
    """MMDetection's AnchorGenerator, or with `legacy` its LegacyAnchorGenerator, under its own argument names.

    Its `scale_major=True` makes *ratios* the outer loop. A level's base size is its stride unless given.
    """

    scales: Numbers
    ratios: Numbers = _RATIOS
    base_sizes: Numbers | None = None
    scale_major: bool = True
    center_offset: Finite = 0
    centers: Several[tuple[Finite, Finite]] | None = None
    legacy: bool = False

    def check(self) -> None:
        self.require_per_level(len(self.strides), base_sizes=self.base_sizes, centers=self.centers)

    def lay(self, frame: Frame) -> Level:
        stride = pair(self.strides[frame.index])
        base = frame.of(self.base_sizes) if self.base_sizes else min(stride)
        # In float32 and in MMDetection's order: its ties for an object's best anchor hang on the last bit.
        scales, ratios = np.array(combine(self.scales, self.ratios, sizes_outer=not self.scale_major), np.float32).T
        factors = np.stack([1 / np.sqrt(ratios), np.sqrt(ratios)], axis=1)
        shapes = base * factors * scales[:, None] if self.scale_major else (base * scales)[:, None] * factors
        x, y = frame.of(self.centers) if self.centers else pair(self.center_offset * (base - self.legacy))
        if self.legacy:
            first, last = (np.round(np.array([x, y], np.float32) + sign * (shapes - 1) / 2) for sign in (-1, 1))
            if np.ptp(first + last, axis=0).any():
                raise AnchorboxError("These legacy MMDetection anchors round to different centres within one cell.")
            shapes, (x, y) = last - first + 1, ((first[0] + last[0] + 1) / 2).tolist()
        return frame.level(shapes.tolist(), stride, origin=(x, y))


class TFGridLayout(StridedLayout, frozen=True, kw_only=True, tag="tf-grid"):
    """TensorFlow's grid_anchor_generator. Ratio is width / height; unlike there, pairs are (x, y)."""

    scales: Numbers = (0.25, 0.5, 1, 2)
    aspect_ratios: Numbers = _RATIOS
    base_size: tuple[Positive, Positive] = (256, 256)
    origin: tuple[Finite, Finite] = (0, 0)

    def lay(self, frame: Frame) -> Level:
        shares = [wide(*both) for both in combine(self.scales, self.aspect_ratios, sizes_outer=False)]
        shapes = [(w * self.base_size[0], h * self.base_size[1]) for w, h in shares]
        return frame.level(shapes, self.strides[frame.index], origin=self.origin)


class TFMultiscaleLayout(StridedLayout, frozen=True, kw_only=True, tag="tf-multiscale"):
    """TensorFlow's multiscale_anchor_generator. Ratio is width / height.

    Along an axis that the stride does not divide, the first centre is at 0 rather than half a cell.
    """

    strides: Several[Positive] = (8, 16, 32, 64, 128)
    anchor_scale: Positive = 4
    aspect_ratios: Numbers = (1, 2, 0.5)
    scales_per_octave: Count = 2

    def lay(self, frame: Frame) -> Level:
        stride = self.strides[frame.index]
        sizes = [self.anchor_scale * stride * scale for scale in octave(self.scales_per_octave)]
        offset = (0 if frame.width % stride else 0.5), (0 if frame.height % stride else 0.5)
        shapes = [wide(*both) for both in combine(sizes, self.aspect_ratios, sizes_outer=False)]
        return frame.level(shapes, stride, offset=offset)


class EfficientDetLayout(StridedLayout, frozen=True, kw_only=True, tag="efficientdet"):
    """EfficientDet: sizes follow the fitted stride. A ratio is width / height, or a pair of side multipliers."""

    strides: Several[Positive] = (8, 16, 32, 64, 128)
    anchor_scale: Numbers = (4,)
    aspect_ratios: Several[NumberOrPair] = (1, 2, 0.5)
    num_scales: Count = 3

    def check(self) -> None:
        self.require_per_level(len(self.strides), anchor_scale=self.anchor_scale)
        self.require_positive("aspect_ratios", self.aspect_ratios)

    def lay(self, frame: Frame) -> Level:
        factors = [ratio if isinstance(ratio, tuple) else wide(1, ratio) for ratio in self.aspect_ratios]
        x, y = (frame.of(self.anchor_scale) * stride for stride in frame.fitted_stride)
        pairs = combine(octave(self.num_scales), factors, sizes_outer=True)
        return frame.level([(x * scale * w, y * scale * h) for scale, (w, h) in pairs], frame.fitted_stride)
