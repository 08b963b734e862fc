"""The kernels that several convolution operations share. Their fields are in `common/convolution.py`.

implicit_gemm.py     one product whose rows are output pixels
on_matrix_units.py   the same, on matrix units
pointwise_planes.py  its form for a 1 × 1 filter in nchw
image_tiles/         first layers and small groups, on matrix units
depthwise.py         a filter for each channel, which leaves no product to share
planar.py            nchw on a CPU, with vectors along the pixels
winograd.py          a pipeline of two transforms around a product
"""
