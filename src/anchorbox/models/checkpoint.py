"""A checkpoint: one safetensors file with the weights and all else needed to run them. Nothing is ever unpickled."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from anchorbox.errors import AnchorboxError
from anchorbox.files import write_atomically
from anchorbox.models.blueprint import Blueprint
from anchorbox.models.families import build
from anchorbox.models.network import Network

_TRAINING = "training"


class TrainingState(NamedTuple):
    """What a run needs, beside the weights, to go on."""

    record: str
    tensors: Mapping[str, Tensor]


def save_checkpoint(path: Path, network: Network, state: TrainingState | None = None) -> None:
    tensors, metadata = dict(network.state_dict()), network.blueprint.to_metadata()
    if state:
        tensors |= {f"{_TRAINING}/{name}": tensor for name, tensor in state.tensors.items()}
        metadata[_TRAINING] = state.record
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(stored, metadata))


def load_checkpoint(path: Path) -> tuple[Network, TrainingState | None]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        network, tensors = build(Blueprint.from_metadata(metadata, path)), safetensors.torch.load_file(path)
        extra = {name.partition("/")[2]: tensors.pop(name) for name in list(tensors) if "/" in name}
        network.load_state_dict(tensors)
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise AnchorboxError(f"{path} is not a whole anchorbox checkpoint (.safetensors): {error}") from error
    return network, TrainingState(metadata[_TRAINING], extra) if _TRAINING in metadata else None
