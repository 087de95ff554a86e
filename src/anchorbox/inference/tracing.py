"""Traces a network into an ONNX graph that takes any batch and any input size, and checks it."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset18 as op
from torch import Tensor

from anchorbox.anchors.spec import PAD_MULTIPLE
from anchorbox.arrays import to_numpy
from anchorbox.errors import AnchorboxError
from anchorbox.inference.onnx_runner import OnnxRunner
from anchorbox.inference.torch_runner import TorchRunner
from anchorbox.models.network import Network
from anchorbox.models.second_stage import PROPOSAL_IOU

_OPSET = 18
_TOLERANCE = 1e-2  # Of the outputs' spread. Rounding gives about 1e-5, and a wrong graph about 1.


class _Graph(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, anchors: Tensor | None = None) -> dict[str, Tensor]:
        return self.network.finish(*self.network.dense(pixels), anchors)


def to_onnx(network: Network, path: Path) -> bytes:
    blueprint, graph = network.blueprint, _Graph(network).eval()
    width, height = blueprint.largest_canvas
    free = torch.export.Dim.AUTO
    inputs, shapes = {"pixels": torch.zeros(2, 3, height, width)}, {"pixels": {0: free, 2: free, 3: free}}
    if network.needs_anchors:
        inputs["anchors"], shapes["anchors"] = torch.tensor(blueprint.grid(width=width, height=height).xyxy), {0: free}
    try:
        with _quiet(), torch.no_grad():
            program: Any = torch.onnx.export(
                graph,
                kwargs=inputs,
                dynamic_shapes=shapes,
                output_names=list(graph(**inputs)),
                opset_version=_OPSET,
                custom_translation_table={torch.ops.anchorbox.propose.default: _proposals},
                verbose=False,
            )
    except RuntimeError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise AnchorboxError(f"A network on {blueprint.backbone} cannot be exported: {cause}") from error
    ClearMetadataAndDocStringPass()(program.model)  # Each node holds a stack trace, with this computer's paths.
    program.model.metadata_props.update(blueprint.to_metadata())
    content = onnx_ir.to_proto(program.model).SerializeToString()
    _require_same_outputs(TorchRunner(network, torch.device("cpu")), OnnxRunner(content, path, "cpu"))
    return content


def _proposals(boxes: Any, objectness: Any, threshold: float, most: int) -> tuple[Any, Any]:
    limits = op.Constant(value_ints=[most]), *(op.Constant(value_floats=[each]) for each in (PROPOSAL_IOU, threshold))
    kept = op.NonMaxSuppression(boxes, op.Unsqueeze(objectness, op.Constant(value_ints=[1])), *limits)
    return op.Gather(kept, op.Constant(value_int=0), axis=1), op.Gather(kept, op.Constant(value_int=2), axis=1)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of much that concerns neither this network nor its user."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)


def _require_same_outputs(original: TorchRunner, exported: OnnxRunner) -> None:
    """At sizes and batches other than the traced one too, since a trace can fix either without saying so."""
    (width, height), rng = original.blueprint.largest_canvas, np.random.default_rng(0)
    for shape in ((1, height, width, 3), (3, max(height - PAD_MULTIPLE, PAD_MULTIPLE), width, 3)):
        pixels = rng.integers(0, 256, shape, np.uint8)
        wanted = {name: to_numpy(output) for name, output in original(pixels)[0].items()}
        refusal = f"On {original.blueprint.backbone}, the exported network differs from the checkpoint at {shape}"
        try:
            got, grid = exported(pixels)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise AnchorboxError(f"{refusal}: {error}") from error
        if "source" in wanted:  # Rounding may reorder proposals, or tip one over a threshold.
            keys = [outputs["source"] @ (len(grid), 1) for outputs in (wanted, got)]
            _, ours, theirs = np.intersect1d(*keys, return_indices=True)
            if len(ours) < len(keys[0]) // 2:
                raise AnchorboxError(f"{refusal}: it makes other proposals. Train with another --backbone.")
            wanted, got = {name: wanted[name][ours] for name in wanted}, {name: got[name][theirs] for name in got}
        elif got["offsets"].shape[1] != len(grid):
            raise AnchorboxError(f"{refusal}: its maps do not lie at exact strides. Train with another --backbone.")
        for name, values in wanted.items():
            if values.size and not np.abs(got[name] - values).max() <= _TOLERANCE * max(np.ptp(values), 1e-2):
                raise AnchorboxError(f"{refusal}, in its {name}. Train with another --backbone.")
