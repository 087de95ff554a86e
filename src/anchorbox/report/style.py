"""Colours and figure output shared by all pictures."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from anchorbox.errors import AnchorboxError
from anchorbox.files import write_atomically

# Okabe and Ito's colours, which stay apart under colour blindness, and then three more.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a", "#555555")


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def rendered(figure: Figure, format: str = "png") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=format, dpi=130)
    return content.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    if (format := path.suffix.lower()[1:]) not in ("png", "jpg", "jpeg", "svg", "pdf"):
        raise AnchorboxError(f"{path} must end in .png, .jpg, .svg or .pdf.")
    write_atomically(path, rendered(figure, format))
