"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from anchorbox.errors import AnchorboxError
from anchorbox.names import Framework

Data = Annotated[Path, Parameter(help="A label file or a labelled folder. Its format is told from the files.")]
Images = Annotated[Path | None, Parameter(help="Where the images are, if not with the labels.")]
Run = Annotated[Path, Parameter(help="A training folder, a checkpoint or an exported model.")]
Strict = Annotated[bool, Parameter(help="Fail if any label has to be dropped or repaired, and list them all.")]
Device = Annotated[str | None, Parameter(help="Such as cpu or cuda:1. By default a GPU when there is one.")]
Json = Annotated[bool, Parameter(help="Print one JSON document, and nothing else, on standard output.")]
To = Annotated[
    Framework | None,
    Parameter(help="Print the anchors as this framework's config or code."),
]


def parse_size(text: str) -> tuple[int, int]:
    """640 is a square; 1344x800 gives the width first."""
    if not (
        match := re.fullmatch(r"([1-9]\d{0,5})(?:[x\N{MULTIPLICATION SIGN}]([1-9]\d{0,5}))?", text.strip().lower())
    ):
        raise AnchorboxError(f"--size {text} is not a size. Write 640, or 1344x800 with the width first.")
    return int(match[1]), int(match[2] or match[1])
