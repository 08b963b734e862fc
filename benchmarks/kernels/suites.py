"""The benchmark problems for a kind of device."""

import dataclasses

from tuner.api import load_campaign
from tuner.core.campaign import Campaign
from tuner.core.device import Device

SUITES = ("conv2d", "transposed", "gemm", "memory-bound", "other")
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


def suite(name: str, device: Device, trials: int | None) -> Campaign:
    """On a GPU, all but the memory-bound kernels run with cold caches, as their peers do."""
    cache = "cold" if device.kind == "gpu" and name != "memory-bound" else "warm"
    listed = _OTHER if name == "other" else [_CPU_GEMM] if name == "gemm" and device.kind != "gpu" else name
    campaign = load_campaign(listed, trials=trials, cache=cache)
    if device.kind == "gpu" or name == "gemm":
        return campaign
    problems = [campaign.problems[row] for row in _CPU_ROWS.get(name, range(len(campaign.problems)))]
    alone = [dataclasses.replace(each, fields=dataclasses.replace(each.fields, batch=1)) for each in problems]
    return dataclasses.replace(campaign, problems=list({each.label: each for each in alone}.values()))
