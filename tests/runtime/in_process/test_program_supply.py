import concurrent.futures
import dataclasses
import os
import subprocess
import sys
import uuid

import numpy as np
import psutil
import pyopencl as cl
import pyopencl.array
import pytest

from tests.helpers import is_pocl
from tuner import Launch
from tuner.runtime.backends.interface import BuildError
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.in_process import binary_cache, parallel_builds, program_supply
from tuner.runtime.in_process.binary_cache import keep_binary, read_binary, trim_binaries
from tuner.runtime.in_process.queues import built_kernels, device_of, shared_queue
from tuner.runtime.trials.builders import Builders

SOURCE = "kernel void put(global int *y) { y[0] = VALUE; }"


def putting(value, source=SOURCE, **more):
    return Launch(source, "put", ["y"], [1], [1], defines={"VALUE": value}, **more)


def results(device, launches):
    """Run launches in a new context, which has no program in memory, and return what each wrote."""
    context = cl.Context([shared_queue(str(device)).device])
    queue = cl.CommandQueue(context)
    y = cl.array.empty(queue, 1, np.int32)
    written = []
    for kernel in built_kernels(queue, launches):
        kernel.set_arg(0, y.data)
        cl.enqueue_nd_range_kernel(queue, kernel, [1], [1])
        written.append(int(y.get()[0]))
    return written


def children():
    return {child.pid for child in psutil.Process().children()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path))
    return tmp_path / "binaries"


@pytest.fixture
def builds(monkeypatch):
    """Lists what this process gives the driver for the tests' programs: "source" or "binary"."""
    given = []
    build = PyOpenCL.build

    def counted(backend, content, options):
        if isinstance(content, bytes):
            given.append("binary")
        elif "void put" in content:
            given.append("source")
        return build(backend, content, options)

    monkeypatch.setattr(PyOpenCL, "build", counted)
    return given


@pytest.fixture
def one_builder(monkeypatch):
    """Start a builder for three programs, and hold this process back until it has done the first."""
    monkeypatch.setattr(parallel_builds, "available_cores", lambda: 2)
    monkeypatch.setattr(parallel_builds, "_FEWEST_PROGRAMS", 3)
    submitted = []
    submit = Builders.submit

    def submit_and_wait(builders, launch):
        submitted.append(submit(builders, launch))
        concurrent.futures.wait(submitted[:1])
        return submitted[-1]

    monkeypatch.setattr(Builders, "submit", submit_and_wait)
    return submitted


def test_a_program_is_built_once_and_then_loaded(device, builds, folder):
    launches = [putting(1), putting(2), putting(1)]
    assert results(device, launches) == results(device, launches) == [1, 2, 1]
    assert builds == 2 * ["source"] + 2 * ["source" if is_pocl(device) else "binary"]
    assert folder.stat().st_mode & 0o777 == 0o700
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600, 0o600]


@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped", "open to others", "another program's"])
def test_a_damaged_file_never_reaches_the_driver_and_is_replaced(intel, builds, folder, damage):
    results(intel, [putting(1)])
    (path,) = folder.iterdir()
    content = path.read_bytes()
    if damage == "open to others":
        path.chmod(0o666)
    elif damage == "another program's":
        results(intel, [putting(2)])
        (other,) = set(folder.iterdir()) - {path}
        other.replace(path)
    else:
        flipped = content[:-1] + bytes([content[-1] ^ 1])
        path.write_bytes({"cut": content[:-100], "emptied": b"", "flipped": flipped}[damage])

    builds.clear()
    assert results(intel, [putting(1)]) == results(intel, [putting(1)]) == [1]
    assert builds == ["source", "binary"]


def test_a_binary_that_the_driver_refuses_is_replaced(intel, builds):
    keep_binary(device_of(shared_queue(str(intel))), putting(1), b"not a binary")
    assert results(intel, [putting(1)]) == results(intel, [putting(1)]) == [1]
    assert builds == ["binary", "source", "binary"]


def test_a_folder_that_cannot_be_written_only_costs_builds(intel, builds, folder):
    folder.write_text("a file is in the way")
    assert results(intel, [putting(1)]) == results(intel, [putting(1)]) == [1]
    assert builds == ["source", "source"]


def test_options_variables_and_included_files_are_never_stale(intel, tmp_path, monkeypatch):
    assert [results(intel, [putting("N", options=[f"-DN={n}"])]) for n in (1, 2)] == [[1], [2]]
    for n in (3, 4):
        (tmp_path / "n.h").write_text(f"#define M {n}\n")
        included = putting("M", f'#include "{tmp_path}/n.h"\n{SOURCE}')
        assert results(intel, [included]) == [n]
    for n in (5, 6):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", f"-DN={n}")
        assert results(intel, [putting("N")]) == [n]


@pytest.mark.parametrize("field", ["platform", "name", "driver"])
def test_a_binary_belongs_to_its_device_and_driver(intel, field):
    keep_binary(intel, putting(1), b"binary")
    assert read_binary(intel, putting(1)) == b"binary"
    assert read_binary(dataclasses.replace(intel, **{field: "another"}), putting(1)) is None


def test_the_least_recently_used_binaries_go_first(intel, folder, monkeypatch):
    monkeypatch.setattr(binary_cache, "_KEPT_BYTES", 25_000)
    for value in range(3):
        keep_binary(intel, putting(value), bytes(10_000))
        os.utime(binary_cache._path(intel, putting(value)), (value, value))
    read_binary(intel, putting(0))
    trim_binaries()
    assert [read_binary(intel, putting(value)) is not None for value in range(3)] == [True, False, True]


def test_threads_share_builds_and_a_call_may_need_more_programs_than_memory_keeps(intel, builds, monkeypatch):
    monkeypatch.setattr(program_supply, "_KEPT_BYTES", program_supply.PROGRAM_BYTES)
    launches = [putting(1), putting(2), putting(1)]
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda _: results(intel, launches), range(3))) == 3 * [[1, 2, 1]]
    assert builds.count("source") == 2


def test_a_builder_shares_many_builds_and_then_ends(device, builds, one_builder):
    before = children()
    launches = [putting(value) for value in range(3)]
    assert results(device, launches) == [0, 1, 2]
    assert one_builder[0].result() is not None
    assert is_pocl(device) or builds.count("source") < 3
    assert children() <= before

    assert results(device, launches) == [0, 1, 2]
    assert len(one_builder) == 3


@pytest.mark.unshared
@pytest.mark.parametrize("fault", ["device", "interpreter"])
def test_this_process_builds_where_no_builder_can(intel, builds, one_builder, monkeypatch, fault):
    if fault == "device":
        unlisted = dataclasses.replace(intel, slot="no such slot")
        monkeypatch.setattr(parallel_builds, "Builders", lambda _, *rest: Builders(unlisted, *rest))
    else:
        monkeypatch.setattr(sys, "executable", f"/{uuid.uuid4()}")
    before = children()
    assert results(intel, [putting(value) for value in range(3)]) == [0, 1, 2]
    assert builds == 3 * ["source"]
    assert children() <= before


def test_a_source_that_fails_in_a_builder_raises_its_log(intel, one_builder):
    before = children()
    with pytest.raises(BuildError, match="undefined_name"):
        results(intel, [putting("undefined_name"), putting(1), putting(2)])
    assert children() <= before


def test_a_script_needs_no_main_guard_and_its_thread_may_outlive_it(intel, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import threading, tuner
from tuner.runtime.in_process.queues import built_kernels, shared_queue
def build(values):
    launches = [tuner.Launch({SOURCE!r}, "put", ["y"], [1], defines={{"VALUE": value}}) for value in values]
    print(len(built_kernels(shared_queue({str(intel)!r}), launches)))
build(range(8))
threading.Thread(target=lambda: (threading.main_thread().join(), build(range(8, 17)))).start()
""")
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert ended.stdout.split() == ["8", "9"], ended.stderr
