"""A pyopencl script with a kernel of its own, and two that pyopencl generates."""

import os

import numpy as np
import pyopencl as cl
import pyopencl.array

SOURCE = """
kernel void smooth(global float *y, global const float *x, int n) {
  int i = get_global_id(0);
  y[i] = (x[max(i - REACH, 0)] + x[i] + x[min(i + REACH, n - 1)]) / 3;
}"""

platform = next(each for each in cl.get_platforms() if each.name == os.environ["TEST_PLATFORM"])
context = cl.Context(platform.get_devices()[:1])
queue = cl.CommandQueue(context)
x = cl.array.to_device(queue, np.random.default_rng(0).random(4096, np.float32))
y = cl.array.empty_like(x)

program = cl.Program(context, SOURCE).build(["-D", "REACH=2"])
program.smooth(queue, x.shape, None, y.data, x.data, np.int32(x.size))
print((x + y).get().sum())
print((y * np.complex64(1j)).get().sum())
