"""`anchorbox train` and `anchorbox demo`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from anchorbox.cli.options import Data, Device, Images, parse_size
from anchorbox.errors import require_train_extra

if TYPE_CHECKING:
    from anchorbox.training.train import Listener


@contextlib.contextmanager
def _listening() -> Iterator[Listener]:
    from anchorbox.cli.output import note, progress
    from anchorbox.training.train import Listener

    with progress("Training") as update:
        yield Listener(note, lambda step, steps, loss: update(step / steps, f"loss {loss:.3f}"))


def train(
    data: Data,
    /,
    *,
    out: Path,
    model: Literal["retinanet"] = "retinanet",
    anchors: str = "auto",
    size: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    images: Images = None,
    backbone: str = "resnet18.a1_in1k",
    pretrained: Annotated[bool, Parameter(negative="--no-pretrained")] = True,
    batch_size: int | None = None,
    learning_rate: float = 2e-3,
    device: Device = None,
    overwrite: bool = False,
) -> None:
    """Train a detector on the train split. The test split is never read.

    Args:
        out: The folder for the run.
        model: The kind of detector.
        anchors: "auto" chooses levels, shapes and size from the labels. Or a preset's name or a file.
        size: Images are scaled to fit this: 640, or 1344x800 with the width first.
        epochs: By default enough to see about 6,000 images, from 12 to 100.
        seed: Sets the starting weights, the order of images and their augmentation.
        backbone: A timm model with feature maps.
        pretrained: Start from the backbone's pretrained weights, which are downloaded once.
        batch_size: By default 8, or 16 on a GPU for 1,000 images or more.
        learning_rate: AdamW's peak rate.
        overwrite: Replace an earlier run in --out.
    """
    box = parse_size(size) if size else None
    require_train_extra("Training")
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
            listener=listener,
        )
    scores = f" Validation AP {run.validation.ap:.3f}, AP50 {run.validation.ap50:.3f}." if run.validation else ""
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
    require_train_extra("The demo")
    from anchorbox.cli.output import say
    from anchorbox.cli.printers import print_metrics
    from anchorbox.training.demo import run_demo

    with _listening() as listener:
        result = run_demo(data, out, images, epochs, listener)
    print_metrics(result.metrics, result.split)
    say("", f"Pictures: {result.folder / 'anchors.png'} and {result.folder / 'detections'}")
