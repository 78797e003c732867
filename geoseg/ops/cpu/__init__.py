"""What the numba kernels share: threads, vectors and a matrix product."""
