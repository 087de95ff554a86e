"""The one place that launches Triton kernels. Most of ours run for less time than Triton takes to look them up."""

from typing import Any

import torch

_COMPILED: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}


def launch(kernel: Any, programs: tuple[int, ...], *arguments: Any, exact: bool = True, **options: Any) -> None:
    """Run on the device of the first argument.

    `exact` forbids fused multiply-adds: ties between IoUs are tested by equality, so all must round as on a CPU.
    """
    if 0 in programs:
        return
    device = arguments[0].get_device()
    if device >= 0 and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            launch(kernel, programs, *arguments, exact=exact, **options)
        return

    # The key holds all that Triton specialises on: types, alignment, and whether an integer is 1 or needs 64 bits.
    key, plain = [kernel.fn, device, exact, *options.items()], []
    for each in arguments:
        if type(each) is int:
            key.append(each == 1 or (each & 15 == 0, each >> 31))
        elif each is None or type(each) is float:
            key.append(type(each))
        else:
            dtype, each = each.dtype, each.data_ptr()
            key.append((dtype, each & 15))
        plain.append(each)
    if known := _COMPILED.get(tuple(key)):
        known[0][(*programs, 1, 1)](*plain, *known[1])
    elif (compiled := kernel[programs](*arguments, enable_fp_fusion=not exact, **options)) and device >= 0:
        _COMPILED[tuple(key)] = compiled, [options[name] for name in kernel.arg_names[len(arguments) :]]


def blocks(count: int, size: int) -> int:
    """`triton.cdiv`, which takes microseconds on the host."""
    return -(-count // size)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
