"""Shuffled, augmented batches. Each depends only on the seed and its step, not on threads, ranks or a restart."""

import functools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from anchorbox.anchors.spec import PAD_MULTIPLE
from anchorbox.arrays import Ints
from anchorbox.boxes.letterbox import Letterbox
from anchorbox.data.dataset import Dataset
from anchorbox.data.images import read_image
from anchorbox.training.augment import MAX_ZOOM, Sample, augment

_CACHE_BYTES = 2 << 30
_FADING = (0.5, 0.8)  # Over this part of a run augmentation fades, so that scores settle on images as they really are.


class Batches:
    """`data` must have been through `with_images`. `share` is the part of each batch that this process takes."""

    def __init__(
        self, data: Dataset, input_size: tuple[int, int], batch_size: int, seed: int, share: slice = slice(None)
    ) -> None:
        self.data, self.batch_size, self.seed, self._share = data, batch_size, seed, share
        width, height = input_size
        self._fits = [
            Letterbox.fit(image_width=w, image_height=h, width=width, height=height, multiple=PAD_MULTIPLE)
            for w, h in data.sizes.tolist()
        ]
        self._cache: dict[int, Image.Image] = {}
        self._cached_images = int(_CACHE_BYTES / (4 * width * height * MAX_ZOOM**2))

    def __len__(self) -> int:
        """In one epoch."""
        return math.ceil(len(self.data) / self.batch_size)

    def stream(self, steps: range, threads: int) -> Iterator[list[Sample]]:
        """`steps` ends where the run does."""

        def batch(step: int) -> list[Sample]:
            return self.batch(step, step / steps.stop)

        if not threads:
            yield from map(batch, steps)
            return
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(batch, steps, buffersize=2 * threads)

    def batch(self, step: int, progress: float) -> list[Sample]:
        """`progress` is the share of the run that is done."""
        strength = float(np.interp(progress, _FADING, (1, 0)))
        data, (epoch, within), samples = self.data, divmod(step, len(self)), []
        images = _shuffled(len(data), len(self), self.batch_size, self.seed, epoch)[within].tolist()
        width, height = np.max([self._fits[image].canvas for image in images], axis=0).tolist()
        for place, image in list(enumerate(images))[self._share]:
            rng, rows = np.random.default_rng([self.seed, step, place, 1]), data.rows(image)
            shares, size = data.xyxy[rows] / np.tile(data.sizes[image], 2), self._fits[image].resized
            labels, crowd = data.labels[rows], data.crowd[rows]
            samples.append(augment(self._image(image), shares, labels, crowd, size, (width, height), rng, strength))
        return samples

    def _image(self, index: int) -> Image.Image:
        """Decoded, and no larger than the strongest zoom needs."""
        if (image := self._cache.get(index)) is None:
            image = read_image(self.data.image_path(index) or self.data.source)
            width, height = (math.ceil(side * MAX_ZOOM) for side in self._fits[index].resized)
            if width < image.width:
                image = image.resize((width, height), Image.Resampling.BILINEAR)
            if index < self._cached_images:
                self._cache[index] = image
        return image


@functools.lru_cache(maxsize=2)
def _shuffled(images: int, batches: int, batch_size: int, seed: int, epoch: int) -> Ints:
    """One row a batch. The last is filled from the start, since BatchNorm needs whole ones."""
    return np.resize(np.random.default_rng([seed, epoch]).permutation(images), (batches, batch_size))
