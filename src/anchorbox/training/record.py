"""What a run set out to do and how far it has come. `last.safetensors` holds it, so that the run can go on."""

import msgspec

from anchorbox.inference.evaluation import Metrics
from anchorbox.names import DEFAULT_BACKBONE, DEFAULT_FAMILY, DEFAULT_LEARNING_RATE, Family
from anchorbox.settings import Count, Positive, Settings, Whole


class Plan(Settings, frozen=True, kw_only=True):
    """The options that decide a run's result. `anchors` is "auto", or a spec as JSON."""

    model: Family = DEFAULT_FAMILY
    anchors: str = "auto"
    size: tuple[Count, Count] | None = None
    epochs: Count | None = None
    seed: Whole = 0
    backbone: str = DEFAULT_BACKBONE
    pretrained: bool = True
    batch_size: Count | None = None
    learning_rate: Positive = DEFAULT_LEARNING_RATE


class Record(msgspec.Struct, kw_only=True):
    """A run after `step` steps.

    Attributes:
        labels: A fingerprint of the training and validation labels.
        totals: Each loss term, summed over the steps of the present epoch.
        best: The validation figures of the weights at `best_step`.
    """

    plan: Plan
    labels: str
    step: int = 0
    seconds: float = 0
    totals: dict[str, float] = {}
    history: list[dict[str, int | float]] = []
    best: Metrics | None = None
    best_step: int | None = None
