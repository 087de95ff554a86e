"""Compiled hot loops. Callers check their inputs; kernels trust them."""
