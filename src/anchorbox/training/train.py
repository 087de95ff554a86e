"""`train`: from a labelled set to a run folder."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from anchorbox.anchors.configs.load import load_anchors
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError
from anchorbox.files import PathLike
from anchorbox.inference.evaluation import Metrics
from anchorbox.models.families import build
from anchorbox.names import DEFAULT_BACKBONE, DEFAULT_FAMILY, DEFAULT_LEARNING_RATE, Family, Size
from anchorbox.training.design import design, schedule
from anchorbox.training.folder import RunFolder
from anchorbox.training.loop import Trainer
from anchorbox.training.ranks import Ranks, joined
from anchorbox.training.record import Plan, Record
from anchorbox.training.session import Listener, Session
from anchorbox.training.splits import load_splits
from anchorbox.tuning.placement import input_size

_SILENT = Listener()


@dataclass(frozen=True)
class Run:
    """`validation` is that of the best checkpoint; None if the set was too small to validate on."""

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
    model: Family = DEFAULT_FAMILY,
    anchors: AnchorSpec | PathLike = "auto",
    size: int | Size | None = None,
    epochs: int | None = None,
    seed: int = 0,
    images: PathLike | None = None,
    backbone: str = DEFAULT_BACKBONE,
    pretrained: bool = True,
    batch_size: int | None = None,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    device: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    strict: bool = False,
    listener: Listener = _SILENT,
) -> Run:
    """Train on the `train` split of `data`, validating on `val`. The `test` split is never opened.

    Under `torchrun`, call it in every process.

    Args:
        out: The run folder. One that holds an earlier run is refused unless `overwrite` or `resume` is set.
        anchors: "auto" chooses levels, shapes and size from the labels. A spec, preset or file gives the layout and,
            if the model can use it, the assignment rule; the offset code, loss and NMS are always the model's own.
        size: Images are scaled to fit this square, or this (width, height).
        epochs: By default, enough to see about 3,000 images, from 12 to 100.
        batch_size: Of all processes together. By default 4; for 1,000 images or more 8, or 16 on a GPU.
        resume: Go on from the folder's last checkpoint, if it has one, with the options that it was started with.
        strict: Refuse labels that have problems.
    """
    plan = Plan(
        model=model,
        anchors="auto" if anchors == "auto" else load_anchors(anchors).to_json(),
        size=None if size is None else input_size(size),
        epochs=epochs,
        seed=seed,
        backbone=backbone,
        pretrained=pretrained,
        batch_size=batch_size,
        learning_rate=learning_rate,
    )
    folder = RunFolder(Path(out), overwrite=overwrite, resume=resume)
    with joined(device) as ranks, torch.random.fork_rng([ranks.device] if ranks.device.type == "cuda" else []):
        return _train(data, images, strict, plan, folder, ranks, listener if ranks.leads else _SILENT)


def _train(
    data: PathLike,
    images: PathLike | None,
    strict: bool,
    plan: Plan,
    folder: RunFolder,
    ranks: Ranks,
    listener: Listener,
) -> Run:
    started = time.monotonic()
    if len(set(ranks.gather(folder.resumes))) > 1:
        raise AnchorboxError(
            f"Only some hosts have a checkpoint in {folder.path}. Resume from a folder that all share."
        )
    if ranks.leads:
        folder.require_writable()
    if folder.resumes:
        network, record, optimizer = folder.restore()
        plan = _same_plan(plan, record.plan, folder.path)
    splits = load_splits(data, images, plan.seed, strict, listener.say)
    epochs, batch_size = schedule(plan, len(splits.training), ranks)
    plan = plan.replace(epochs=epochs, batch_size=batch_size)
    if not folder.resumes:
        torch.manual_seed(plan.seed)
        network = build(design(plan, splits.training, listener.say), pretrained=plan.pretrained)
        record, optimizer = Record(plan=plan, labels=splits.fingerprint()), {}
    elif record.labels != splits.fingerprint():
        raise AnchorboxError(
            f"The labels in {data} are not those that {folder.path} was started on, so it cannot go on."
        )
    elif ranks.leads:
        folder.publish(network, record)

    trainer = Trainer(network, plan, ranks)
    trainer.optimizer.restore(optimizer)
    where = f"{ranks.device.type} in {ranks.count} processes" if ranks.count > 1 else ranks.device
    since = f", from step {record.step:,}" if record.step else ""
    listener.say(f"Training {plan.model} on {len(splits.training):,} images for {epochs} epochs, on {where}{since}.")
    Session(trainer, record, splits, folder, ranks, listener, started - record.seconds).run(epochs, batch_size)
    ranks.gather(None)  # No rank returns before the files are there.
    return Run(folder.path, network.spec, epochs, record.seconds, record.best, record.history)


def _same_plan(asked: Plan, stored: Plan, folder: Path) -> Plan:
    """An option that is left at its default follows the run. Any other must be what the run was started with."""
    usual = Plan()
    for name in Plan.__struct_fields__:
        if getattr(asked, name) not in (getattr(usual, name), earlier := getattr(stored, name)):
            was = "other anchors" if name == "anchors" else f"{name.replace('_', ' ')} {earlier or 'unset'}"
            raise AnchorboxError(f"{folder} was started with {was}. To resume it, leave that option out.")
    return stored
