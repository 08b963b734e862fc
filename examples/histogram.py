"""An atomic histogram. The bins are an accumulator, so they are InOut: reset to zero before every launch."""

import numpy as np

import tuner

SOURCE = """
// A work-item counts RUN bytes, a work-group apart. With PRIVATISE, a group counts in local memory first.
kernel void histogram(global uint *bins, const global uchar *values, const int count, local uint *own) {
  const int size = get_local_size(0), first = get_group_id(0) * size * RUN + get_local_id(0);
  if (PRIVATISE) {
    for (int bin = get_local_id(0); bin < 256; bin += size) own[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  for (int i = first; i < min(first + RUN * size, count); i += size) {
    if (PRIVATISE) atomic_inc(own + values[i]);
    else atomic_inc(bins + values[i]);
  }
  if (PRIVATISE) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int bin = get_local_id(0); bin < 256; bin += size) atomic_add(bins + bin, own[bin]);
  }
}
"""

values = np.random.default_rng(0).normal(128, 30, 500_000).clip(0, 255).astype(np.uint8)
result = tuner.tune_kernel(
    SOURCE,
    "histogram",
    args=[tuner.InOut(np.zeros(256, np.uint32)), values, np.int32(len(values)), tuner.Local(256 * 4)],
    expected=[np.bincount(values, minlength=256)],
    space={"PRIVATISE": [False, True], "RUN": [1, 8, 64], "GROUP": [32, 64, 128, 256]},
    sizes={"N": len(values)},
    global_size=["round_up(ceil_div(N, RUN), GROUP)"],
    local_size=["GROUP"],
)
print(result, result.best.config)
