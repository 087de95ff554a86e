"""The error for an output that does not fit its grid, with the presets and sizes that it would fit."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable

from anchorbox.anchors.grid import AnchorGrid, lay_levels
from anchorbox.anchors.presets import preset, preset_names
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError
from anchorbox.names import Size

_SIDES = range(32, 2049, 32)
_USUAL_SIZES = [(side, side) for side in (*_SIDES, 300)] + [
    (320, 240),
    (640, 480),
    (640, 384),
    (1280, 720),
    (1216, 800),
]
_MOST_SIZES = 4


def count_mismatch(grid: AnchorGrid, name: str, counts: Iterable[int], shape: str = "") -> AnchorboxError:
    """`counts` are the ways to read how many anchors the output holds, likeliest first."""
    counts = list(dict.fromkeys(counts))
    count, fits = next(((count, fits) for count in counts if (fits := _fits(grid, count))), (counts[0], ""))
    advice = f"{count:,} would fit {fits}." if fits else "No preset has that many at any usual size."
    return AnchorboxError(
        f"{name}{shape and f' of shape {shape}'} has {count:,} anchors, but {grid.spec.name} at "
        f"{grid.width}x{grid.height} has {len(grid):,}. {advice}"
    )


def _fits(grid: AnchorGrid, count: int) -> str:
    own = grid.spec
    # The caller's own spec is the likeliest, so it is also tried on every rectangle that shares a side with the grid.
    rectangles = [(side, grid.height) for side in _SIDES] + [(grid.width, side) for side in _SIDES]
    names_at: dict[Size, list[str]] = defaultdict(list)
    for spec in [own, *(preset(name) for name in preset_names() if name != own.name)]:
        for size in dict.fromkeys(
            [spec.input_size, (grid.width, grid.height), *_USUAL_SIZES, *rectangles * (spec is own)]
        ):
            if _count(spec, size) == count:
                names_at[size].append(spec.name)
    listed = list(names_at.items())[:_MOST_SIZES]
    return "; or ".join(f"{', '.join(names)} at {width}x{height}" for (width, height), names in listed)


@functools.lru_cache(maxsize=8192)
def _count(spec: AnchorSpec, size: Size) -> int | None:
    with contextlib.suppress(AnchorboxError):  # Some layouts do not exist at small sizes.
        return sum(map(len, lay_levels(spec.layout, *size)))
    return None
