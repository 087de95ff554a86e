"""`train`: from a labelled set to a run folder."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import torch

from anchorbox.anchors.configs.load import load_anchors
from anchorbox.anchors.presets import preset_names
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.assignment.assign import resolve_rule
from anchorbox.data.dataset import Dataset, summarize
from anchorbox.data.load import load_dataset
from anchorbox.data.verify import with_images
from anchorbox.errors import AnchorboxError
from anchorbox.files import PathLike, write_atomically
from anchorbox.inference.detector import CHECKPOINTS, Detector
from anchorbox.inference.evaluation import Metrics, evaluate
from anchorbox.models.backbone import DEFAULT_BACKBONE
from anchorbox.models.checkpoint import Blueprint, save_checkpoint
from anchorbox.models.hardware import as_function, pick_device
from anchorbox.models.retinanet import with_retinanet_head
from anchorbox.settings import Count, Positive, checked
from anchorbox.training.batches import Batches
from anchorbox.training.loop import Trainer
from anchorbox.tuning.auto import USUAL_SIDE, choose_anchors
from anchorbox.tuning.placement import Size, input_size

RUN_FILES = (*CHECKPOINTS, "anchors.json", "metrics.json")

_IMAGES_TO_SEE = 6000  # Sets the default number of epochs, within these limits:
_EPOCHS = (12, 100)
_VALIDATIONS = 5
_UNLEARNED_SHARE = 0.05


@dataclass(frozen=True)
class Listener:
    """How a caller follows a run. `step` gets the steps done, the steps in all, and the epoch's mean loss so far."""

    say: Callable[[str], object] = lambda _: None
    step: Callable[[int, int, float], object] = lambda *_: None


@dataclass(frozen=True)
class Run:
    """`validation` is that of the best checkpoint; None if the set has no validation split."""

    folder: Path
    spec: AnchorSpec
    epochs: int
    seconds: float
    validation: Metrics | None
    history: list[dict[str, float]] = field(repr=False)


def train(
    data: PathLike,
    out: PathLike,
    *,
    model: Literal["retinanet"] = "retinanet",
    anchors: AnchorSpec | PathLike = "auto",
    size: int | Size | None = None,
    epochs: int | None = None,
    seed: int = 0,
    images: PathLike | None = None,
    backbone: str = DEFAULT_BACKBONE,
    pretrained: bool = True,
    batch_size: int | None = None,
    learning_rate: float = 2e-3,
    device: str | None = None,
    overwrite: bool = False,
    listener: Listener = Listener(),
) -> Run:
    """Train on the `train` split of `data`, validating on `val`. The `test` split is never opened.

    Args:
        out: The run folder. One that holds an earlier run is refused unless `overwrite` is set.
        anchors: "auto" chooses levels, shapes and size from the labels. A spec, preset or file gives the layout and
            the assignment rule; the offset code, loss and NMS are always the model's own.
        size: Images are scaled to fit this square, or this (width, height).
        epochs: By default, enough to see about 6,000 images, from 12 to 100.
        batch_size: By default 8, or 16 on a GPU for sets of 1,000 images or more.
    """
    started, folder, hardware = time.perf_counter(), Path(out), pick_device(device)
    _claim(folder, overwrite)
    if checked(seed, int, "seed") < 0 or checked(batch_size, Count | None, "batch_size") == 1:
        raise AnchorboxError("The seed must be 0 or more, and the batch size 2 or more (BatchNorm needs that).")
    training, validation = _load(data, images, listener)
    epochs = checked(epochs, Count | None, "epochs") or int(np.clip(round(_IMAGES_TO_SEE / len(training)), *_EPOCHS))
    batch_size = batch_size or (8 if hardware.type == "cpu" or len(training) < 1000 else 16)

    spec = with_retinanet_head(_anchors_for(training, anchors, size, listener))
    blueprint = Blueprint(model=model, spec=spec, class_names=tuple(training.class_names), backbone=backbone)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = blueprint.build(pretrained=pretrained)
    batches = Batches(training, spec.input_size, batch_size, seed)
    trainer = Trainer(network, batches, epochs, checked(learning_rate, Positive, "learning_rate"), hardware)
    listener.say(f"Training {model} on {len(training):,} images for {epochs} epochs, on {hardware}.")

    history: list[dict[str, float]] = []
    best: Metrics | None = None
    for epoch in range(epochs):
        for step, losses in enumerate(trainer.run_epoch(epoch), epoch * len(batches) + 1):
            listener.step(step, epochs * len(batches), sum(losses.values()))
        history.append({"epoch": epoch + 1, **{f"{name}_loss": value for name, value in losses.items()}})
        if epoch == 0:
            _warn_of_unlearned(trainer, training, listener)
        if (epochs - 1 - epoch) % math.ceil(epochs / _VALIDATIONS):
            continue
        improved = True
        if validation is not None:
            metrics = evaluate(Detector(as_function(network, hardware), spec, training.class_names), validation)
            history[-1] |= {"ap": metrics.ap, "ap50": metrics.ap50}
            listener.say(f"Epoch {epoch + 1}: validation AP {metrics.ap:.3f}, AP50 {metrics.ap50:.3f}")
            improved = best is None or metrics.ap >= best.ap
            best = metrics if improved else best
        for name in CHECKPOINTS if improved else CHECKPOINTS[1:]:
            save_checkpoint(folder / name, blueprint, network)
        spec.save(folder / "anchors.json")
        write_atomically(folder / "metrics.json", msgspec.json.format(msgspec.json.encode(history)))
    return Run(folder, spec, epochs, time.perf_counter() - started, best, history)


def _claim(folder: Path, overwrite: bool) -> None:
    """Fail now, not after the first minutes of training."""
    if not overwrite and (earlier := [name for name in RUN_FILES if (folder / name).exists()]):
        raise AnchorboxError(f"{folder} already holds {earlier[0]}. Choose another --out, or pass --overwrite.")
    probe = folder / ".writable"
    write_atomically(probe, b"")
    probe.unlink()


def _load(data: PathLike, images: PathLike | None, listener: Listener) -> tuple[Dataset, Dataset | None]:
    training = with_images(load_dataset(data, "train", images=images))
    validation = load_dataset(data, "val", images=images) if "val" in training.splits else None
    problems = training.problems + (validation.problems if validation is not None else [])
    if validation:
        validation = with_images(validation)
        problems = training.problems + validation.problems
        seen = {image.path for image in training.images}
        validation = validation.subset(
            [index for index, image in enumerate(validation.images) if image.path not in seen]
        )
    for line in summarize(list(dict.fromkeys(problems))):
        listener.say(line)
    if training.crowd.all():
        raise AnchorboxError(f"The train split of {data} has no objects to learn from.")
    if validation is None or validation.crowd.all():
        listener.say("There are no validation objects outside the training images, so the last epoch counts as best.")
        return training, None
    return training, validation


def _anchors_for(
    data: Dataset, anchors: AnchorSpec | PathLike, size: int | Size | None, listener: Listener
) -> AnchorSpec:
    if anchors == "auto":
        choice = choose_anchors(data, None if size is None else input_size(size))
        listener.say(choice.summary)
        return choice.spec
    spec = load_anchors(anchors)
    # Fitted anchors are in pixels of the size that they were fitted at; a preset's usual size is far too slow here.
    usual = (USUAL_SIDE, USUAL_SIDE) if spec.name in preset_names() else spec.input_size
    spec = spec.replace(input_size=input_size(size or usual))
    resolve_rule(spec.grid(width=spec.input_size[0], height=spec.input_size[1]), None)
    return spec


def _warn_of_unlearned(trainer: Trainer, data: Dataset, listener: Listener) -> None:
    totals = np.bincount(data.labels[~data.crowd], minlength=len(data.class_names))
    if poor := [
        f"{count:,} of {totals[label]:,} {data.class_names[label]}"
        for label, count in trainer.unlearned.most_common()
        if count > _UNLEARNED_SHARE * totals[label]
    ]:
        listener.say(
            f"Warning: objects with no positive anchor are not learned: {', '.join(poor[:8])}. See `anchorbox audit`."
        )
