"""Whole models through `tuner.Model`, against their peers, in one run.

    python -m benchmarks.whole_models resnet50.onnx --shape input=1x3x224x224 [--table TABLES] [--dtype float16]
                                      [--device gpu] [--torch resnet50] [--tinygrad] [--c [--include FOLDER]]

Times are the wall clock's for one call and its wait. On a CPU the peer is ONNX Runtime with its default options, and
both sides take and give numpy arrays. With --torch, inputs and outputs stay on the GPU, and the peers are that network
in float16 and channels-last, replayed as a CUDA graph: as it is, with any batch norms folded, and through
torch.compile. It names one of torchvision's networks, minilm or bert_base, which benchmarks.networks exports.

--c adds the C runner, with the table if there is one. Its inputs and outputs stay on the device. --include is a folder
that holds CL/cl.h, where the system has none. --tinygrad adds tinygrad on the first OpenCL platform, in float32. The
sides take turns, and each figure is the median of its turns' medians.
"""

import argparse
import contextlib
import functools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyopencl.array

import tuner
from benchmarks.c_model import CModel, c_model
from benchmarks.torch_networks import cuda_graphs
from tuner.cli.options import assignments
from tuner.core import Arrays

_TURN_S = 0.4
# ONNX Runtime's threads go on spinning after a run, on the cores that are timed next.
_SPIN_S = 0.2
# Every text model's vocabulary has at least this many tokens.
_FEWEST_TOKENS = 1000


def inputs_of(model: tuner.Model, shapes: dict[str, str]) -> Arrays:
    """Return normal floats, masks of ones, token types of zeros, and random tokens."""
    rng, feed = np.random.default_rng(0), {}
    for each in model.get_inputs():
        shape = [int(size) for size in shapes[each.name].split("x")]
        if "float" in each.type:
            feed[each.name] = rng.standard_normal(shape, np.float32)
        elif "mask" in each.name or "type" in each.name:
            feed[each.name] = np.full(shape, "mask" in each.name, np.int64)
        else:
            feed[each.name] = rng.integers(_FEWEST_TOKENS, size=shape)
    return feed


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


def c_turn_s(program: CModel) -> float:
    time.sleep(_SPIN_S)
    program.times_s(_TURN_S / 10)
    return statistics.median(program.times_s(_TURN_S))


def export_flags(flags: argparse.Namespace) -> list[str]:
    given = [*(("--shape", each) for each in flags.shape), ("--table", flags.table), ("--dtype", flags.dtype)]
    return [f"{flag}={value}" for flag, value in given if value]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--shape", action="append", required=True)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--tinygrad", action="store_true")
    parser.add_argument("--c", action="store_true")
    parser.add_argument("--include", type=Path)
    parser.add_argument("--torch", "--torchvision")
    for flag in ("--table", "--dtype", "--device"):
        parser.add_argument(flag)
    with contextlib.ExitStack() as stack:
        compare(parser.parse_args(), stack)


def compare(flags: argparse.Namespace, stack: contextlib.ExitStack) -> None:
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
        if flags.torch:
            arrays = {each: pyopencl.array.to_device(model.queue, values) for each, values in feed.items()}
            sides[name] = lambda model=model, arrays=arrays: model.run(None, arrays)[0].finish()
        else:
            sides[name] = lambda model=model: model.run(None, feed)
    if flags.torch:
        sides |= dict(cuda_graphs(flags.torch, next(iter(feed.values())).shape))
    else:
        sides["ONNX Runtime"] = lambda: session.run(None, feed)
    if flags.tinygrad:
        sides["tinygrad"] = tinygrad_side(flags.model, feed, wanted)

    timers = {name: functools.partial(turn_s, call) for name, call in sides.items()}
    if flags.c:
        is_cpu = bool(models["default"].queue.device.type & pyopencl.device_type.CPU)
        program = stack.enter_context(c_model(flags.model, feed, export_flags(flags), flags.include, is_cpu))
        print(f"C runner: error {error_of(program.output.reshape(wanted.shape), wanted):.1e}, on {program.device}")
        timers["C runner"] = functools.partial(c_turn_s, program)

    turns = [{name: timer() for name, timer in timers.items()} for _ in range(flags.turns)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in timers}
    peers = [name for name in sides if name not in models]
    for name, time_s in medians.items():
        ratios = [f"{medians[peer] / time_s:.2f}× {peer}" for peer in peers if name not in peers]
        print(f"{name}: {1e3 * time_s:.3f} ms", *ratios, sep=", ")


if __name__ == "__main__":
    main()
