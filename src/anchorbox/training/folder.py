"""A run's folder. `last.safetensors` is written first and all else follows from it, so a kill can split nothing."""

from pathlib import Path

import msgspec
from torch import Tensor

from anchorbox.errors import AnchorboxError
from anchorbox.files import remove_drafts, write_atomically
from anchorbox.inference.runs import BEST, LAST
from anchorbox.models.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from anchorbox.models.network import Network
from anchorbox.report.curves import plot_precision_recall, plot_training
from anchorbox.report.style import save_figure
from anchorbox.training.record import Record

_ANCHORS, _METRICS, _CURVES, _PRECISION = "anchors.json", "metrics.json", "curves.png", "precision-recall.png"
_FILES = (BEST, _ANCHORS, _METRICS, _CURVES, _PRECISION, LAST)


class RunFolder:
    def __init__(self, path: Path, *, overwrite: bool, resume: bool) -> None:
        """Fails now, not after the first minutes of training."""
        if overwrite and resume:
            raise AnchorboxError("--overwrite starts again and --resume goes on. Pass one of them.")
        self.path, self.resumes = path, resume and (path / LAST).exists()
        self._earlier = [] if self.resumes else [name for name in _FILES if (path / name).exists()]
        if self._earlier and not overwrite:
            ways = f"It has no {LAST} to resume from. Choose" if resume else "Pass --resume to go on with it, choose"
            raise AnchorboxError(f"{path} already holds {self._earlier[0]}. {ways} another --out, or pass --overwrite.")

    def require_writable(self) -> None:
        write_atomically(probe := self.path / ".writable", b"")
        probe.unlink()
        if self.resumes:
            remove_drafts(self.path)

    def restore(self) -> tuple[Network, Record, dict[str, Tensor]]:
        """The network, the record and the optimiser's state."""
        network, state = load_checkpoint(self.path / LAST)
        if state is None:
            raise AnchorboxError(f"{self.path / LAST} holds weights alone, so its run cannot be resumed.")
        try:
            return network, msgspec.json.decode(state.record, type=Record), dict(state.tensors)
        except msgspec.MsgspecError as error:
            raise AnchorboxError(f"The training record in {self.path / LAST} is damaged: {error}") from error

    def save(self, network: Network, record: Record, optimizer: dict[str, Tensor]) -> None:
        while self._earlier:  # Kept until now, so that a run which fails at once has cost nothing.
            (self.path / self._earlier.pop(0)).unlink(missing_ok=True)
        save_checkpoint(self.path / LAST, network, TrainingState(msgspec.json.encode(record).decode(), optimizer))
        self.publish(network, record)

    def publish(self, network: Network, record: Record) -> None:
        """Write all that follows from the last checkpoint."""
        network.spec.save(self.path / _ANCHORS)
        write_atomically(self.path / _METRICS, msgspec.json.format(msgspec.json.encode(record.history)))
        if record.best_step == record.step:
            save_checkpoint(self.path / BEST, network)
        if record.history:
            save_figure(plot_training(record.history), self.path / _CURVES)
        if record.best and record.best_step == record.step:
            save_figure(plot_precision_recall(record.best.curves()), self.path / _PRECISION)
