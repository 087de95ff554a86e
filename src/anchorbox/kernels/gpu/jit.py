"""The one place that launches Triton kernels."""

import contextlib
from typing import Any

import torch


def launch(kernel: Any, programs: tuple[int, ...], *arguments: Any, exact: bool = True, **options: Any) -> None:
    """Run on the device of the first argument.

    `exact` forbids fused multiply-adds: ties between IoUs are tested by equality, so all must round as on a CPU.
    """
    if 0 in programs:
        return
    device = arguments[0].device
    elsewhere = device.type == "cuda" and device.index != torch.cuda.current_device()
    with torch.cuda.device(device) if elsewhere else contextlib.nullcontext():
        kernel[programs](*arguments, enable_fp_fusion=not exact, **options)
