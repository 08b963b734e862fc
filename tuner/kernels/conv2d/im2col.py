"""Convolution as im2col, a product for each image and group, and for nchw a col2im."""

import dataclasses
import functools
import math

from tuner.core import PREPARE, Buffer, Config, Kernel, Plan, Stage, stage_config
from tuner.kernels import col2im, im2col
from tuner.kernels.col2im.definition import Col2im
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.launches import MAX_ELEMENTS, c_type, in_stages
from tuner.kernels.gemm import product
from tuner.kernels.im2col.definition import columns_shape


@functools.lru_cache(maxsize=64)
def _product(p: Convolution) -> product.Product:
    _, _, pixels, k = columns_shape(p)
    # Without groups, the images are just more rows.
    count, m = (1, p.batch * pixels) if p.groups == 1 else (p.batch * p.groups, pixels)
    rows = product.dense_rows(m, p.out_depth, p.groups)
    # In nhwc the groups' results go straight to their channels.
    straight = {"C_GROUP": p.out_depth, "C_ROW": p.out_channels}
    # K already has the weights' own order, so they are packed as those of a 1×1 filter.
    channels = {"channels": p.groups * k, "out_channels": p.out_channels, "groups": p.groups}
    as_pointwise = Convolution(height=1, width=1, filter=(1, 1), dtype=p.dtype, **channels)  # type: ignore[arg-type]
    return product.Product(
        count=count,
        m=m,
        n=p.out_depth,
        k=k,
        args=["columns", "packed", "y" if p.layout == "nhwc" else "products"],
        epilogue=p,
        weights=convolution.weights_of(as_pointwise),
        types=(c_type(p.dtype), "float", c_type(p.dtype)),
        is_half=p.dtype == "float16",
        b_sets=p.groups,
        macros={**rows, **(straight if p.layout == "nhwc" else {"RESIDUAL_PIXELS": pixels * p.residual})},
    )


def _reshape(p: Convolution) -> Col2im:
    height, width = p.output
    return Col2im(batch=p.batch, height=height, width=width, channels=p.out_channels, groups=p.groups, dtype=p.dtype)


def _stages(p: Convolution, shared: Config) -> list[Stage]:
    stages = [Stage("im2col", im2col.space(p), functools.partial(im2col.default, p)), product.as_stage(_product(p))]
    if p.layout == "nchw":
        stages.append(Stage("col2im", col2im.space(_reshape(p)), functools.partial(col2im.default, _reshape(p))))
    return stages


def _plan(p: Convolution, config: Config) -> Plan:
    shape, own = columns_shape(p), stage_config(config, "gemm")
    multiplied, ((packed, packing),) = product.packed_as(_product(p), own)
    scratch = [packed, Buffer("columns", "scratch", shape, p.dtype)]
    launches = {
        PREPARE: packing,
        "im2col": im2col.launch(p, stage_config(config, "im2col")),
        "gemm": product.launch(multiplied, own),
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
