"""Whole models through `tuner.Model`, against their peers, in one run.

    python -m benchmarks.whole_models resnet50.onnx --shape input=1x3x224x224 [--table TABLES] [--dtype float16]
                                      [--device gpu] [--torchvision resnet50] [--tinygrad]

Times are the wall clock's for one call and its wait. On a CPU the peer is ONNX Runtime with its default options, and
both sides take and give numpy arrays. With --torchvision, inputs and outputs stay on the GPU, and the peers are that
network in float16 and channels-last, replayed as a CUDA graph: as it is, with its batch norms folded, and through
torch.compile. --tinygrad adds tinygrad on the first OpenCL platform, in float32. The sides take turns, and each figure
is the median of its turns' medians.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyopencl.array

import tuner
from tuner.cli.options import assignments
from tuner.core import Arrays

_TURN_S = 0.4
# ONNX Runtime's threads go on spinning after a run, on the cores that are timed next.
_SPIN_S = 0.2

Side = tuple[str, Callable[[], Any]]


def inputs_of(model: tuner.Model, shapes: dict[str, str]) -> Arrays:
    """Return normal floats, and ones for integers, which are valid indices and masks."""
    rng, feed = np.random.default_rng(0), {}
    for each in model.get_inputs():
        shape = [int(size) for size in shapes[each.name].split("x")]
        feed[each.name] = rng.standard_normal(shape, np.float32) if "float" in each.type else np.ones(shape, np.int64)
    return feed


def torch_sides(name: str, shape: tuple[int, ...]) -> Iterator[Side]:
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    network = getattr(torchvision.models, name)().eval()
    plain, folded = (each.cuda().half().to(memory_format=torch.channels_last) for each in (network, fuse(network)))
    x = torch.randn(shape, device="cuda", dtype=torch.half).to(memory_format=torch.channels_last)

    functions = {"PyTorch graph": plain, "PyTorch graph, folded": folded, "torch.compile": torch.compile(folded)}
    for label, function in functions.items():
        with torch.no_grad():
            for _ in range(3):
                function(x)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                function(x)
        yield label, lambda graph=graph, kept=(function, x): (graph.replay(), torch.cuda.synchronize())


def tinygrad_side(path: Path, feed: Arrays, wanted: np.ndarray) -> Callable[[], Any]:
    os.environ["DEV"] = "CL"
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(path)
    tensors = [Tensor(values).realize() for values in feed.values()]
    run = TinyJit(lambda *given: next(iter(runner(dict(zip(feed, given, strict=True))).values())).realize())

    # The first two calls trace the model and capture its launches.
    outputs = [run(*tensors).numpy() for _ in range(3)]
    print(f"tinygrad: error {error_of(outputs[-1], wanted):.1e}")
    return lambda: (run(*tensors), Device["CL"].synchronize())


def error_of(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.abs(got - wanted).max() / np.sqrt(np.mean(wanted**2)))


def turn_s(call: Callable[[], Any]) -> float:
    time.sleep(_SPIN_S)
    call()
    times_s: list[float] = []
    while len(times_s) < 3 or sum(times_s) < _TURN_S:
        start = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - start)
    return statistics.median(times_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--shape", action="append", required=True)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--tinygrad", action="store_true")
    for flag in ("--table", "--dtype", "--device", "--torchvision"):
        parser.add_argument(flag)
    flags = parser.parse_args()

    tables = {"default": None} | ({"tuned": flags.table} if flags.table else {})
    models = {
        name: tuner.Model(flags.model, table, device=flags.device, dtype=flags.dtype) for name, table in tables.items()
    }
    feed = inputs_of(models["default"], assignments(flags.shape, "--shape x=1x3x48x320"))
    session = onnxruntime.InferenceSession(flags.model, providers=["CPUExecutionProvider"])
    wanted = session.run(None, feed)[0]

    sides: dict[str, Callable[[], Any]] = {}
    for name, model in models.items():
        print(f"{name}: error {error_of(model.run(None, feed)[0], wanted):.1e}")
        if flags.torchvision:
            arrays = {each: pyopencl.array.to_device(model.queue, values) for each, values in feed.items()}
            sides[name] = lambda model=model, arrays=arrays: model.run(None, arrays)[0].finish()
        else:
            sides[name] = lambda model=model: model.run(None, feed)
    if flags.torchvision:
        sides |= dict(torch_sides(flags.torchvision, next(iter(feed.values())).shape))
    else:
        sides["ONNX Runtime"] = lambda: session.run(None, feed)
    if flags.tinygrad:
        sides["tinygrad"] = tinygrad_side(flags.model, feed, wanted)

    turns = [{name: turn_s(call) for name, call in sides.items()} for _ in range(flags.turns)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in sides}
    for name, time_s in medians.items():
        peers = [f"{medians[peer] / time_s:.2f}× {peer}" for peer in sides if name in models and peer not in models]
        print(f"{name}: {1e3 * time_s:.3f} ms", *peers, sep=", ")


if __name__ == "__main__":
    main()
