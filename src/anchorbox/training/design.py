"""From a set's labels and the user's options to the network and the schedule."""

from collections.abc import Callable

import numpy as np

from anchorbox.anchors.presets import preset_names
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.assignment.assign import resolve_rule
from anchorbox.data.dataset import Dataset
from anchorbox.errors import AnchorboxError
from anchorbox.models.blueprint import Blueprint
from anchorbox.models.families import FAMILIES
from anchorbox.training.ranks import Ranks
from anchorbox.training.record import Plan
from anchorbox.tuning.auto import USUAL_SIDE, choose_anchors, deepest_stride

_IMAGES_TO_SEE = 3000  # Sets the default number of epochs, within these limits:
_EPOCHS = (12, 100)
_SMALL_SET = 1000


def schedule(plan: Plan, images: int, ranks: Ranks) -> tuple[int, int]:
    """The epochs and the batch size."""
    usual = 4 if images < _SMALL_SET else 8 if ranks.device.type == "cpu" else 16
    batch_size = plan.batch_size or max(usual, 2 * ranks.count)
    if batch_size < max(ranks.count, 2):
        raise AnchorboxError(
            f"The batch size is {batch_size}. It counts the images of all processes together, and must be "
            f"{max(ranks.count, 2)} or more: BatchNorm needs two, and each process one."
        )
    epochs = plan.epochs or int(np.clip(round(_IMAGES_TO_SEE / images), *_EPOCHS))
    return epochs, batch_size


def design(plan: Plan, data: Dataset, say: Callable[[str], object]) -> Blueprint:
    compose = FAMILIES[plan.model].compose
    if plan.anchors == "auto":
        choice = choose_anchors(data, plan.size, compose)
        say(choice.summary)
        spec = choice.spec
    else:
        spec = AnchorSpec.from_json(plan.anchors)
        # Fitted anchors are in pixels of the size that they were fitted at; a preset's usual size is far too slow here.
        usual = (USUAL_SIDE, USUAL_SIDE) if spec.name in preset_names() else spec.input_size
        spec = compose(spec.replace(input_size=plan.size or usual, resize="pad-around"))
        resolve_rule(spec.grid(width=spec.input_size[0], height=spec.input_size[1]), None)
    return Blueprint(
        model=plan.model,
        spec=spec,
        class_names=tuple(data.class_names),
        backbone=plan.backbone,
        deepest_stride=deepest_stride(data, spec),
    )
