"""The operations and the training step on a GPU, with batches of 8."""

import torch
import triton

from benchmarks import accelerate
from benchmarks.cases import Cases
from benchmarks.operations import measure
from benchmarks.timing import figure, header, row


def main():
    print(f"On an {torch.cuda.get_device_name()}, with torch {torch.__version__} and Triton {triton.__version__}.\n")
    header("Operation", "torchvision (ms)", "anchorbox (ms)", "Read once (ms)", "Faster by", "Peak MB, theirs / ours")
    for case in Cases("cuda"):
        times, peers, limit, (our_peak, their_peak) = measure(case, "cuda")
        [ours], [theirs] = times.values(), peers.values()
        row(case.name, theirs, ours, limit, f"{figure(theirs / ours)}x", f"{their_peak:,.0f} / {our_peak:,.0f}")
    print()
    accelerate.main("cuda")
