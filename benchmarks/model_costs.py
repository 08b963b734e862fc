"""What a model costs beside its launches: the first answer, a new shape, and memory.

    python -m benchmarks.model_costs resnet50.onnx --shape input=1x3x224x224 [--other input=2x3x224x224]
    python -m benchmarks.model_costs --growth
    python -m benchmarks.model_costs minilm.onnx --lengths [--table results/tables] [--dtype float16]
    python -m benchmarks.model_costs --rows

The first answer is timed in a new process, from before its imports, with an empty program cache and then a full one.
--growth follows the resident memory of a three-layer model over 10,000 calls, and then over 200 input shapes.
--lengths runs a text model at lengths that it has not seen, and compares it with copies whose shapes are fixed.
--rows calls a product at sizes that it has not seen, under a range whose pieces have the defaults.
Both time a new size's work by the calling thread's clock, which other processes disturb less.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

import tuner
from benchmarks.whole_models import inputs_of
from tuner import ops
from tuner.cli.options import assignments
from tuner.core import PREPARE, first_default
from tuner.core.ranged_problem import RangedProblem, parse_problem
from tuner.kernels import built_in_operations
from tuner.lookup import Table
from tuner.model import ModelOptions
from tuner.model.choosing import choose_configs
from tuner.model.linking import link
from tuner.model.whole import ModelFile
from tuner.runtime.in_process.program_supply import ProgramSupply
from tuner.runtime.in_process.queues import device_of
from tuner.store.ranged_entries import make_piece, ranged_entry
from tuner.store.tables import table_of

_FIRST_ANSWER = """
import time
start = time.perf_counter()
import numpy as np, tuner
Model = tuner.Model
imported = time.perf_counter()
Model({path!r}, device={device!r}).run(None, {{name: np.ones(*form) for name, form in {forms!r}.items()}})
print(f"{{time.perf_counter() - start:.2f}} s, of which {{imported - start:.2f}} s are imports")
"""


def first_answers(path: Path, feed: dict[str, np.ndarray], device: str | None) -> None:
    forms = {name: (each.shape, each.dtype.name) for name, each in feed.items()}
    script = _FIRST_ANSWER.format(path=str(path), device=device, forms=forms)
    with tempfile.TemporaryDirectory() as cache:
        caches = dict.fromkeys(("TUNER_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"), cache)
        for state in ("empty", "full", "full"):
            print(f"first answer, {state} caches: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", script], env=os.environ | caches, check=True)


def device_memory(path: Path, model: tuner.Model, shapes: dict[str, str]) -> None:
    """Compare what the plan keeps with its weights plus the most tensors and scratch that one step needs alive."""
    lowered = ModelFile(path).steps(ModelOptions(shapes=shapes))
    plans = [choice.plan for choice in choose_configs(lowered.steps, device_of(model.queue))]
    linked = link(lowered, plans)
    assert linked.plan
    prepared = {name for each in linked.plan.launches if each.stage == PREPARE for name in each.buffer_names}
    weights = sum(each.nbytes for each in linked.kept_buffers if each.name in prepared or each.name in linked.constants)

    most_live, alive = 0, {port.tensor for port in lowered.outputs.values() if port.tensor}
    for step, plan in reversed(list(zip(lowered.steps, plans, strict=True))):
        alive |= {tensor for tensor in step.reads.values() if tensor.values is None}
        kept = {name for each in plan.launches if each.stage == PREPARE for name in each.buffer_names}
        scratch = sum(each.nbytes for each in plan.buffers if each.role == "scratch" and each.name not in kept)
        most_live = max(most_live, scratch + sum(tensor.nbytes for tensor in alive))
        alive -= set(step.writes.values())

    total = sum(each.nbytes for each in linked.kept_buffers)
    print(f"device memory: {total / 1e6:.1f} MB, {total / (weights + most_live):.2f}× the weights and most live")


def growth(device: str | None) -> None:
    weights = [numpy_helper.from_array(np.full((8, 8, 1, 1), 0.1, np.float32), "w")]
    nodes = [helper.make_node("Conv", [a, "w"], [b]) for a, b in ("xa", "ab", "by")]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 8, "height", 32]) for name in "xy")
    graph = helper.make_graph(nodes, "three", [x], [y], weights)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(helper.make_model(graph), Path(folder, "three.onnx"))
        model = tuner.Model(Path(folder, "three.onnx"), device=device)

    for what, heights in (("calls", [32] * 10_001), ("shapes", range(33, 234))):
        resident = []
        for height in heights:
            model.run(None, {"x": np.ones((1, 8, height, 32), np.float32)})
            resident.append(psutil.Process().memory_info().rss >> 20)
        print(f"MiB after each tenth of {len(heights) - 1:,} {what}:", resident[:: len(heights) // 10])


def seconds(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    call()
    return clock() - start


def counted_programs() -> mock._patch:
    """Count the programs that are not in memory, whether they are then built or read from disk."""
    return mock.patch.object(ProgramSupply, "_load", autospec=True, side_effect=ProgramSupply._load)


def text_of(model: tuner.Model, length: int) -> dict[str, np.ndarray]:
    return dict(inputs_of(model, {each.name: f"1x{length}" for each in model.get_inputs()}))


def new_lengths(path: Path, table: Path | None, device: str | None, dtype: str | None) -> None:
    model = tuner.Model(path, table, device=device, dtype=dtype)
    with counted_programs() as loads:
        model.run(None, text_of(model, 37))
    print(f"the first length: {loads.call_count} programs")

    planning_s = []
    outputs = frozenset(each.name for each in model.get_outputs())
    with counted_programs() as loads:
        for length in (1, 2, 3, 5, 8, 13, 21, 34, 55, 64, 65, 89, 144, 233, 377, 512):
            plan = functools.partial(model._plan_for, text_of(model, length), outputs)
            planning_s.append(seconds(plan, time.thread_time))
    middle_s = statistics.median(planning_s)
    print(f"16 new lengths: {loads.call_count} programs; planned in {middle_s:.3f} s, {max(planning_s):.3f} s at most")

    for length in (3, 8, 55, 89, 377):
        feed = text_of(model, length)
        fixed = with_fixed_length(path, length, device, dtype)
        runs = [functools.partial(each.run, None, feed) for each in (model, fixed)]
        rounds = [[seconds(run) for run in runs] for _ in range(60 if length < 100 else 15)]
        free_s, fixed_s = np.min(rounds, axis=0)
        print(f"length {length}: {1e3 * free_s:.2f} ms, {free_s / fixed_s:.2f}× the time of a fixed shape's defaults")


def with_fixed_length(path: Path, length: int, device: str | None, dtype: str | None) -> tuner.Model:
    model = onnx.load(path)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, (1, length), strict=True):
            dim.dim_value = size
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "fixed.onnx"))
        return tuner.Model(Path(folder, "fixed.onnx"), device=device, dtype=dtype)


def default_range(values: dict[str, object], device: str | None) -> Table:
    """Return a table with a product over m from 1 to 512, in three pieces that have their largest sizes' defaults."""
    described = device_of(ops.get_queue(device))
    problem = parse_problem(built_in_operations()[str(values["op"])], values | {"m": tuner.Range(1, 512)})
    assert isinstance(problem, RangedProblem)
    pieces = []
    for low, high in ((1, 2), (3, 32), (33, 512)):
        winner = first_default(problem.at({"m": high}).kernels(described).values())
        pieces.append(make_piece({"m": (low, high)}, winner, {"m": high}, {"median_ns": 1}))
    return table_of([ranged_entry({"problem": problem.as_dict(), "operation": problem.description}, pieces)], described)


def new_rows(device: str | None) -> None:
    """Time the first call at each size against the next one. The product is small, so that its own time is too."""
    n = k = 64
    scale, zero = np.float32(1), np.int8(0)
    weights = {
        "gemm": [np.ones((k, n), np.float32)],
        "qgemm": [scale, zero, np.ones((k, n), np.int8), scale, zero, scale, zero],
        "int4_gemm": [np.ones((n, k // 32, 16), np.uint8), np.ones((n, k // 32), np.float32)],
    }
    for op, given in weights.items():
        operation, dtype = getattr(ops, op), np.int8 if op == "qgemm" else np.float32
        choice = {"table": default_range({"op": op, "n": n, "k": k}, device), "device": device}
        prepared = ops.prepare(operation, np.ones((100, k), dtype), *given, **choice)
        for name, call, args in (("called", functools.partial(operation, **choice), given), ("prepared", prepared, [])):
            with counted_programs() as loads:
                calls = [functools.partial(call, np.ones((m, k), dtype), *args) for m in range(1, 100)]
                added_s = [seconds(each, time.thread_time) - seconds(each, time.thread_time) for each in calls]
            print(
                f"{op}, {name}: a new size adds {1e3 * statistics.median(added_s):.2f} ms; {loads.call_count} programs"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--other", action="append", default=[], help="a new shape, for a model that has run already")
    parser.add_argument("--device")
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--lengths", action="store_true")
    parser.add_argument("--table", type=Path)
    parser.add_argument("--dtype", help="with --lengths")
    parser.add_argument("--rows", action="store_true")
    flags = parser.parse_args()
    if flags.rows:
        return new_rows(flags.device)
    if flags.lengths:
        return new_lengths(flags.model, flags.table, flags.device, flags.dtype)
    if flags.growth:
        return growth(flags.device)

    model = tuner.Model(flags.model, device=flags.device)
    shapes = assignments(flags.shape, "--shape x=1x3x48x320")
    first_answers(flags.model, dict(inputs_of(model, shapes)), flags.device)
    device_memory(flags.model, model, shapes)
    if flags.other:
        model.run(None, inputs_of(model, shapes))
        start = time.perf_counter()
        model.run(None, inputs_of(model, assignments(flags.other, "--other x=1x3x48x400")))
        print(f"a new shape: {time.perf_counter() - start:.2f} s")
    return None


if __name__ == "__main__":
    main()
