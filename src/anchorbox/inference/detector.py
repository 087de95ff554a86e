"""Detector: a trained network that takes photos and gives boxes in their own pixels."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps
from PIL.Image import Image

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.spec import PAD_MULTIPLE
from anchorbox.arrays import Array, to_numpy
from anchorbox.boxes.letterbox import Letterbox, as_rgb_image, letterbox
from anchorbox.data.images import read_image
from anchorbox.errors import TRAIN_MODULES, AnchorboxError, require_modules
from anchorbox.files import PathLike
from anchorbox.inference.runs import is_exported, model_file
from anchorbox.models.blueprint import Blueprint
from anchorbox.postprocessing.detections import Detections
from anchorbox.postprocessing.postprocess import postprocess
from anchorbox.postprocessing.regions import postprocess_regions
from anchorbox.settings import Count, checked

BATCH_SIZE = 8


class Runner(Protocol):
    """From (B, H, W, 3) pixels to a network's named outputs, and the anchors that they are for."""

    blueprint: Blueprint

    def __call__(self, pixels: NDArray[np.uint8]) -> tuple[dict[str, Array], AnchorGrid]: ...


class Detector:
    """Made by `Detector.load`; call it on a photo."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.spec, self.class_names = runner, runner.blueprint.spec, list(runner.blueprint.class_names)

    @classmethod
    def load(cls, run: PathLike, *, device: str | None = None) -> Self:
        """Open a training folder, a checkpoint or an exported model, on a GPU when there is one."""
        if is_exported(file := model_file(run)):
            require_modules("Running an exported model", "onnxruntime")
            from anchorbox.inference.onnx_runner import OnnxRunner

            return cls(OnnxRunner(file.read_bytes(), file, device))
        require_modules("Running a checkpoint", *TRAIN_MODULES)
        from anchorbox.inference.torch_runner import TorchRunner
        from anchorbox.models.checkpoint import load_checkpoint
        from anchorbox.models.hardware import pick_device

        return cls(TorchRunner(load_checkpoint(file)[0], pick_device(device)))

    def __call__(self, image: Any, score_threshold: float = 0.25, **settings: Any) -> Detections:
        """Detect objects in a file, a Pillow image or an (H, W, 3) RGB uint8 array.

        Args:
            **settings: Any other field of `Postprocessing`, such as `iou_threshold`.

        Returns:
            NumPy `Detections` in the photo's own pixels, as it is shown (after EXIF orientation).
        """
        return self.batch([image], score_threshold, **settings)[0]

    def batch(
        self, images: Iterable[Any], score_threshold: float = 0.25, *, batch_size: int = BATCH_SIZE, **settings: Any
    ) -> list[Detections]:
        """The same for many photos. Only those of one shape share a batch, so none is padded for another's sake."""
        if isinstance(images, str | os.PathLike):
            raise AnchorboxError(f"batch takes a list of photos. For one, call the detector itself on {images}.")
        results: list[Detections] = []
        for some in itertools.batched(images, checked(batch_size, Count, "batch_size"), strict=False):
            fitted, by_canvas, found = list(map(self._fitted, some)), defaultdict(list), dict[int, Detections]()
            for place, (_, fit) in enumerate(fitted):
                by_canvas[fit.canvas].append(place)
            for places in by_canvas.values():
                pixels = np.stack([fitted[place][0] for place in places])
                found.update(
                    zip(places, self._detect(pixels, score_threshold=score_threshold, **settings), strict=True)
                )
            results += [_on_photo(found[place], fit) for place, (_, fit) in enumerate(fitted)]
        return results

    def _fitted(self, image: Any) -> tuple[NDArray[np.uint8], Letterbox]:
        if isinstance(image, str | os.PathLike):
            image = read_image(Path(image))
        elif isinstance(image, Image):
            image = ImageOps.exif_transpose(image)
        width, height = self.spec.input_size
        return letterbox(as_rgb_image(image), width=width, height=height, multiple=PAD_MULTIPLE)

    def _detect(self, pixels: NDArray[np.uint8], **settings: Any) -> list[Detections]:
        outputs, grid = self._runner(pixels)
        if "proposals" in outputs:
            on_host = {name: to_numpy(output) for name, output in outputs.items()}
            return postprocess_regions(grid, len(pixels), **on_host, **settings)
        return postprocess(grid, **outputs, **settings)


def _on_photo(found: Detections, fit: Letterbox) -> Detections:
    found = found.numpy().unletterbox(fit)
    return found[(found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)]  # A box in the padding has no area left.
