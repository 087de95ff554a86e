"""`anchorbox train` and `anchorbox demo`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from anchorbox.cli.options import Data, Device, Images, Strict, parse_size
from anchorbox.errors import TRAIN_MODULES, require_modules
from anchorbox.names import DEFAULT_BACKBONE, DEFAULT_FAMILY, DEFAULT_LEARNING_RATE, Family

if TYPE_CHECKING:
    from anchorbox.training.session import Listener


@contextlib.contextmanager
def _listening() -> Iterator[Listener]:
    from anchorbox.cli.output import note, progress
    from anchorbox.training.session import Listener

    with progress("Training") as update:
        yield Listener(note, lambda step, steps, loss: update(step / steps, f"loss {loss:.3f}"))


def train(
    data: Data,
    /,
    *,
    out: Path,
    model: Family = DEFAULT_FAMILY,
    anchors: str = "auto",
    size: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    images: Images = None,
    backbone: str = DEFAULT_BACKBONE,
    pretrained: Annotated[bool, Parameter(negative="--no-pretrained")] = True,
    batch_size: int | None = None,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    device: Device = None,
    overwrite: bool = False,
    resume: bool = False,
    strict: Strict = False,
) -> None:
    """Train a detector on the train split. The test split is never read.

    Args:
        out: The folder for the run.
        model: The kind of detector.
        anchors: "auto" chooses levels, shapes and size from the labels. Or a preset's name or a file.
        size: Images are scaled to fit this: 640, or 1344x800 with the width first.
        epochs: By default enough to see about 3,000 images, from 12 to 100.
        seed: Sets the starting weights, the order of images and their augmentation.
        backbone: A timm model with feature maps.
        pretrained: Start from the backbone's pretrained weights, which are downloaded once.
        batch_size: Of all processes together. By default 4; for 1,000 images or more 8, or 16 on a GPU.
        learning_rate: The peak rate.
        overwrite: Replace an earlier run in --out.
        resume: Go on from the last checkpoint in --out, with the options that the run was started with.
    """
    box = parse_size(size) if size else None
    require_modules("Training", *TRAIN_MODULES)
    from anchorbox.cli.output import say
    from anchorbox.training.train import train

    with _listening() as listener:
        run = train(
            data,
            out,
            model=model,
            anchors=anchors,
            size=box,
            epochs=epochs,
            seed=seed,
            images=images,
            backbone=backbone,
            pretrained=pretrained,
            batch_size=batch_size,
            learning_rate=learning_rate,
            device=device,
            overwrite=overwrite,
            resume=resume,
            strict=strict,
            listener=listener,
        )
    scores = f" Validation AP {run.validation.ap:.3f}, AP50 {run.validation.ap50:.3f}." if run.validation else ""
    if os.environ.get("RANK", "0") == "0":
        say(f"Trained in {run.seconds / 60:.1f} minutes and saved to {out}.{scores}")


def demo(
    data: Path | None = None, /, *, out: Path | None = None, images: Images = None, epochs: int | None = None
) -> None:
    """Train, evaluate and draw, in a few minutes.

    Args:
        data: Your own labelled set. By default a set of shapes is drawn, and nothing is downloaded.
        out: The folder for the run and its pictures. By default a new one under runs/.
        epochs: By default as many as fit in a few minutes.
    """
    require_modules("The demo", *TRAIN_MODULES)
    from anchorbox.cli.output import say
    from anchorbox.cli.printers import print_metrics
    from anchorbox.training.demo import run_demo

    with _listening() as listener:
        result = run_demo(data, out, images, epochs, listener)
    print_metrics(result.metrics, result.split)
    say("", f"Pictures: {result.folder / 'anchors.png'} and {result.folder / 'detections'}")
