// Slices by index, bit for bit.
//
//   x[outer, length, inner], indices[count] -> y[outer, count, inner], strays[1]
//
// A negative index counts from the end. A stray, which is an index out of range, gives a slice of zeros.
//
// Work-group 0 counts the strays, so nothing has to be cleared before the launch. In the other groups, a work-item
// copies `run` consecutive vectors of y, which may belong to several slices. No vector straddles two slices.
//
// BITS, VEC, ALIGNED   as in bit_vectors.cl
// INDEX                the type of the indices
// ONE_VECTOR           1: a slice fits in one vector

#include "../common/bit_vectors.cl"

// The indices that a counting work-item reads at a time.
#define BLOCK 16

INLINE bool is_stray(INDEX index, int length) { return (index < -length) | (index >= length); }

// Returns the strays in this work-item's share of the indices.
INLINE int count_strays(const global INDEX *restrict indices, int count, int length) {
  const int item = get_local_id(0), items = get_local_size(0);
  const int blocks = count / BLOCK;

  int found = 0;
  for (int block = item; block < blocks; block += items) {
    UNROLL for (int i = 0; i < BLOCK; i++) found += is_stray(indices[block * BLOCK + i], length);
  }
  for (int i = blocks * BLOCK + item; i < count; i += items) found += is_stray(indices[i], length);
  return found;
}

// Copies the vectors from `start` to before `stop` of the slice that an index chooses from one matrix of x.
INLINE void copy_slice(const global BITS *restrict matrix, INDEX index, global BITS *restrict to, int length, int inner,
                       int start, int stop) {
  if (is_stray(index, length)) {
    for (int at = start * VEC; at < stop * VEC; at += VEC) store_bits((bit_vector)0, to + at, inner - at);
    return;
  }

  // Adds the length to a negative index, with no branch for a CPU to mispredict.
  const int row = (int)index + ((int)index >> 31 & length);
  const global BITS *from = matrix + row * inner;
  for (int at = start * VEC; at < stop * VEC; at += VEC)
    store_bits(load_bits(from + at, inner - at), to + at, inner - at);
}

// Copies the vectors of y from `first` to before `end`.
INLINE void copy_vectors(const global BITS *restrict x, const global INDEX *restrict indices, global BITS *restrict y,
                         int length, int count, int inner, int first, int end) {
  if (first >= end) return;

  const int slice_vectors = ONE_VECTOR ? 1 : CEIL_DIV(inner, VEC);
  const int end_slice = (end - 1) / slice_vectors + 1;
  int slice = first / slice_vectors;
  for (int outer = slice / count; slice < end_slice; outer++) {
    const global BITS *matrix = x + outer * length * inner;
    for (; slice < min(end_slice, (outer + 1) * count); slice++) {
      const int start = ONE_VECTOR ? 0 : max(first - slice * slice_vectors, 0);
      const int stop = ONE_VECTOR ? 1 : min(end - slice * slice_vectors, slice_vectors);
      copy_slice(matrix, indices[slice - outer * count], y + slice * inner, length, inner, start, stop);
    }
  }
}

kernel VECTORISED(uint4) void gather(const global BITS *restrict x, const global INDEX *restrict indices,
                                     global BITS *restrict y, global int *restrict strays, int length, int count,
                                     int inner, int vectors, int run) {
  local int total;
  if (ONE_VECTOR && ALIGNED) inner = VEC;

  if (get_group_id(0) == 0) {
    if (get_local_id(0) == 0) total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int found = count_strays(indices, count, length);
    if (found) atomic_add(&total, found);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) *strays = total;
  } else {
    const int first = (get_global_id(0) - get_local_size(0)) * run;
    copy_vectors(x, indices, y, length, count, inner, first, min(first + run, vectors));
  }
}
