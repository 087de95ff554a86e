"""Where a network runs, and in what precision."""

import numpy as np
import torch
from numpy.typing import NDArray

from anchorbox.errors import AnchorboxError


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else a GPU when there is one."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise AnchorboxError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from error


def training_autocast(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = device.type == "cpu" and any(capabilities.get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def on_device(pixels: NDArray[np.uint8], device: torch.device) -> torch.Tensor:
    """(B, H, W, 3) bytes as the (B, 3, H, W) floats that networks take, channels last in memory."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float()
