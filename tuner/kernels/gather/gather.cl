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

// Copies `left` vectors of y, from the one numbered `first` on.
INLINE void copy_vectors(const global BITS *restrict x, const global INDEX *restrict indices, global BITS *restrict y,
                         int length, int count, int inner, int first, int left) {
  const int slice_vectors = ONE_VECTOR ? 1 : CEIL_DIV(inner, VEC);
  int slice = first / slice_vectors;
  int start = first - slice * slice_vectors;
  int outer = slice / count;
  int position = slice - outer * count;

  while (left > 0) {
    const int stop = ONE_VECTOR ? 1 : min(slice_vectors, start + left);
    const INDEX index = indices[position];
    global BITS *to = y + slice * inner;
    if (is_stray(index, length)) {
      for (int at = start * VEC; at < stop * VEC; at += VEC) store_bits((bit_vector)0, to + at, inner - at);
    } else {
      const global BITS *from = x + (outer * length + (int)index + (index < 0 ? length : 0)) * inner;
      for (int at = start * VEC; at < stop * VEC; at += VEC)
        store_bits(load_bits(from + at, inner - at), to + at, inner - at);
    }

    left -= stop - start;
    start = 0;
    slice++;
    if (++position == count) {
      position = 0;
      outer++;
    }
  }
}

kernel VECTORISED(uint4) void gather(const global BITS *restrict x, const global INDEX *restrict indices,
                                     global BITS *restrict y, global int *restrict strays, int length, int count,
                                     int inner, int vectors, int run) {
  local int total;

  if (get_group_id(0) == 0) {
    if (get_local_id(0) == 0) total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int found = count_strays(indices, count, length);
    if (found) atomic_add(&total, found);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) *strays = total;
  } else {
    const int first = (get_global_id(0) - get_local_size(0)) * run;
    copy_vectors(x, indices, y, length, count, inner, first, min(run, vectors - first));
  }
}
