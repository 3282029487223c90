"""Compilation with Numba: the decorators, the disk cache and the BLAS bindings."""

from skadmm._jit.decorators import compiled_protocol, inner_kernel, int64, kernel, uint64

__all__ = ["compiled_protocol", "inner_kernel", "int64", "kernel", "uint64"]
