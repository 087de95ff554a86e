"""The layout that lists its shapes outright."""

from anchorbox.anchors.layouts.base import Frame, Level, StridedLayout
from anchorbox.settings import Finite, Positive, Several


class ShapeLayout(StridedLayout, frozen=True, kw_only=True, tag="shapes"):
    """(width, height) pairs in pixels for each level, as in YOLO, RetinaFace and Ultra-Light.

    Attributes:
        offset: The first centre, in cells.
        anchor_major: List a level's anchors by shape, row, column, as YOLOv2, v5 and v7 do.
        fit_stride: Stretch the stride so that the cells span the image exactly.
        cap_sizes: Limit each side to the image's.
    """

    shapes: Several[Several[tuple[Positive, Positive]]]
    offset: Finite = 0.5
    anchor_major: bool = False
    fit_stride: bool = False
    cap_sizes: bool = False

    def check(self) -> None:
        self.require_per_level(len(self.strides), shapes=self.shapes)

    @property
    def is_anchor_major(self) -> bool:
        return self.anchor_major

    def lay(self, frame: Frame) -> Level:
        shapes = frame.of(self.shapes)
        if self.cap_sizes:
            shapes = tuple((min(w, frame.width), min(h, frame.height)) for w, h in shapes)
        stride = frame.fitted_stride if self.fit_stride else self.strides[frame.index]
        return frame.level(shapes, stride, offset=self.offset)
