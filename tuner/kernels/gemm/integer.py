"""The kernels of an 8-bit product in registers: a portable one, and one for each kind of dot product."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tuner.core import Buffer, Config, Device, Kernel
from tuner.core.device import DOT_PRODUCTS
from tuner.kernels.gemm import product
from tuner.kernels.gemm.weights import Write

Description = tuple[product.Product, Sequence[Buffer], Sequence[Write]]
# Qualcomm's instruction saturates at int32's limit, where the others wrap. This many words of bytes stay under it.
_MOST_QCOM_WORDS = (2**31 - 1) // (4 * 255 * 255)


def kernels(
    name: str,
    describe: Callable[[Any], Description],
    supports: Callable[[Any], bool],
    small: Callable[[Any, Config], Any],
) -> list[Kernel]:
    """Return the portable kernel, under `name`, and then the others, under those of their features."""

    def described(arithmetic: str, p: Any) -> Description:
        plain, buffers, writes = describe(p)
        return dataclasses.replace(plain, arithmetic=arithmetic), buffers, writes

    def applies(arithmetic: str, p: Any) -> bool:
        return supports(p) and (arithmetic != "dot_qcom" or describe(p)[0].k <= _MOST_QCOM_WORDS)

    def cost(arithmetic: str, p: Any, device: Device) -> float:
        plain = describe(p)[0]
        # A CPU's runtime only imitates a dot product of four bytes.
        rate = 1 if arithmetic == "bytes" else 0.5 if device.kind == "cpu" and arithmetic != "avx2" else 4
        return 8 * plain.count * plain.m * plain.n * plain.k * product.idleness(plain.n, device) / rate

    return [
        product.kernel(
            name if each == "bytes" else each,
            functools.partial(described, each),
            requires=() if each == "bytes" else (each,),
            supports=functools.partial(applies, each),
            small=small,
            cost=functools.partial(cost, each),
        )
        for each in ("bytes", *DOT_PRODUCTS)
    ]
