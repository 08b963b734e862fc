"""A kernel that copies an array, with faults that only Oclgrind finds."""

import numpy as np

import tuner

# Both faults leave the output right. The clean config is far slower, so it wins only where they are disqualified.
SOURCE = """kernel void copy(global float *y, const global float *x) {
  const int i = get_global_id(0);
  volatile local float shared;
  volatile float delay = 0;
  if (FAULT == 1) delay = x[i + 1];
  if (FAULT == 2) shared = x[i];
  for (int step = 0; FAULT == 0 && step < 3000; step++) delay += 1;
  y[i] = x[i];
}"""
X = np.arange(64, dtype=np.float32)


def tune(folder, faults, **options):
    options = {"expected": [X], "global_size": 64, "local_size": 8, "dir": folder, **options}
    return tuner.tune_kernel(SOURCE, "copy", [tuner.Out(X), X], space={"FAULT": faults}, **options)
