"""A reduction to one partial sum for each work-group, so the output's length and values follow the config."""

import numpy as np

import tuner

SOURCE = """
// A work-group sums GROUP * RUN consecutive values. GROUP is a power of two.
kernel void partial_sums(global float *sums, const global float *values) {
  local float tree[GROUP];
  const int item = get_local_id(0), first = get_group_id(0) * GROUP * RUN + item;
  float sum = 0;
  for (int i = first; i < min(first + RUN * GROUP, N); i += GROUP) sum += values[i];
  tree[item] = sum;
  for (int step = GROUP / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < step) tree[item] += tree[item + step];
  }
  if (item == 0) sums[get_group_id(0)] = tree[0];
}
"""

values = np.random.default_rng(0).uniform(-1, 1, 1_000_003).astype(np.float32)
result = tuner.tune_kernel(
    SOURCE,
    "partial_sums",
    args=[tuner.Out(shape=["ceil_div(N, GROUP * RUN)"], dtype=np.float32), values],
    expected=lambda c: [np.add.reduceat(values, np.arange(0, len(values), c["GROUP"] * c["RUN"]), dtype=float)],
    space={"GROUP": [32, 64, 128, 256], "RUN": [1, 4, 16]},
    sizes={"N": len(values)},
    global_size=["ceil_div(N, GROUP * RUN) * GROUP"],
    local_size=["GROUP"],
)
print(result, result.best.config)
