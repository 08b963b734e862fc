"""The kernels of an 8-bit product outside matrix units: a portable one, and one for each kind of dot product."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tuner.core import Config, Device, Kernel
from tuner.core.device import DOT_PRODUCTS
from tuner.kernels.product import blocked, x86
from tuner.kernels.product.definition import Lowered, Product

# Qualcomm's instruction saturates at int32's limit, where the others wrap. This many words of bytes stay under it.
_MOST_QCOM_WORDS = (2**31 - 1) // (4 * 255 * 255)


def kernels(
    name: str, lower: Callable[[Any], Lowered], supports: Callable[[Any], bool], small: Callable[[Any, Config], Any]
) -> list[Kernel]:
    """Return the portable kernel, under `name`, and then the others, under the names of their features.

    `lower` must give a product whose A is in words of four bytes, as `operands.WORDS` has them.
    """

    def kernel(arithmetic: str) -> Kernel:
        def lower_with_arithmetic(p: Any) -> Lowered:
            lowered = lower(p)
            return dataclasses.replace(lowered, product=dataclasses.replace(lowered.product, arithmetic=arithmetic))

        def applies(p: Any) -> bool:
            return supports(p) and (arithmetic != "dot_qcom" or lower(p).product.k <= _MOST_QCOM_WORDS)

        is_portable = arithmetic == "bytes"
        make_kernel = x86.kernel if arithmetic in x86.WIDTHS else blocked.kernel
        return make_kernel(
            name if is_portable else arithmetic,
            lower_with_arithmetic,
            requires=() if is_portable else (arithmetic,),
            supports=applies,
            small=small,
            cost=lambda p, device: _cost(lower(p).product, arithmetic, device),
            advantage="" if is_portable else "it multiplies several bytes at once",
        )

    return [kernel(arithmetic) for arithmetic in ("bytes", *DOT_PRODUCTS)]


def _cost(product: Product, arithmetic: str, device: Device) -> float:
    """Estimate the time as FLOPs of the portable kernel."""
    if arithmetic == "bytes":
        speed = 1.0
    elif arithmetic == "vnni":
        speed = 12.0
    elif device.kind == "cpu" and arithmetic != "avx2":
        speed = 0.5  # A CPU's runtime only imitates a dot product of four bytes.
    else:
        speed = 4.0

    flops = 8 * product.count * product.m * product.n * product.k  # A word is four products and four additions.
    return flops * blocked.idleness(product.n, device) / speed
