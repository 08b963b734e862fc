// The kernels that the harness itself runs. `first`, `stop` and `step` give each work-item its elements: a block
// of its own on a CPU, and every get_global_size(0)-th one on a GPU.
//
// BLOCKED   1 on a CPU

#if BLOCKED
#define FOR_MY(i, count)                                                      \
  const ulong share = (count + get_global_size(0) - 1) / get_global_size(0);  \
  for (ulong i = get_global_id(0) * share, stop = min(i + share, count); i < stop; i++)
#else
#define FOR_MY(i, count) for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
#endif

// Steps a random number generator: work of a known result and any length, to try the device and its clock.
kernel void spin(global uint *states, uint steps) {
  uint state = states[get_global_id(0)];
  for (uint i = 0; i < steps; i++) state = (state ^ (state >> 15)) * 1664525u + 1013904223u;
  states[get_global_id(0)] = state;
}

// Reads a buffer that is larger than the caches. Reading leaves no dirty lines for the next kernel to pay for.
kernel void evict(const global uint4 *filler, ulong count, global uint *sink) {
  uint4 sum = 0;
  FOR_MY(i, count) sum |= filler[i];
  if (sum.x | sum.y | sum.z | sum.w) *sink = 1;
}

// Sets *found where two buffers differ in any bit.
kernel void differ(const global uint *a, const global uint *b, ulong bytes, global uint *found) {
  uint bits = 0;
  const ulong words = bytes / 4;
  FOR_MY(i, words) bits |= a[i] ^ b[i];
  for (ulong i = words * 4; i < bytes && get_global_id(0) == 0; i++)
    bits |= ((const global uchar *)a)[i] ^ ((const global uchar *)b)[i];
  if (bits) atomic_or(found, 1u);
}

// Each work-item's worst element by abs(got - want) - rtol * abs(want). NaN is the worst of all.
kernel void worst(const global void *got, const global float *want, ulong count, int is_half, float rtol,
                  global float *excesses, global ulong *positions) {
  float largest = -INFINITY;
  ulong position = 0;
  FOR_MY(i, count) {
    const float value = is_half ? vload_half(i, (const global half *)got) : ((const global float *)got)[i];
    const float excess = fabs(value - want[i]) - rtol * fabs(want[i]);
    if (!(excess <= largest) && largest != INFINITY) {
      largest = isnan(excess) ? INFINITY : excess;
      position = i;
    }
  }
  excesses[get_global_id(0)] = largest;
  positions[get_global_id(0)] = position;
}
