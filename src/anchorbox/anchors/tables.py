"""Every anchor of a grid as a file: NumPy, CSV or a C header."""

import io
from pathlib import Path

import numpy as np

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.errors import AnchorboxError
from anchorbox.files import write_atomically
from anchorbox.names import BoxFormat

_COLUMNS = {
    "xyxy": "x1,y1,x2,y2",
    "xyxy-inclusive": "x1,y1,x2,y2",
    "xywh": "x,y,w,h",
    "cxcywh": "cx,cy,w,h",
    "yxyx": "y1,x1,y2,x2",
    "cycxhw": "cy,cx,h,w",
}


def save_anchors(grid: AnchorGrid, path: Path, format: BoxFormat, *, normalized: bool) -> None:
    """The suffix picks the kind of file. `.json` saves the spec, not the boxes."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        grid.spec.replace(input_size=(grid.width, grid.height)).save(path)
        return
    if suffix not in (".npy", ".csv", ".h"):
        raise AnchorboxError(f"{path} must end in .npy, .csv or .h for the boxes, or in .json for the spec.")
    boxes, content = grid.boxes(format, normalized=normalized), io.BytesIO()
    if suffix == ".npy":
        np.save(content, boxes)
    elif suffix == ".csv":  # Nine digits bring any float32 back exactly.
        np.savetxt(content, boxes, "%.9g", ",", header=_COLUMNS[format], comments="")
    else:
        units = "shares of the input" if normalized else "pixels"
        header = (
            f"/* Anchors as {format} ({_COLUMNS[format]}), in {units}. Written by anchorbox. */\n#pragma once\n\n"
            f"#define ANCHOR_INPUT_WIDTH {grid.width}\n#define ANCHOR_INPUT_HEIGHT {grid.height}\n"
            f"#define ANCHOR_COUNT {len(grid)}\n\nstatic const float ANCHORS[ANCHOR_COUNT][4] = {{"
        )
        np.savetxt(content, boxes, "    {%#.9gf, %#.9gf, %#.9gf, %#.9gf},", header=header, footer="};", comments="")
    write_atomically(path, content.getvalue())
