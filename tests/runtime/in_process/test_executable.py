import time

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

from tuner import Buffer, Launch, Plan
from tuner.runtime.backends.interface import DriverError, KernelCall
from tuner.runtime.backends.launch_list import LaunchList
from tuner.runtime.in_process.executable import Executable
from tuner.runtime.in_process.queues import shared_queue

SOURCE = """
kernel void add(global const int *a, global const int *b, global int *sum, int factor) {
    sum[get_global_id(0)] = factor * (a[get_global_id(0)] + b[get_global_id(0)]);
}
"""
ROLES = {"w": "input", "a": "input", "b": "input", "doubled": "scratch", "first": "output", "second": "output"}
PLAN = Plan(
    [Buffer(name, role, [64], "int32") for name, role in ROLES.items()],
    [
        Launch(SOURCE, "add", ["w", "w", "doubled", np.int32(1)], [64], stage="prepare"),
        Launch(SOURCE, "add", ["a", "doubled", "first", np.int32(3)], [64]),
        Launch(SOURCE, "add", ["first", "b", "second", np.int32(5)], [64]),
    ],
)


@pytest.mark.parametrize("is_out_of_order", [False, True])
def test_any_plan_runs_on_the_arrays_that_each_run_names(device, is_out_of_order):
    queue = shared_queue(str(device))
    if is_out_of_order:
        queue = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    w = np.arange(64, dtype=np.int32)
    executable = Executable(queue, PLAN, {"w": cl.array.to_device(queue, w)})

    for a, b in np.random.default_rng(0).integers(-99, 99, (3, 2, 64), np.int32):
        given = {"a": a, "b": b, "first": 0 * a, "second": 0 * a}
        arrays = {name: cl.array.to_device(queue, values) for name, values in given.items()}
        executable.run(arrays)
        np.testing.assert_array_equal(arrays["first"].get(), 3 * (a + 2 * w))
        np.testing.assert_array_equal(arrays["second"].get(), 5 * (3 * (a + 2 * w) + b))


def test_plans_that_share_a_count_keep_their_order_on_any_queue(device):
    source = """
    kernel void clear(global int *count) { *count = 0; }
    kernel void take(global int *count, global int *ticket) { *ticket = ++*count; }
    """
    buffers = [Buffer("count", "scratch", [1], "int32"), Buffer("ticket", "output", [1], "int32")]
    clear = Launch(source, "clear", ["count"], [1], stage="prepare")
    plan = Plan(buffers, [clear, Launch(source, "take", ["count", "ticket"], [1])])

    context = shared_queue(str(device)).context
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    shared = {}
    executables = [Executable(queue, plan, {}, shared) for _ in range(2)]
    tickets = [cl.array.empty(queue, 1, np.int32) for _ in executables]

    # The first run is held back until the second has been queued.
    gate = cl.UserEvent(context)
    tickets[0].add_event(gate)
    for executable, ticket in zip(executables, tickets, strict=True):
        executable.run({"ticket": ticket})
    time.sleep(0.05)
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert [ticket.get()[0] for ticket in tickets] == [1, 2]


def chain():
    """Return five launches, each of which doubles the last one's result."""
    names = ["a", "1", "2", "3", "4", "first"]
    buffers = [Buffer(name, ROLES.get(name, "scratch"), [64], "int32") for name in names]
    groups = [None, None, [4], [8], None]
    steps = zip(names, names[1:], groups, strict=False)
    return Plan(buffers, [Launch(SOURCE, "add", [x, x, y, np.int32(1)], [64], group) for x, y, group in steps])


def test_launches_without_events_keep_their_order(device):
    queue = shared_queue(str(device))
    executable = Executable(queue, chain(), {})
    for a in np.arange(128, dtype=np.int32).reshape(2, 64):
        arrays = {"a": cl.array.to_device(queue, a), "first": cl.array.zeros(queue, 64, np.int32)}
        executable.run(arrays)
        np.testing.assert_array_equal(arrays["first"].get(cl.CommandQueue(queue.context)), 32 * a)


def test_a_refused_launch_without_an_event_is_raised(device):
    queue = shared_queue(str(device))
    without_arguments = cl.Kernel(cl.Program(queue.context, SOURCE).build(), "add")
    with pytest.raises(DriverError, match="clEnqueueNDRangeKernel failed: INVALID_KERNEL_ARGS"):
        LaunchList(queue, [KernelCall(without_arguments, [64])]).enqueue()
