"""Detector: a trained network that takes photos and gives boxes in their own pixels."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps
from PIL.Image import Image

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.spec import PAD_MULTIPLE, AnchorSpec
from anchorbox.arrays import Array
from anchorbox.boxes.letterbox import as_rgb_image, letterbox
from anchorbox.data.images import read_image
from anchorbox.errors import AnchorboxError, require_train_extra
from anchorbox.files import PathLike
from anchorbox.postprocessing.detections import Detections
from anchorbox.postprocessing.postprocess import postprocess

type Network = Callable[[NDArray[np.uint8]], tuple[Array, Array, AnchorGrid]]  # From (B, H, W, 3) pixels.

CHECKPOINTS = ("best.safetensors", "last.safetensors")


class Detector:
    """Made by `Detector.load`; call it on a photo."""

    def __init__(self, network: Network, spec: AnchorSpec, class_names: Sequence[str]) -> None:
        self._network, self.spec, self.class_names = network, spec, list(class_names)

    @classmethod
    def load(cls, run: PathLike, *, device: str | None = None) -> Self:
        """Open a training folder or a checkpoint, on a GPU when there is one."""
        path = Path(run)
        file = next((path / name for name in CHECKPOINTS if (path / name).is_file()), path)
        if not file.is_file():
            cause = f"holds no {CHECKPOINTS[0]}" if path.is_dir() else "does not exist"
            raise AnchorboxError(f"{path} {cause}. Give the folder that `anchorbox train --out` wrote.")
        require_train_extra("Running a checkpoint")
        from anchorbox.models.checkpoint import load_checkpoint
        from anchorbox.models.hardware import as_function, pick_device

        blueprint, network = load_checkpoint(file)
        return cls(as_function(network, pick_device(device)), blueprint.spec, blueprint.class_names)

    def __call__(self, image: Any, score_threshold: float = 0.25, **settings: Any) -> Detections:
        """Detect objects in a file, a Pillow image or an (H, W, 3) RGB uint8 array.

        Args:
            **settings: Any other field of `Postprocessing`, such as `iou_threshold`.

        Returns:
            NumPy `Detections` in the photo's own pixels, as it is shown (after EXIF orientation).
        """
        if isinstance(image, str | os.PathLike):
            image = read_image(Path(image))
        elif isinstance(image, Image):
            image = ImageOps.exif_transpose(image)
        width, height = self.spec.input_size
        pixels, fit = letterbox(as_rgb_image(image), width=width, height=height, multiple=PAD_MULTIPLE)
        class_logits, offsets, grid = self._network(pixels[None])
        [found] = postprocess(grid, class_logits, offsets, score_threshold=score_threshold, **settings)
        found = found.numpy().unletterbox(fit)
        return found[(found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)]  # A box in the padding has no area left.
