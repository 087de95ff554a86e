"""Check a set's images against its labels, before pixels are trained on or scored."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from anchorbox.data.builder import UNMEASURED
from anchorbox.data.dataset import Dataset
from anchorbox.data.finder import ImageRef
from anchorbox.data.image_checks import not_found, other_size, stale_paths
from anchorbox.data.images import read_image
from anchorbox.data.problems import Problem
from anchorbox.errors import AnchorboxError

_SAME_SHAPE = 0.02


def with_images(data: Dataset) -> Dataset:
    """The images that are there and decode, with their true sizes. Anything else joins `problems`.

    Labels made on a resized copy are scaled. Labels made at another shape, as when the labelling tool ignored EXIF
    orientation, would put boxes on the wrong pixels, so those images are dropped.
    """

    def inspect(image: ImageRef) -> tuple[int, int] | str:
        try:
            return read_image(image.path).size if image.path else not_found(image)
        except AnchorboxError as error:
            return str(error)

    images = tuple(image._replace(path=data.finder.find(image)) for image in data.images)
    # What was kept for want of an image is dropped here, and said once.
    problems = [each for each in data.label_problems if not each.cause.endswith(UNMEASURED)] + stale_paths(images)
    known, sizes, scales, kept = len(problems), data.sizes.copy(), np.ones((len(data), 2)), []
    with ThreadPoolExecutor() as pool:
        for index, (image, real) in enumerate(zip(images, pool.map(inspect, images), strict=True)):
            if isinstance(real, str):
                problems.append(Problem(image.label_file, image.row, "dropped", real))
                continue
            if sizes[index].all() and tuple(sizes[index]) != real:
                scales[index] = np.divide(real, sizes[index])
                cause = other_size(image.path or data.source, sizes[index].tolist(), real)
                if abs(scales[index, 0] / scales[index, 1] - 1) > _SAME_SHAPE:
                    problems.append(Problem(image.label_file, image.row, "dropped", cause))
                    continue
                problems.append(Problem(image.label_file, image.row, "repaired", f"{cause}; scaled its boxes"))
            sizes[index] = real
            kept.append(index)

    if not kept:
        first = next(map(str, problems[known:] or problems), "It lists no images")
        raise AnchorboxError(
            f"No image of {data.source} can be used. {first}. If they lie elsewhere, pass --images DIR."
        )
    scale = scales[data.image_index]
    xyxy, area = (data.xyxy * np.tile(scale, 2)).astype(np.float32), data.area * scale.prod(axis=1)
    return replace(data, images=images, sizes=sizes, xyxy=xyxy, area=area, label_problems=problems).subset(kept)
