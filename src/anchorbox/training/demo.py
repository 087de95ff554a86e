"""The demo: train briefly, evaluate, and save pictures."""

import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anchorbox.data.images import read_image
from anchorbox.data.load import load_dataset, load_held_out
from anchorbox.data.synthetic import draw_shapes
from anchorbox.data.verify import with_images
from anchorbox.inference.detector import Detector
from anchorbox.inference.evaluation import Metrics, evaluate
from anchorbox.inference.photos import drawing_paths
from anchorbox.models.backbone import WeightsUnavailableError
from anchorbox.report.anchor_plot import plot_anchors
from anchorbox.report.drawing import draw_detections, save_image
from anchorbox.report.style import save_figure
from anchorbox.training.session import Listener
from anchorbox.training.train import train

_SHAPES_EPOCHS = 10
_IMAGES_TO_SEE = 2000  # Of the user's own set: about two minutes on two cores.
_PICTURES = 6


@dataclass(frozen=True)
class Demo:
    folder: Path
    split: str | None
    metrics: Metrics


def run_demo(data: Path | None, out: Path | None, images: Path | None, epochs: int | None, listener: Listener) -> Demo:
    """Without `data`, on drawn shapes and from random weights, so that nothing is downloaded."""
    numbered = (Path("runs") / ("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    folder = out or next(each for each in numbered if not each.exists())
    if data is None:
        data = folder / "shapes"
        draw_shapes(data)
        listener.say(f"Drew a set of shapes in {data}.")
        train(data, folder, size=160, epochs=epochs or _SHAPES_EPOCHS, pretrained=False, listener=listener)
    else:
        count = max(len(load_dataset(data, "train", images=images)), 1)
        epochs = epochs or min(max(round(_IMAGES_TO_SEE / count), 1), 50)
        learn = partial(train, data, folder, images=images, size=320, epochs=epochs, listener=listener)
        try:
            learn()
        except WeightsUnavailableError:
            listener.say("The pretrained weights could not be downloaded, so this starts from random ones.")
            learn(pretrained=False)

    detector, (split, held_out) = Detector.load(folder), load_held_out(data, ("test", "val"), images=images)
    held_out = with_images(held_out)
    paths = [image.path for image in held_out.images[:_PICTURES] if image.path]
    for path, drawing in zip(paths, drawing_paths(paths, folder / "detections"), strict=True):
        photo = read_image(path)
        save_image(draw_detections(photo, detector(photo), detector.class_names), drawing)
    width, height = detector.spec.input_size
    save_figure(
        plot_anchors(detector.spec.grid(width=width, height=height), read_image(paths[0])), folder / "anchors.png"
    )
    return Demo(folder, split, evaluate(detector, held_out))
