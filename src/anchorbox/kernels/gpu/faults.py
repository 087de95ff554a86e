"""Bad input that a kernel met. Waiting to hear of it would stall the GPU, so it is read by a later call.

Each device has one slot for each kind of fault, holding image << 32 | row of the first. The slots are in pinned host
memory, which a kernel touches only to report. The host can look without waiting, after a CUDA graph's replay too.
"""

import atexit
import warnings

import torch
import triton
import triton.language as tl
from torch import Tensor

from anchorbox.arrays import Ints
from anchorbox.errors import AnchorboxError, AnchorboxWarning
from anchorbox.kernels.codes import INDEX_MASK

_NONE = 2**63 - 1
_MESSAGES = (
    "boxes[{image}][{row}] was not finite, or had x2 < x1 or y2 < y1. Boxes are xyxy.",
    "ignore[{image}][{row}] was not finite, or had x2 < x1 or y2 < y1. Boxes are xyxy.",
    "labels[{image}][{row}] was not a class of the logits. Labels count from 0, without a background column.",
    "the assignment pointed at box {row} of image {image}, which had no such box. Pass the same boxes.",
    "row {row} of argument {image} (from 0) of an IoU table was not finite, or had x2 < x1 or y2 < y1.",
)
BAD_BOX, BAD_REGION, BAD_LABEL, BAD_INDEX, BAD_OPERAND = map(tl.constexpr, range(len(_MESSAGES)))

_SLOTS: dict[torch.device, tuple[Tensor, Ints]] = {}
_ALL_CLEAR = [_NONE] * len(_MESSAGES)


@triton.jit
def report(slots, kind, image, rows, wrong):
    place = (image + 0 * rows).to(tl.int64) << 32 | rows
    tl.atomic_min(slots + kind + 0 * rows, place, mask=wrong, sem="relaxed")


def slots(device: torch.device) -> Tensor:
    """For a kernel to report to. Raises any fault that has reached the host by now."""
    if (known := _SLOTS.get(device)) is None:
        pinned = torch.tensor(_ALL_CLEAR, device="cpu", pin_memory=device.type == "cuda")
        known = _SLOTS.setdefault(device, (pinned, pinned.numpy()))
    if known[1].tolist() != _ALL_CLEAR:
        raise_any()
    return known[0]


def raise_any() -> None:
    """Wait for every device that has run a kernel, and raise the first fault. It is then forgotten."""
    for device, (_, seen) in _SLOTS.items():
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        for message, place in zip(_MESSAGES, seen.tolist(), strict=True):
            if place != _NONE:
                seen.fill(_NONE)
                cause = message.format(image=place >> 32, row=place & INDEX_MASK)
                raise AnchorboxError(f"In this or an earlier call on {device}, {cause}")


@atexit.register
def _warn_of_the_last_call() -> None:
    if any(seen.tolist() != _ALL_CLEAR for _, seen in _SLOTS.values()):
        warnings.warn("The last call on a GPU had bad boxes or labels. See anchorbox.check_gpu.", AnchorboxWarning, 1)
