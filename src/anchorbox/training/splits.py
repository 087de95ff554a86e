"""The images that a run learns from, and those that it is validated on."""

import contextlib
import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anchorbox.data.dataset import Dataset
from anchorbox.data.load import MissingSplitError, load_dataset
from anchorbox.data.problems import review
from anchorbox.data.verify import with_images
from anchorbox.errors import AnchorboxError
from anchorbox.files import PathLike

_HELD_OUT, _MOST_HELD_OUT = 0.1, 1000
_TOO_FEW = 20  # Below this many images, one or two would say nothing, and training needs them all.


class Splits(NamedTuple):
    training: Dataset
    validation: Dataset | None

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for data in filter(None, self):
            digest.update(repr(data.class_names).encode())
            for column in (data.sizes, data.xyxy, data.labels, data.crowd, data.image_index):
                digest.update(column.tobytes())
        return digest.hexdigest()


def load_splits(
    data: PathLike, images: PathLike | None, seed: int, strict: bool, say: Callable[[str], object]
) -> Splits:
    training = with_images(load_dataset(data, "train", images=images))
    validation = None
    with contextlib.suppress(MissingSplitError):  # A file named for a split may prove to hold no labels.
        validation = load_dataset(data, "val", images=images) if "val" in training.splits else None
    if validation:
        validation = with_images(validation)
    problems = training.problems + (validation.problems if validation is not None else [])
    for line in review(list(dict.fromkeys(problems)), strict=strict):
        say(line)
    if training.crowd.all():
        raise AnchorboxError(f"The train split of {data} has no objects to learn from.")
    if validation:
        seen = {image.path for image in training.images}
        validation = validation.subset([row for row, image in enumerate(validation.images) if image.path not in seen])
    if validation and not validation.crowd.all():
        return Splits(training, validation)
    if (splits := _hold_out(training, seed)) is None:
        say("There is no validation split, and too few images to set some aside, so the last epoch counts as best.")
        return Splits(training, None)
    say(f"There is no validation split, so {len(training) - len(splits.training):,} training images are set aside.")
    return splits


def _hold_out(data: Dataset, seed: int) -> Splits | None:
    """A seeded share of the images. Each class keeps one image to be learned from, however rare it is."""
    if len(data) < _TOO_FEW:
        return None
    objects = ~data.crowd
    needed = data.image_index[objects][np.unique(data.labels[objects], return_index=True)[1]]
    spare = np.random.default_rng([seed, 0, 0, 3]).permutation(np.setdiff1d(np.arange(len(data)), needed))
    held = spare[: min(round(_HELD_OUT * len(data)), _MOST_HELD_OUT)]
    validation = data.subset(held)
    return None if validation.crowd.all() else Splits(data.subset(np.setdiff1d(np.arange(len(data)), held)), validation)
