// The kernels that the harness itself runs, beside those under trial. harness.py launches them.
//
// BLOCKED   1 on a CPU
//
// FOR_MY(i, count) loops over a work-item's share of `count` elements, in the order that suits the device:
//
//   a CPU, in blocks      0 0 0 0 1 1 1 1 2 2 2 2      (the work-item that takes each element)
//   a GPU, interleaved    0 1 2 0 1 2 0 1 2 0 1 2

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

// Reads a buffer of zeros that is larger than the caches. Reading leaves no dirty lines for the next kernel to pay for.
kernel void evict(const global uint4 *ballast, ulong count, global uint *sink) {
  uint4 sum = 0;
  FOR_MY(i, count) sum |= ballast[i];
  // The store never happens, but it keeps the compiler from dropping the reads.
  if (sum.x | sum.y | sum.z | sum.w) *sink = 1;
}

// Leaves a word all over local memory, where a kernel that reads what it never wrote will find it.
kernel void litter(volatile local uint *memory, uint count, uint word) {
  for (uint i = get_local_id(0); i < count; i += get_local_size(0)) memory[i] = word;
}

// Sets found[place] where stretches of two buffers differ in any bit.
kernel void differ(const global uchar *a, const global uchar *b, ulong a_start, ulong b_start, ulong bytes,
                   global uint *found, uint place) {
  // Whole words are compared where both stretches are aligned, and then the bytes that are left.
  const bool is_aligned = (a_start | b_start) % 4 == 0;
  const ulong words = is_aligned ? bytes / 4 : 0;
  const ulong rest = bytes - 4 * words;
  a += a_start;
  b += b_start;

  // FOR_MY declares a variable, so each use has a block of its own.
  uint bits = 0;
  { FOR_MY(i, words) bits |= ((const global uint *)a)[i] ^ ((const global uint *)b)[i]; }
  { FOR_MY(i, rest) bits |= a[4 * words + i] ^ b[4 * words + i]; }
  if (bits) atomic_or(found + place, 1u);
}

// Copies bytes with some bits inverted. An integer output is so poisoned with values that differ from those expected.
kernel void invert(const global uchar *from, global uchar *to, ulong bytes, uchar bits) {
  FOR_MY(i, bytes) to[i] = from[i] ^ bits;
}

// The worst of some elements. harness.py has the same record.
typedef struct {
  ulong position;
  float excess;       // abs(got - want) - rtol * abs(want), or infinity for NaN
  float got, want;
  float largest_gap;  // the largest abs(got - want) among them, which may be another element's
} finding;

// Finds the worst element of each work-item's share. `got` holds halves or floats.
kernel void worst(const global void *got, const global float *want, ulong count, int is_half, float rtol,
                  global finding *findings) {
  finding own = {0, -INFINITY, 0, 0, 0};
  FOR_MY(i, count) {
    const float value = is_half ? vload_half(i, (const global half *)got) : ((const global float *)got)[i];
    const float gap = fabs(value - want[i]);
    const float excess = gap - rtol * fabs(want[i]);
    own.largest_gap = fmax(own.largest_gap, gap);

    // The comparison is negated so that NaN counts as worse. The first NaN then stays.
    if (!(excess <= own.excess) && own.excess != INFINITY) {
      own.position = i;
      own.excess = isnan(excess) ? INFINITY : excess;
      own.got = value;
      own.want = want[i];
    }
  }
  findings[get_global_id(0)] = own;
}

// Keeps the worst of each work-item's share of many findings, so that few cross a link.
kernel void narrow(const global finding *many, uint count, global finding *few) {
  uint place = 0;
  float largest_excess = -INFINITY;
  float largest_gap = 0;
  for (uint i = get_global_id(0); i < count; i += get_global_size(0)) {
    if (many[i].excess > largest_excess) {
      largest_excess = many[i].excess;
      place = i;
    }
    largest_gap = fmax(largest_gap, many[i].largest_gap);
  }

  few[get_global_id(0)] = many[place];
  few[get_global_id(0)].largest_gap = largest_gap;
}
