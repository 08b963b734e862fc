// Joins the parts that parts.cl describes into y.
//
// A work-group has JOIN_QUADS vectors of 4 of one row. Each of its JOIN_SLICES slices merges every JOIN_SLICES-th part,
// and the first then merges the slices. Dimension 0 runs over the vectors of y, and 1 over the slices.

#include "parts.cl"

#define QUADS (HEAD_SIZE / 4)
// The parts that a work-item reads before it uses any. The launch is bound by the wait for them.
#define IN_FLIGHT 4

kernel __attribute__((reqd_work_group_size(JOIN_QUADS, JOIN_SLICES, 1)))
void join_parts(const global float *restrict parts, int part_count, global storage *restrict y) {
  const int row = get_global_id(0) / QUADS;
  const int quad = get_global_id(0) % QUADS;
  const int slice = get_local_id(1);

  Partial whole = empty_partial();
  for (int first = slice; first < part_count; first += IN_FLIGHT * JOIN_SLICES) {
    Partial read[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      const int part = min(first + i * JOIN_SLICES, part_count - 1);
      read[i] = read_partial(parts + (row * part_count + part) * PART_FLOATS, quad);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      whole = merged(whole, first + i * JOIN_SLICES < part_count ? read[i] : empty_partial());
    }
  }

#if JOIN_SLICES > 1
  local Partial slices[JOIN_SLICES][JOIN_QUADS];
  slices[slice][get_local_id(0)] = whole;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (slice > 0) return;
  UNROLL for (int other = 1; other < JOIN_SLICES; other++) whole = merged(whole, slices[other][get_local_id(0)]);
#endif

  STORE(4, whole.sums * FACTOR_OF(whole.total), y + row * HEAD_SIZE + quad * 4, 4, true);
}
