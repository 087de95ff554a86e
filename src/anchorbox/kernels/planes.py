"""How a grid is described to kernels: as planes, each one anchor shape repeated over one level's cells."""

import numpy as np

PLANE = np.dtype(
    [
        ("origin_x", "f8"),
        ("origin_y", "f8"),
        ("stride_x", "f8"),
        ("stride_y", "f8"),
        ("width", "f8"),
        ("height", "f8"),
        ("slack", "f8"),  # More than float32 rounding can move any corner of this plane's anchors.
        ("columns", "i8"),
        ("rows", "i8"),
        ("first", "i8"),  # The anchor at (row, column) is first + (row * columns + column) * step.
        ("step", "i8"),
        ("level", "i8"),
    ]
)
