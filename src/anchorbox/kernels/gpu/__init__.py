"""Triton kernels, each for a whole batch. They give what the CPU kernels of the same name give, ties included."""
