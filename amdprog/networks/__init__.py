"""Morph-SSL's encoder, its convolutions and their CPU kernels, and the file of weights."""
