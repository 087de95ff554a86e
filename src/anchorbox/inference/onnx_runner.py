"""Runs an exported model with ONNX Runtime, and no PyTorch."""

from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.arrays import Array
from anchorbox.errors import AnchorboxError
from anchorbox.models.blueprint import Blueprint

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxRunner:
    """Takes the file's bytes, so that the model cannot name other files to read. `path` is for messages."""

    def __init__(self, content: bytes, path: Path, device: str | None) -> None:
        onnxruntime.disable_telemetry_events()
        options, providers = onnxruntime.SessionOptions(), _providers(device)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Decoding photos needs the cores.
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=providers)
        except Exception as error:  # Its errors share no base class.
            raise AnchorboxError(f"{path} is not a whole ONNX model: {error}") from error
        self.blueprint = Blueprint.from_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        self._names = [output.name for output in self._session.get_outputs()]

    def __call__(self, pixels: NDArray[np.uint8]) -> tuple[dict[str, Array], AnchorGrid]:
        grid = self.blueprint.grid(width=pixels.shape[2], height=pixels.shape[1])
        feed: dict[str, Array] = {"pixels": pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")}
        if len(self._session.get_inputs()) > 1:
            feed["anchors"] = grid.xyxy
        return dict(zip(self._names, self._session.run(None, feed), strict=True)), grid


def _providers(device: str | None) -> list[object]:
    """Named one by one: left to choose, ONNX Runtime may pick a provider that sends the input to a server."""
    has_cuda = _CUDA in onnxruntime.get_available_providers()
    match (device or ("cuda" if has_cuda else "cpu")).partition(":"):
        case ("cpu", _, _):
            return [_CPU]
        case ("cuda", _, index) if has_cuda and (index or "0").isdecimal():
            return [(_CUDA, {"device_id": int(index or 0)}), _CPU]
    raise AnchorboxError(f"ONNX Runtime cannot use the device {device!r}. Pass cpu, or install onnxruntime-gpu.")
