"""The operations and the training step on a GPU, with batches of 8."""

from benchmarks import accelerate, operations


def main():
    operations.main("cuda")
    print()
    accelerate.main("cuda")
