"""What a model costs beside its launches: the first answer, a new shape, and memory.

    python -m benchmarks.model_costs resnet50.onnx --shape input=1x3x224x224 [--other input=2x3x224x224]
    python -m benchmarks.model_costs --growth

The first answer is timed in a new process, from before its imports, with an empty program cache and then a full one.
--growth follows the resident memory of a three-layer model over 10,000 calls, and then over 200 input shapes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

import tuner
from benchmarks.whole_models import inputs_of
from tuner.cli.options import assignments
from tuner.core import PREPARE
from tuner.model import ModelOptions
from tuner.model.choosing import choose_configs
from tuner.model.linking import link
from tuner.model.whole import ModelFile
from tuner.runtime.in_process.queues import device_of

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--other", action="append", default=[], help="a new shape, for a model that has run already")
    parser.add_argument("--device")
    parser.add_argument("--growth", action="store_true")
    flags = parser.parse_args()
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
