"""Runs a plan to its end: steps, validation and checkpoints."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anchorbox.data.dataset import Dataset
from anchorbox.errors import AnchorboxError, NotFiniteError
from anchorbox.inference.detector import Detector
from anchorbox.inference.evaluation import Metrics, detect_all, score
from anchorbox.inference.torch_runner import TorchRunner
from anchorbox.training.batches import Batches
from anchorbox.training.folder import RunFolder
from anchorbox.training.loop import DivergedError, Trainer
from anchorbox.training.ranks import Ranks
from anchorbox.training.record import Record
from anchorbox.training.splits import Splits

_VALIDATIONS = 6
_SECONDS_BETWEEN_SAVES = 60
_UNLEARNED_SHARE = 0.05


@dataclass(frozen=True)
class Listener:
    """How a caller follows a run. `step` gets the steps done, the steps in all, and the epoch's mean loss so far."""

    say: Callable[[str], object] = lambda _: None
    step: Callable[[int, int, float], object] = lambda *_: None


@dataclass
class Session:
    """`record` is kept up to date as the run goes. `started` is when it would have begun, had it never stopped."""

    trainer: Trainer
    record: Record
    splits: Splits
    folder: RunFolder
    ranks: Ranks
    listener: Listener
    started: float

    def run(self, epochs: int, batch_size: int) -> None:
        record, ranks = self.record, self.ranks
        share = slice(ranks.own, None, ranks.count)
        batches = Batches(
            self.splits.training, self.trainer.network.spec.input_size, batch_size, record.plan.seed, share
        )
        # On a CPU the network has every core, and loading beside it would only slow both.
        threads = 0 if ranks.device.type == "cpu" else min(os.process_cpu_count() or 1, 8)
        steps, unlearned, saved = epochs * len(batches), Counter[int](), time.monotonic()
        try:
            for samples in batches.stream(range(record.step, steps), threads):
                epoch, done = divmod(record.step, len(batches))
                losses, missed = self.trainer.step(samples, record.step, steps)
                record.step, done = record.step + 1, done + 1
                record.totals = {name: record.totals.get(name, 0) + loss for name, loss in losses.items()}
                unlearned += missed
                self.listener.step(record.step, steps, sum(record.totals.values()) / done)
                if record.step == len(batches):
                    self._warn_of_unlearned(sum(ranks.gather(unlearned), Counter[int]()))
                judged = done == len(batches) and (epochs - 1 - epoch) % math.ceil(epochs / _VALIDATIONS) == 0
                if done == len(batches):
                    means = {f"{name}_loss": total / done for name, total in record.totals.items()}
                    record.history.append({"epoch": epoch + 1, **means})
                    record.totals = {}
                if judged:
                    self._judge()
                if judged or time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    self._save(finished=record.step == steps)
                    saved = time.monotonic()
        except DivergedError as error:
            raise AnchorboxError(
                f"Training diverged in epoch {epoch + 1}, at step {record.step + 1:,} of {steps:,}: {error}. "
                f"Lower --learning-rate. Any checkpoint in {self.folder.path} is from before that, and whole."
            ) from None

    def _judge(self) -> None:
        record = self.record
        if self.splits.validation is None:
            record.best_step = record.step
            return
        metrics = self._validate(self.splits.validation)
        record.history[-1] |= {"ap": metrics.ap, "ap50": metrics.ap50}
        self.listener.say(f"Epoch {len(record.history)}: validation AP {metrics.ap:.3f}, AP50 {metrics.ap50:.3f}")
        if record.best is None or metrics.ap >= record.best.ap:
            record.best, record.best_step = metrics, record.step

    def _validate(self, data: Dataset) -> Metrics:
        """Each rank takes every n-th image, so none is padded in or counted twice."""
        ranks, detector = self.ranks, Detector(TorchRunner(self.trainer.network, self.ranks.device))
        try:
            shares = ranks.gather(detect_all(detector, data, range(ranks.own, len(data), ranks.count)))
        except NotFiniteError as error:
            raise DivergedError("the network's outputs on the validation images are not finite") from error
        found = [shares[image % ranks.count][image // ranks.count] for image in range(len(data))]
        return score(data, found, detector.class_names)

    def _save(self, *, finished: bool) -> None:
        self.trainer.require_finite_weights()
        self.record.seconds = time.monotonic() - self.started
        if self.ranks.leads:
            self.folder.save(self.trainer.network, self.record, {} if finished else self.trainer.optimizer.state())

    def _warn_of_unlearned(self, unlearned: Counter[int]) -> None:
        data = self.splits.training
        totals = np.bincount(data.labels[~data.crowd], minlength=len(data.class_names))
        if poor := [
            f"{count:,} of {totals[label]:,} {data.class_names[label]}"
            for label, count in unlearned.most_common()
            if count > _UNLEARNED_SHARE * totals[label]
        ]:
            self.listener.say(
                f"Warning: objects with no positive anchor are not learned: {', '.join(poor[:8])}. "
                "See `anchorbox audit`."
            )
