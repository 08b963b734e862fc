"""Convolutions of halves on NVIDIA's mma, for layers whose K or N is too short for the product engine.

tiles.py, tiles.cl   what both designs share. Start with the diagram in tiles.cl
few_channels         a network's first layer, whose channels are packed with its taps
small_groups         a grouped layer, several of whose groups share a work-group
"""

from tuner.kernels.convolutions.image_tiles import few_channels, small_groups

KERNELS = [few_channels.KERNEL, small_groups.KERNEL]
