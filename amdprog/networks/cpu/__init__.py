"""Norm, ELU, edge padding and convolution as one compiled operation, for float32 on a CPU.

Torch's own operations write each step's result to memory, and these networks have so few channels
that this takes longer than the arithmetic. Here a thread takes one B-scan at a time through all
the steps, within its cache, and the backward pass computes the activations again. Tables of offsets
reduce padding, strides and upsampling to two register-blocked loops, whose vectors are as wide as
the processor's. A CPU always works in float32, even if it has bfloat16.

From the top: `networks.fused` is the operation that autograd sees, `layout` makes the tables,
`passes` shares out the work, `loops` does it, and `strips` gives those loops their vectors.
`compiling` keeps the machine code on disk, so only the first run after an install waits for it.
"""
