"""Shuffled, augmented batches. Each depends only on the seed and its step, so threads cannot change a run."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from anchorbox.anchors.spec import PAD_MULTIPLE
from anchorbox.boxes.letterbox import Letterbox
from anchorbox.data.dataset import Dataset
from anchorbox.data.images import read_image
from anchorbox.training.augment import MAX_ZOOM, Sample, augment

_CACHE_BYTES = 2 << 30


class Batches:
    """`data` must have been through `with_images`."""

    def __init__(self, data: Dataset, input_size: tuple[int, int], batch_size: int, seed: int) -> None:
        self.data, self.batch_size, self.seed = data, batch_size, seed
        width, height = input_size
        self._fits = [
            Letterbox.fit(image_width=w, image_height=h, width=width, height=height, multiple=PAD_MULTIPLE)
            for w, h in data.sizes.tolist()
        ]
        self._cache: dict[int, Image.Image] = {}
        self._cached_images = int(_CACHE_BYTES / (4 * width * height * MAX_ZOOM**2))

    def __len__(self) -> int:
        return math.ceil(len(self.data) / self.batch_size)

    def epoch(self, number: int, threads: int) -> Iterator[list[Sample]]:
        """The last batch is filled from the start, since BatchNorm needs whole ones."""
        order = np.random.default_rng([self.seed, number]).permutation(len(self.data))
        groups = np.resize(order, (len(self), self.batch_size)).tolist()
        if not threads:
            yield from (self._batch(number, step, images) for step, images in enumerate(groups))
            return
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(self._batch, [number] * len(groups), range(len(groups)), groups, buffersize=2 * threads)

    def _batch(self, epoch: int, step: int, images: list[int]) -> list[Sample]:
        rng, data, samples = np.random.default_rng([self.seed, epoch, step, 1]), self.data, []
        width, height = np.max([self._fits[image].canvas for image in images], axis=0).tolist()
        for image in images:
            rows, size = data.rows(image), self._fits[image].resized
            shares = data.xyxy[rows] / np.tile(data.sizes[image], 2)
            samples.append(
                augment(self._image(image), shares, data.labels[rows], data.crowd[rows], size, (width, height), rng)
            )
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
