"""Norm, ELU, edge padding and convolution as compiled kernels, for float32 on a CPU."""
