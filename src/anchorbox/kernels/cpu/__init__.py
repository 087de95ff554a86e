"""Numba kernels: serial and free of the GIL, so they are safe in threads and forked workers."""
