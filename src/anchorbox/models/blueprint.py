"""What a trained model says of itself, in a checkpoint and in an exported file alike. Needs no torch."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import msgspec

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.spec import PAD_MULTIPLE, AnchorSpec
from anchorbox.errors import AnchorboxError
from anchorbox.names import Family
from anchorbox.settings import Count, Settings, Several

VERSION = "2"
_READABLE = ("1", VERSION)  # Version 1 is version 2 without `deepest_stride`, for RetinaNet alone.


class Blueprint(Settings, frozen=True, kw_only=True):
    """What a network is built from. Images are scaled to fit the spec's `input_size`.

    Attributes:
        width: Channels of the neck and head.
        deepest_stride: The objects need no deeper maps, so a backbone that can be is cut off here. None keeps all.
    """

    model: Family
    spec: AnchorSpec
    class_names: Several[str]
    backbone: str
    width: Count = 64
    deepest_stride: Count | None = None

    @property
    def largest_canvas(self) -> tuple[int, int]:
        width, height = (math.ceil(side / PAD_MULTIPLE) * PAD_MULTIPLE for side in self.spec.input_size)
        return width, height

    def grid(self, *, width: int, height: int) -> AnchorGrid:
        """The anchors under maps that are halved with rounding up, as nearly every backbone's are."""
        cells = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in self.spec.network_strides()]
        return self.spec.grid(width=width, height=height, grids=cells)

    def to_metadata(self) -> dict[str, str]:
        return {"anchorbox_version": VERSION, "anchorbox": msgspec.json.encode(self).decode()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> Self:
        if "anchorbox" not in metadata:
            raise AnchorboxError(
                f"{path} holds a model, but no anchors or class names: anchorbox did not write it. "
                "To decode another tool's model, run it yourself and call anchorbox.postprocess."
            )
        if (version := metadata.get("anchorbox_version")) not in _READABLE:
            raise AnchorboxError(
                f"{path} has format version {version}; this release reads up to {VERSION}. Upgrade anchorbox."
            )
        try:
            return msgspec.json.decode(metadata["anchorbox"], type=cls)
        except msgspec.MsgspecError as error:
            raise AnchorboxError(f"The anchors and class names in {path} are damaged: {error}") from error
