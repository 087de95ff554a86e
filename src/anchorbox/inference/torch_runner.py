"""Runs a network with PyTorch."""

import numpy as np
import torch
from numpy.typing import NDArray

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array, like
from anchorbox.models.hardware import on_device
from anchorbox.models.network import Network


class TorchRunner:
    """In evaluation mode and float32."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.blueprint, self._device = network.blueprint, device
        self._network = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, pixels: NDArray[np.uint8]) -> tuple[dict[str, Array], AnchorGrid]:
        maps, dense, grid = self._network(on_device(pixels, self._device))
        anchors = like(grid.xyxy, maps[0]) if self._network.needs_anchors else None
        return self._network.finish(maps, dense, anchors), grid
