"""AnchorSpec: everything about a detector's anchors that does not depend on the image's size."""

import functools
from collections.abc import Sequence
from typing import Literal, Self

import msgspec

from anchorbox.anchors.codes import AnyCode, DeltaCode, YoloCode
from anchorbox.anchors.grid import AnchorGrid, lay_levels
from anchorbox.anchors.heads import Head, Loss, Postprocessing
from anchorbox.anchors.layouts import AnyLayout
from anchorbox.anchors.layouts.base import Cells
from anchorbox.anchors.rules import AnyRule, MaxIoU
from anchorbox.errors import AnchorboxError
from anchorbox.files import PathLike, write_atomically
from anchorbox.settings import Count, Settings, Several, checked

FORMAT, VERSION = "anchorbox-anchors", 1
PAD_MULTIPLE = 32
_PROBE = 2048


class AnchorSpec(Settings, frozen=True, kw_only=True, cache_hash=True):
    """How anchors are laid out, assigned, coded, trained and turned into detections. Frozen: see `replace`.

    Attributes:
        rule: None for a model that has no published way to be trained.
        input_size: The (width, height) at which the model usually runs.
        resize: How the framework fits a photo to that size, for `audit` and `fit`. All but "stretch" keep its
            proportions. "pad" then pads right and below to a multiple of 32, and "pad-around" on all sides;
            "letterbox" centres it on the whole input, and "letterbox-top-left" puts it in the corner.

    Example:
        >>> from anchorbox.anchors.layouts import ShapeLayout
        >>> spec = AnchorSpec(layout=ShapeLayout(strides=[16], shapes=[[(32, 32), (24, 48)]]))
        >>> len(spec.grid(width=160, height=80))  # 10 x 5 cells, 2 shapes
        100
    """

    layout: AnyLayout
    rule: AnyRule | None = MaxIoU()
    code: AnyCode = DeltaCode()
    head: Head = Head()
    loss: Loss = Loss()
    postprocessing: Postprocessing = Postprocessing()
    name: str = "custom"
    input_size: tuple[Count, Count] = (640, 640)
    resize: Literal["pad", "pad-around", "letterbox", "letterbox-top-left", "stretch"] = "pad"

    def check(self) -> None:
        if isinstance(self.code, YoloCode):
            self.layout.require_per_level(len(self.layout.cells(*self.input_size)), scale_xy=self.code.scale_xy)

    def grid(self, *, width: int, height: int, grids: Sequence[Sequence[int]] | None = None) -> AnchorGrid:
        """Lay the anchors over exactly this size, with no padding. The result is cached and read-only.

        Args:
            grids: The (rows, columns) of each level, for a network that rounds its own way.
        """
        cells = None if grids is None else checked(grids, Several[tuple[Count, Count]], "grids")
        return _cached_grid(self, checked(width, Count, "width"), checked(height, Count, "height"), cells)

    def network_strides(self) -> list[int]:
        """The downsampling of the feature map under each level, for a network that halves its maps."""
        strides = [_PROBE / columns for _, columns in self.layout.cells(_PROBE, _PROBE)]
        if strides != [_PROBE / 2 / columns for _, columns in self.layout.cells(_PROBE // 2, _PROBE // 2)] or any(
            not stride.is_integer() or int(stride).bit_count() != 1 for stride in strides
        ):
            raise AnchorboxError(f"The levels of {self.name} do not lie at strides that are powers of 2.")
        return list(map(int, strides))

    def to_json(self) -> str:
        """Every field is written, so a stored spec never changes with a later default."""
        return msgspec.json.encode({"format": FORMAT, "version": VERSION, "spec": self}).decode()

    @classmethod
    def from_json(cls, text: str, source: str = "The text") -> Self:
        try:
            stored = msgspec.json.decode(text)
            if not isinstance(stored, dict) or stored.get("format") != FORMAT:
                raise AnchorboxError(f'{source} is not an anchor file: it lacks "format": "{FORMAT}".')
            if stored.get("version") != VERSION:
                raise AnchorboxError(
                    f"{source} has format version {stored.get('version')!r}, and this release reads {VERSION}. "
                    "Upgrade anchorbox."
                )
            return msgspec.convert(stored.get("spec"), cls)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise AnchorboxError(f"{source} is not a valid anchor file: {error}") from error

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, which `load_anchors` reads."""
        write_atomically(path, (msgspec.json.format(self.to_json(), indent=2) + "\n").encode())


@functools.lru_cache(maxsize=64)
def _cached_grid(spec: AnchorSpec, width: int, height: int, cells: tuple[Cells, ...] | None) -> AnchorGrid:
    return AnchorGrid(spec, width, height, lay_levels(spec.layout, width, height, cells))
