"""A checkpoint: one safetensors file with the weights and all else needed to run them. Nothing is ever unpickled."""

from pathlib import Path
from typing import Literal

import msgspec
import safetensors
import safetensors.torch

from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError
from anchorbox.files import write_atomically
from anchorbox.models.retinanet import RetinaNet
from anchorbox.settings import Count, Settings, Several

VERSION = "1"


class Blueprint(Settings, frozen=True, kw_only=True):
    """What a network is built from. Images are scaled to fit the spec's `input_size`."""

    model: Literal["retinanet"]
    spec: AnchorSpec
    class_names: Several[str]
    backbone: str
    width: Count = 64

    def build(self, *, pretrained: bool = False) -> RetinaNet:
        return RetinaNet(self.spec, len(self.class_names), self.backbone, self.width, pretrained=pretrained)


def save_checkpoint(path: Path, blueprint: Blueprint, network: RetinaNet) -> None:
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    metadata = {"anchorbox_version": VERSION, "anchorbox": msgspec.json.encode(blueprint).decode()}
    write_atomically(path, safetensors.torch.save(weights, metadata))


def load_checkpoint(path: Path) -> tuple[Blueprint, RetinaNet]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if "anchorbox" not in metadata:
            raise AnchorboxError(f"{path} holds weights, but no anchors or class names: anchorbox did not write it.")
        if (version := metadata.get("anchorbox_version")) != VERSION:
            raise AnchorboxError(
                f"{path} has format version {version}; this release reads {VERSION}. Upgrade anchorbox."
            )
        blueprint = msgspec.json.decode(metadata["anchorbox"], type=Blueprint)
        network = blueprint.build()
        network.load_state_dict(safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, msgspec.MsgspecError, RuntimeError) as error:
        raise AnchorboxError(f"{path} is not a whole anchorbox checkpoint (.safetensors): {error}") from error
    return blueprint, network
