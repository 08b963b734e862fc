// b, scales, zero_points -> records, whose layout and macros records.cl has. A work-item writes one word.

#include "records.cl"

// Returns the step of K, within a record, of a lane's code. `pair` is 0 for the registers x and y, and 1 for z and w.
INLINE uint depth_of(uint lane, uint step, uint pair, uint is_high) {
  if (BY_LANE) return step / 2 * 32 + lane % 4 * 8 + step % 2 * 4 + pair * 2 + is_high;
  return step * 16 + pair * 8 + lane % 4 * 2 + is_high;
}

// Returns the word `at` of the record that starts at the column n0 and the step k0.
INLINE uint word_of_codes(const global uchar *b, uint n0, uint k0, uint at) {
  const uint lane = BY_LANE ? at / 4 : at % 32;
  const uint step = BY_LANE ? at % 4 : at / 32;

  uint word = 0;
  for (uint code = 0; code < 8; code++) {
    const uint n = n0 + lane / 4 * 2 + code % 2;
    const uint k = k0 + depth_of(lane, step, code / 2 % 2, code / 4);
    if (n < N && k < K) word |= CODE_AT(n, k) << 4 * code;
  }
  return word;
}

kernel void pack_records(CODE_PARAMETERS global uint *restrict records) {
  const uint id = get_global_id(0);
  const uint at = id % RECORD_WORDS;
  const uint n0 = id / RECORD_WORDS % RECORD_FRAGMENTS * 16;
  const uint k0 = id / RECORD_WORDS / RECORD_FRAGMENTS * 64;
  if (at < CODE_WORDS) {
    records[id] = word_of_codes(b, n0, k0, at);
    return;
  }

  const uint constant_at = at - CODE_WORDS;
  const uint even_column = n0 + constant_at / CONSTANT_WORDS * 2;
  const uint block = k0 / BLOCK + constant_at % CONSTANT_WORDS / (1 + ZERO_POINTS);
  uint scale_bits[2], zeros[2];
  for (uint i = 0; i < 2; i++) {
    const uint n = even_column + i;
    const bool exists = n < N && block < CODE_BLOCKS;
    scale_bits[i] = exists ? ((const global ushort *)scales)[n * CODE_BLOCKS + block] : 0;
    zeros[i] = exists ? ZERO_POINT_AT(n, block) : 0;
  }
  const bool is_zero_points = constant_at % (1 + ZERO_POINTS);
  records[id] = is_zero_points ? RAISED_ZERO_POINTS(zeros[0], zeros[1]) : scale_bits[0] | scale_bits[1] << 16;
}
