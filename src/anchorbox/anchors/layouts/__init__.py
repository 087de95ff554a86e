"""Every way to lay anchors. Each class holds one framework's parameters and turns them into the same `Level`s."""

from anchorbox.anchors.layouts.base import Layout, Level, ladder, octave
from anchorbox.anchors.layouts.pyramid import (
    EfficientDetLayout,
    FasterRCNNLayout,
    MMDetLayout,
    PyramidLayout,
    RelativeLayout,
    TFGridLayout,
    TFMultiscaleLayout,
    TorchvisionLayout,
)
from anchorbox.anchors.layouts.shapes import ShapeLayout
from anchorbox.anchors.layouts.ssd import CaffeSSDLayout, MediaPipeLayout, TFSSDLayout, TorchvisionSSDLayout

type AnyLayout = (
    CaffeSSDLayout
    | EfficientDetLayout
    | FasterRCNNLayout
    | MediaPipeLayout
    | MMDetLayout
    | PyramidLayout
    | RelativeLayout
    | ShapeLayout
    | TFGridLayout
    | TFMultiscaleLayout
    | TFSSDLayout
    | TorchvisionLayout
    | TorchvisionSSDLayout
)

__all__ = [
    "AnyLayout",
    "CaffeSSDLayout",
    "EfficientDetLayout",
    "FasterRCNNLayout",
    "Layout",
    "Level",
    "MMDetLayout",
    "MediaPipeLayout",
    "PyramidLayout",
    "RelativeLayout",
    "ShapeLayout",
    "TFGridLayout",
    "TFMultiscaleLayout",
    "TFSSDLayout",
    "TorchvisionLayout",
    "TorchvisionSSDLayout",
    "ladder",
    "octave",
]
