"""The engine that multiplies matrices: C = epilogue(A B). Its users are gemm, the convolutions and their 8-bit forms.

An operation *lowers* its problem to a `definition.Product`, which is made of typed parts:

    rows/           where the rows of A and C are: in dense matrices, or at the pixels of images (an implicit GEMM)
    weights/        where B's values are in their tensor, and the launches that pack and sum them
    operands/       the types that matrix units and dot products take, and the launch that converts a tensor to one
    codes/          weights of 4 bits, which the matrix units take in an order of their own

A *design* then turns a product and a config into launches. Its program is the rows' source followed by its own:

    registers/      no local memory, for CPUs and phones; also half and 8-bit arithmetic
    tiled/          slabs of A and B in local memory, for GPUs
    thin/           a few rows, bound by reading B
    matrix_units/   NVIDIA's mma and wgmma

`blocked` is one space over the first two designs, and `integer` gives its 8-bit kernels. `wide_sums/` mends the 8-bit
sums that pass int32.

Three names look alike, and have nothing to do with each other. Tables store the two parameters under these names:

    STAGED          a parameter of `blocked`: its slabs in local memory, 1 or 2; or 0, which chooses the register design
    STAGES          a parameter of the matrix units: the slots in their ring of slabs, 2 to 8
    a plan's stage  one launch of a pipeline, such as Winograd's "gemm", which is tuned by itself
"""
