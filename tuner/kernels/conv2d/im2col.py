"""Convolution as a pipeline that copies out every window, and then multiplies dense matrices.

nhwc   x --im2col--> columns --gemm--> y
nchw   x --im2col--> columns --gemm--> products --col2im--> y
"""

import dataclasses
import functools
import math

from tuner.core import PREPARE, Buffer, Config, Kernel, Plan, Stage, stage_config
from tuner.kernels import col2im, im2col
from tuner.kernels.col2im.definition import Col2im
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.launches import MAX_ELEMENTS, c_type, in_stages
from tuner.kernels.convolutions.implicit_gemm import weights_of
from tuner.kernels.im2col.definition import columns_shape
from tuner.kernels.product import blocked
from tuner.kernels.product.definition import Matrix, Product
from tuner.kernels.product.rows import DenseRows


@functools.lru_cache(maxsize=64)
def _product(p: Convolution) -> Product:
    """Return a product for each image and group. Without groups, the images are just more rows."""
    _, _, pixels, k = columns_shape(p)
    count, m = (1, p.batch * pixels) if p.groups == 1 else (p.batch * p.groups, pixels)

    rows = DenseRows.contiguous(m, p.out_depth, p.groups)
    if p.layout == "nhwc":  # The groups' results go straight to their channels.
        rows = dataclasses.replace(rows, group_step=p.out_depth, row_step=p.out_channels)
    elif p.residual:
        rows = dataclasses.replace(rows, residual_pixels=pixels)

    # K already has the weights' own order, so they are packed as those of a 1×1 filter.
    pointwise = Convolution(
        height=1,
        width=1,
        filter=(1, 1),
        channels=p.groups * k,
        out_channels=p.out_channels,
        groups=p.groups,
        dtype=p.dtype,
    )
    return Product(
        count=count,
        m=m,
        n=p.out_depth,
        k=k,
        a=Matrix("columns", c_type(p.dtype)),
        b=Matrix("packed", "float"),
        c=Matrix("y" if p.layout == "nhwc" else "products", c_type(p.dtype)),
        rows=rows,
        is_half=p.dtype == "float16",
        b_sets=p.groups,
        weights=weights_of(pointwise),
        epilogue=p,
        c_slice=p,
    )


def _reshape(p: Convolution) -> Col2im:
    height, width = p.output
    return Col2im(batch=p.batch, height=height, width=width, channels=p.out_channels, groups=p.groups, dtype=p.dtype)


def _stages(p: Convolution, shared: Config) -> list[Stage]:
    stages = [Stage("im2col", im2col.space(p), functools.partial(im2col.default, p)), blocked.as_stage(_product(p))]
    if p.layout == "nchw":
        stages.append(Stage("col2im", col2im.space(_reshape(p)), functools.partial(col2im.default, _reshape(p))))
    return stages


def _plan(p: Convolution, config: Config) -> Plan:
    shape = columns_shape(p)
    gemm_config = stage_config(config, "gemm")
    product, (packing,) = blocked.with_packed_b(_product(p), gemm_config)

    scratch = [packing.buffer, Buffer("columns", "scratch", shape, p.dtype)]
    launches = {
        PREPARE: packing.launch,
        "im2col": im2col.launch(p, stage_config(config, "im2col")),
        "gemm": blocked.launch(product, gemm_config),
    }
    if p.layout == "nchw":
        scratch.append(Buffer("products", "scratch", (*shape[:3], p.out_depth), p.dtype))
        reshape = col2im.launch(_reshape(p), stage_config(config, "col2im"))
        launches["col2im"] = dataclasses.replace(reshape, args=["products", "y"])
    return Plan([*convolution.buffers(p), *scratch], in_stages(launches))


IM2COL = Kernel(
    name="im2col",
    supports=lambda p: math.prod(columns_shape(p)) <= MAX_ELEMENTS,
    stages=_stages,
    plan=_plan,
    small=convolution.small,
)
