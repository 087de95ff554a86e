"""`anchorbox anchors`."""

from pathlib import Path
from typing import Any, Literal

from anchorbox.cli.options import To, parse_size
from anchorbox.names import BoxFormat


def anchors(
    spec: str,
    /,
    *,
    size: str | None = None,
    plot: Path | None = None,
    image: Path | None = None,
    level: int | None = None,
    to: To = None,
    out: Path | None = None,
    format: BoxFormat = "xyxy",
    units: Literal["pixels", "normalized"] = "pixels",
) -> None:
    """Show, draw or save the anchors of a preset or a config file.

    Args:
        spec: A preset's name, an anchor file, or a YOLOv5, Darknet, Detectron2 or MMDetection config.
        size: The input's size: 640, or 1344x800 with the width first. By default the model's usual one.
        plot: Draw the grid and one cell's anchors to this file.
        image: A photo to draw over. Without --plot, the picture is NAME-anchors.png.
        level: The level to draw, from 0. By default the one that is easiest to see.
        out: Save every anchor as .npy, .csv or a C header (.h), or the spec as .json.
        format: The box format for --out.
        units: The units for --out: pixels, or shares of the input.
    """
    from anchorbox.anchors.configs.load import load_anchors
    from anchorbox.anchors.conversion import to_framework
    from anchorbox.anchors.tables import save_anchors
    from anchorbox.cli.output import note
    from anchorbox.cli.printers import print_conversion, print_grid
    from anchorbox.files import require_distinct

    require_distinct([spec, image], [plot, out])
    chosen = load_anchors(spec)
    width, height = parse_size(size) if size else chosen.input_size
    grid = chosen.grid(width=width, height=height)
    if to:
        print_conversion(to_framework(grid, to), to)
    else:
        print_grid(grid)
    if out:
        save_anchors(grid, out, format, normalized=units == "normalized")
        note(f"Saved {out}")
    if picture := plot or (image and Path(f"{image.stem}-anchors.png")):
        _draw(grid, image, level, picture)
        note(f"Drew {picture}")


def _draw(grid: Any, image: Path | None, level: int | None, path: Path) -> None:
    from anchorbox.data.images import read_image
    from anchorbox.report.anchor_plot import plot_anchors
    from anchorbox.report.style import save_figure

    save_figure(plot_anchors(grid, read_image(image) if image else None, level), path)
