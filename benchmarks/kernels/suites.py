"""The benchmark problems for a kind of device."""

import dataclasses

from tuner.api import load_campaign
from tuner.core.campaign import Campaign
from tuner.core.device import Device
from tuner.core.problem import Problem
from tuner.kernels import built_in_operations

SUITES = (
    "conv2d",
    "transposed",
    "gemm",
    "memory-bound",
    "mobile",
    "attention",
    "int4",
    "other",
    "nchw",
    "encoder",
    "resnet",
    "backbone",
    "first",
    "grouped",
)
# A CPU gets these problems of each campaign, at batch 1.
_CPU_ROWS = {"conv2d": (0, 1, 2, 4, 5), "transposed": (1, 2)}
_CPU_GEMM = {"op": "gemm", "m": 1024, "n": 1024, "k": 1024}


def _layer(batch: int, side: int, channels: int, out_channels: int, taps: int, **more: object) -> dict[str, object]:
    sizes = {"batch": batch, "height": side, "width": side, "channels": channels, "out_channels": out_channels}
    return {"op": "conv2d", **sizes, "filter": taps, "pad": taps // 2, **more}


# Kinds of layer that the campaigns lack: pointwise, strided, channels first, and a single image.
_OTHER = [
    _layer(32, 14, 1024, 256, 1),
    _layer(32, 56, 128, 128, 3, stride=2),
    _layer(32, 56, 64, 256, 1, layout="nchw"),
    _layer(32, 28, 128, 128, 3, layout="nchw"),
    _layer(1, 7, 512, 512, 3),
    _layer(1, 14, 1024, 256, 1),
]

# The layers of a mobile network as an ONNX model has them: pointwise, depthwise, and transposed 2×2. Those last
# are U-Net's, and the head of PP-OCR's detector.
_NCHW = [
    *(_layer(1, *sizes, 1, layout="nchw") for sizes in ((56, 64, 256), (56, 144, 24), (14, 96, 576))),
    *(
        _layer(1, side, depth, depth, taps, stride=stride, groups=depth, layout="nchw")
        for side, depth, taps, stride in ((56, 144, 3, 1), (112, 96, 3, 2), (14, 576, 3, 1), (28, 240, 5, 1))
    ),
    *(
        _layer(1, *sizes, 2, op="conv_transpose2d", stride=2, pad=0, layout="nchw")
        for sizes in ((64, 256, 128), (80, 24, 24), (28, 1024, 512), (128, 128, 64), (160, 24, 24), (320, 24, 1))
    ),
]

# The products of BERT-base, ViT-B/16 and MiniLM, as (m, n, k), at batch 32 and then at batch 1.
_ENCODER_SIZES = [
    *((4096, 2304, 768), (4096, 768, 768), (4096, 3072, 768), (4096, 768, 3072), (6304, 3072, 768), (4096, 1536, 384)),
    *((128, 768, 3072), (128, 3072, 768), (197, 2304, 768)),
]
_ENCODER: list[dict[str, object]] = [{"op": "gemm", "m": m, "n": n, "k": k} for m, n, k in _ENCODER_SIZES]

# ResNet-50's layers that `conv2d` and `other` lack. Those that end a block have its residual.
_RESNET = [
    _layer(32, 7, 512, 512, 3),
    *(_layer(32, side, 4 * depth, depth, 1) for side, depth in ((56, 64), (28, 128), (7, 512))),
    *(
        _layer(32, side, depth, 4 * depth, 1, bias=True, residual=True, activation="relu")
        for side, depth in ((56, 64), (28, 128), (14, 256), (7, 512))
    ),
]

# ResNet-50's 3×3 and 1×1 layers on one image, with no residual, so that they also run in 8 bits.
_BACKBONE = [
    _layer(1, *sizes, stride=stride)
    for *sizes, stride in (
        *((56, 64, 64, 3, 1), (14, 256, 256, 3, 1), (56, 128, 128, 3, 2)),
        *((56, 64, 256, 1, 1), (14, 1024, 256, 1, 1)),
    )
]

# The first layers of ResNet, MobileNet, Inception, ViT-B/16 and ConvNeXt.
_FIRST = [
    _layer(32, 224, 3, 64, 7, stride=2),
    _layer(32, 224, 3, 32, 3, stride=2),
    _layer(32, 299, 3, 32, 3, stride=2, pad=0),
    _layer(32, 224, 3, 768, 16, stride=16, pad=0),
    _layer(32, 224, 3, 96, 4, stride=4, pad=0),
]

# The grouped layers of ResNeXt-50, and one of RegNetX-400MF.
_GROUPED = [
    *(_layer(32, side, depth, depth, 3, groups=32) for side, depth in ((56, 128), (28, 256), (14, 512), (7, 1024))),
    _layer(32, 56, 256, 256, 3, stride=2, groups=32),
    _layer(32, 14, 160, 160, 3, groups=10),
]

# A CPU's attention: MiniLM, ViT-B/16, Whisper's encoder, a short prompt, and the two decoding rows with fewer keys.
_CPU_ATTENTION: list[dict[str, object]] = [
    {"op": "attention", "batch": 8, "queries": 128, "keys": 128, "heads": 12, "head_size": 32},
    {"op": "attention", "queries": 197, "keys": 197, "heads": 12, "head_size": 64},
    {"op": "attention", "queries": 1500, "keys": 1500, "heads": 6, "head_size": 64},
    {"op": "attention", "queries": 512, "keys": 512, "heads": 32, "kv_heads": 8, "head_size": 128, "causal": True},
    {"op": "attention", "queries": 1, "keys": 2048, "heads": 32, "kv_heads": 8, "head_size": 128},
    {"op": "attention", "queries": 1, "keys": 1024, "heads": 9, "kv_heads": 3, "head_size": 64},
]


def _with_fields(problem: Problem, fields: dict[str, str]) -> Problem:
    """An 8-bit dtype makes it the quantized operation, with int8 weights."""
    name = "q" * fields.get("dtype", "").endswith("int8") + problem.operation.name
    return Problem.parse(built_in_operations()[name], problem.as_dict() | fields)


def suite(name: str, device: Device, trials: int | None, **fields: str) -> Campaign:
    """On a GPU, all but the memory-bound kernels run with cold caches, as their peers do."""
    cache = "cold" if device.kind == "gpu" and name != "memory-bound" else "warm"
    unbundled = {
        "other": _OTHER,
        "nchw": _NCHW,
        "encoder": _ENCODER,
        "resnet": _RESNET,
        "backbone": _BACKBONE,
        "first": _FIRST,
        "grouped": _GROUPED,
    }
    if device.kind != "gpu":
        unbundled |= {"gemm": [_CPU_GEMM], "attention": _CPU_ATTENTION, "encoder": _ENCODER[-3:]}
    campaign = load_campaign(unbundled.get(name, name), trials=trials, cache=cache)
    changed = [_with_fields(each, fields) for each in campaign.problems]
    campaign = dataclasses.replace(campaign, problems=changed)
    if device.kind == "gpu" or name in ("gemm", "attention", "int4"):
        return campaign
    problems = [campaign.problems[row] for row in _CPU_ROWS.get(name, range(len(campaign.problems)))]
    alone = [dataclasses.replace(each, fields=dataclasses.replace(each.fields, batch=1)) for each in problems]
    return dataclasses.replace(campaign, problems=list({each.label: each for each in alone}.values()))
