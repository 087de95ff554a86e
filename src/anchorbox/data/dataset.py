"""Dataset: the labels of many images, in columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from anchorbox.arrays import Bools, Floats, Ints
from anchorbox.data.finder import ImageFinder, ImageRef
from anchorbox.data.image_checks import check_images
from anchorbox.data.problems import Problem

NO_CLASS = -1


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """N images and their M boxes, sorted by image.

    Attributes:
        images: Each image's name and label file. `image_path` finds it on disk.
        sizes: (N, 2) width and height; 0 where neither the labels nor an image tell.
        xyxy: (M, 4) float32, in each image's own pixels. Crowd boxes are included.
        labels: (M,) indices into `class_names`; -1 for an ignore region that holds for every class.
        crowd: (M,) True for ignore regions: they are neither objects nor background.
        area: (M,) what COCO metrics call small, medium or large: the label's own figure, or else the box's area.
        image_index: (M,) the image of each box.
        splits: The splits that the whole set has, whichever was loaded; empty if it has none.
    """

    source: Path
    images: tuple[ImageRef, ...]
    sizes: Ints
    xyxy: Floats
    labels: Ints
    crowd: Bools
    area: Floats
    image_index: Ints
    class_names: list[str]
    label_problems: list[Problem]
    splits: tuple[str, ...]
    finder: ImageFinder

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return (
            f"<Dataset of {len(self):,} images, {len(self.xyxy):,} boxes, {len(self.class_names):,} classes, "
            f"{len(self.problems):,} problems>"
        )

    @cached_property
    def problems(self) -> list[Problem]:
        """Everything that was dropped, repaired or kept in doubt. The first use opens each image's header."""
        found = self.label_problems + check_images(self.images, self.sizes.tolist(), self.finder)
        return sorted(found, key=lambda problem: (str(problem.file), problem.row or 0))

    @cached_property
    def starts(self) -> Ints:
        """Image i has the boxes from `starts[i]` up to `starts[i + 1]`."""
        return self.image_index.searchsorted(np.arange(len(self) + 1))

    def rows(self, image: int) -> slice:
        """Where one image's boxes are in `xyxy`, `labels` and `crowd`."""
        return slice(int(self.starts[image]), int(self.starts[image + 1]))

    def image_path(self, image: int) -> Path | None:
        return self.finder.find(self.images[image])

    def subset(self, images: Sequence[int] | Ints) -> Self:
        """Only these images, in their present order."""
        chosen = np.zeros(len(self), np.bool_)
        chosen[np.asarray(images, np.int64)] = True
        rows = chosen[self.image_index]
        return replace(
            self,
            images=tuple(image for image, kept in zip(self.images, chosen.tolist(), strict=True) if kept),
            sizes=self.sizes[chosen],
            xyxy=self.xyxy[rows],
            labels=self.labels[rows],
            crowd=self.crowd[rows],
            area=self.area[rows],
            image_index=(chosen.cumsum() - 1)[self.image_index[rows]],
        )
