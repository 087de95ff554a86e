"""Compiles the launches listed on standard input to machine code for an H100, which needs no GPU."""

import importlib
import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def compile_launch(module, name, types, options):
    kernel = getattr(importlib.import_module(module), name)
    settings = {"num_warps": options.pop("num_warps", 4), "enable_fp_fusion": not options.pop("exact", True)}
    signature = dict(zip(kernel.arg_names, types, strict=False))
    constants = options | {argument: None for argument, kind in signature.items() if kind is None}
    source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), settings)
    if name in ("_pairwise", "_sweep", "_compare", "_mark", "_pair"):  # These must round exactly as a CPU does.
        assert not any(word in compiled.asm["ptx"] for word in ("fma.rn", "div.full", "div.approx")), name


if __name__ == "__main__":
    launches = json.load(sys.stdin)
    for launch in launches:
        compile_launch(*launch)
    print(len(launches))
