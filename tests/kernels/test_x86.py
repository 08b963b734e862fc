"""x86's 8-bit design: every pair of signs, the edges of its gathered rows, and processors that lack VNNI."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest

from tests.formats.c_programs import STRICT, export
from tests.helpers import PAPER_GPU, make_case, problem_of
from tuner.core import first_default
from tuner.runtime.machine.drivers import embedded_driver_variables
from tuner.store.tables import table_of
from tuner.tuning.stored.export_plans import Exported

# Rows of taps with part of a vector, borders on every side, and a last block and a last strip that are not whole.
CONV = {"op": "qconv2d", "height": 7, "width": 6, "channels": 28, "out_channels": 53, "filter": 3, "pad": [2, 1, 1, 2]}
SHARED = {"MR": 4, "NR": 2, "STRIPS": 2, "PARTS": 2}
# Its rows' sums are shorts.
SHALLOW = {"op": "qgemm", "m": 5, "n": 16, "k": 128, "bias": True}
WITHOUT_VNNI = {"CL_CONFIG_CPU_TARGET_ARCH": "skx"}


def require_right(runner, values, name, part):
    problem = problem_of(values)
    kernel = problem.kernels(dataclasses.replace(runner.device, features=(name,)))[name]
    config = first_default([kernel], part).config
    assert part.items() <= config.items()
    outcome = runner.run(kernel.plan(config), make_case(problem, seed=0), None)
    assert outcome.ok, outcome.evidence


@pytest.fixture
def with_vnni(intel):
    if "vnni" not in intel.features:
        pytest.skip("this processor lacks VNNI")
    return intel


@pytest.mark.parametrize("name", ["vnni", "avx2"])
@pytest.mark.parametrize("weight_dtype", ["int8", "uint8"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.full_only(name=["avx2"])
def test_every_pair_of_signs_is_right(quick_runner, name, dtype, weight_dtype, full):
    if name not in quick_runner.device.features:
        pytest.skip(f"the device lacks {name}")
    types = {"dtype": dtype, "weight_dtype": weight_dtype}
    if full or dtype == "int8":
        require_right(quick_runner, CONV | types, name, SHARED)
    if full or dtype == "uint8":
        require_right(quick_runner, SHALLOW | types, name, {})


def test_oclgrind_finds_no_fault_in_the_design(simulator):
    require_right(simulator, CONV, "vnni", SHARED)


def test_a_default_leaves_room_for_long_rows():
    cpu = dataclasses.replace(PAPER_GPU, kind="cpu", features=("vnni",), local_memory_bytes=256 << 10)

    def default(k):
        return first_default(problem_of({"op": "qgemm", "m": 64, "n": 64, "k": k}).kernels(cpu).values())

    assert (default(100_000).kernel, default(100_000).config["MR"]) == ("vnni", 2)
    assert default(300_000).kernel == "blocked"


@pytest.mark.full_only
def test_a_compiler_whose_target_lacks_vnni_does_not_abort_its_user(with_vnni):
    script = """
import json, numpy as np
from tuner import ops
from tuner.runtime.in_process.queues import device_of, shared_queue
y = ops.qgemm(np.uint8([[3, 5]]), 1, 1, np.int8([[1], [-1]]), 1, 0, None, None, device="intel")
print(json.dumps([y.item(), "vnni" in device_of(shared_queue("intel")).features]))
"""
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | WITHOUT_VNNI, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [-2, False]


RUN_ONE_SUM = r"""
#include "tuned_runner.h"
int main(void) {
  tuned_session s;
  tuned_layer l;
  signed char a[8] = {1, 2, 3, 4, 5, 6, 7, -8}, zero = 1;
  float one = 1, y = 0;
  if (tuned_open(&s, NULL) || tuned_load(&s, tuned_entries->problem, &l) || tuned_write(&l, "a", a, 8) ||
      tuned_write(&l, "b", a, 8) || tuned_write(&l, "a_zero", &zero, 1) || tuned_write(&l, "b_zero", &zero, 1) ||
      tuned_write(&l, "a_scale", &one, 4) || tuned_write(&l, "b_scale", &one, 4) || tuned_run(&l) ||
      tuned_read(&l, "c", &y, 4))
    return puts(s.error), 1;
  printf("%g %s", y, l.warning);
  return 0;
}
"""


def test_the_c_runner_goes_without_vnni_where_that_is_not_proved(with_vnni, tmp_path, program):
    problem = problem_of({"op": "qgemm", "m": 1, "n": 1, "k": 8, "out_dtype": "float32"})
    kernel = problem.kernels(with_vnni)["vnni"]
    config = first_default([kernel]).config
    entry = {"problem": problem.as_dict(), "operation": problem.description, "cache": "warm", "median_ns": 1}
    entry |= {"kernel": "vnni", "config": config}
    export(tmp_path, [Exported(table_of([], with_vnni).device, entry, kernel.plan(config))])
    (tmp_path / "main.c").write_text(RUN_ONE_SUM)
    subprocess.run([program("cc"), "-std=c99", *STRICT, "main.c", "-lOpenCL"], cwd=tmp_path, check=True)

    def run(variables):
        environment = os.environ | embedded_driver_variables() | variables
        return subprocess.run([tmp_path / "a.out"], env=environment, check=True, capture_output=True, text=True).stdout

    assert run({}) == "172 "
    assert run(WITHOUT_VNNI).startswith("172 it was tuned with VNNI")
