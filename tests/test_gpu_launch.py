"""The launcher skips Triton's own lookup, so it must never reuse a kernel that Triton would have compiled anew."""

import itertools

import pytest
import torch

pytest.importorskip("triton")

from triton._C.libtriton import native_specialize_impl
from triton.backends.nvidia.compiler import CUDABackend

from anchorbox.kernels.gpu.jit import launch


class OnFirstGpu(torch.Tensor):
    def get_device(self):
        return 0


def specialisation(*arguments):
    return [native_specialize_impl(CUDABackend, each, False, True, True) for each in arguments]


class Kernel:
    """Stands in for a Triton function. `calls` gets each launch's specialisation, and a reused one's arguments."""

    arg_names = ("values", "number", "WIDTH", "DEPTH")

    def __init__(self):
        self.fn, self.calls = object(), []

    def __getitem__(self, programs):
        def compile_and_run(*arguments, **options):
            made_for = specialisation(*arguments), options["WIDTH"]
            self.calls.append((made_for, None))
            return {(*programs, 1, 1): lambda *plain: self.calls.append((made_for, plain))}

        return compile_and_run


def test_a_compiled_kernel_is_reused_only_for_arguments_that_it_was_made_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    kernel, floats = Kernel(), torch.zeros(64).as_subclass(OnFirstGpu)
    tensors = floats, floats[1:], floats[4:], floats.half()
    numbers = None, 0.5, 1.0, 0, 1, 2, 16, 17, -1, -16, 2**31 - 1, 2**31, -(2**31), -(2**31) - 16, 2**40
    for again, values, number, width in itertools.product((False, True), tensors, numbers, (4, 8)):
        launch(kernel, (3,), values, number, DEPTH=9, WIDTH=width, num_warps=2)
        made_for, plain = kernel.calls.pop()
        assert made_for == (specialisation(values, number), width)
        assert not again or plain == (values.data_ptr(), number, width, 9)
