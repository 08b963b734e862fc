// Writes a tensor as an operand of matrix.cl: ROWS rows of DEPTH values, each row padded with zeros to whole chunks.
//
// OPERAND      f16 copies, and tf32 rounds. bf16 splits each value into a high and a low part, and writes a row three
//              times: high, high, low for A, and high, low, high for B. One product of those sums the three that matter
//              s8 and u8 copy, in chunks of CHUNK_BYTES, and pad the rows of A with its zero point
// IS_B         1 for B
// DEPTH_STEP   the step in the tensor from one value of a row to the next
// ROW_INNER, INNER_STEP, ROW_MIDDLE, MIDDLE_STEP, OUTER_STEP   a row's number is three digits, each with its step
// TAP_STEP_H   where it is defined, the rows are a convolution's weights by (group, phase, output channel, tap), and the
//              macros are those of weights.cl
//
// Dimension 0 runs over whichever of the rows and the chunks is contiguous in the tensor.

#include "../common/storage.cl"

#define CHUNK (CHUNK_BYTES / OPERAND_BYTES)
#define CHUNKS CEIL_DIV(DEPTH, CHUNK)
#define ALONG_CHUNKS (DEPTH_STEP == 1 && CHUNKS > 1)
#define IS_SPLIT (OPERAND_BYTES == 2 && !HALF)

#ifdef TAP_STEP_H
#include "weights.cl"

INLINE int row_start(int row) { return weight_start(row / (TAPS * N), row / TAPS % N, row % TAPS); }
#else
INLINE int row_start(int row) {
  return row % ROW_INNER * INNER_STEP + row / ROW_INNER % ROW_MIDDLE * MIDDLE_STEP + row / (ROW_INNER * ROW_MIDDLE) * OUTER_STEP;
}
#endif

#if OPERAND_BYTES == 1

#if IS_B
#define ZERO_PARAMETER
#define PADDING 0
#else
#define ZERO_PARAMETER const global uchar *restrict zero,
#define PADDING *zero
#endif

kernel void write_operand(const global uchar *restrict from, ZERO_PARAMETER global PASTE(uchar, CHUNK_BYTES) *restrict to) {
  const int row = get_global_id(ALONG_CHUNKS), chunk = get_global_id(!ALONG_CHUNKS);
  if (row >= ROWS || chunk >= CHUNKS) return;
  const int start = row_start(row);
  uchar bytes[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const int depth = (CHUNKS > 1 ? chunk * CHUNK : 0) + i;
    bytes[i] = DEPTH % CHUNK == 0 || depth < DEPTH ? from[start + depth * DEPTH_STEP] : PADDING;
  }
  to[row * CHUNKS + chunk] = PACK(CHUNK_BYTES, bytes);
}

#else

// Rounds away the low bits, except from the largest numbers, which would become infinite, and from a NaN.
INLINE uint rounded(float value, int bits) {
  const uint whole = isnan(value) ? 0x7FC00000 : as_uint(value), up = whole + (1 << (bits - 1));
  return (isfinite(as_float(up)) ? up : whole) >> bits << bits;
}

kernel void write_operand(const global storage *restrict from, global uint4 *restrict to) {
  const int row = get_global_id(ALONG_CHUNKS), chunk = get_global_id(!ALONG_CHUNKS);
  if (row >= ROWS || chunk >= CHUNKS) return;
  const int start = row_start(row);
  uint high[CHUNK], low[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const int depth = chunk * CHUNK + i, at = start + depth * DEPTH_STEP;
    const bool is_present = start >= 0 && (DEPTH % CHUNK == 0 || depth < DEPTH);
#if HALF
    high[i] = is_present ? (uint)((const global ushort *)from)[at] << 16 : 0;
#else
    const float value = is_present ? from[at] : 0.0f;
    high[i] = rounded(value, IS_SPLIT ? 16 : 13);
    low[i] = rounded(value - as_float(high[i]), 16);
#endif
  }
#define PAIRED(p) ((uint4)(p[0], p[2], p[4], p[6]) >> 16 | (uint4)(p[1], p[3], p[5], p[7]))
  to += row * (IS_SPLIT ? 3 * CHUNKS : CHUNKS) + chunk;
#if OPERAND_BYTES == 4
  *to = vload4(0, high);
#else
  *to = PAIRED(high);
#endif
#if IS_SPLIT
  to[IS_B ? 2 * CHUNKS : CHUNKS] = PAIRED(high);
  to[IS_B ? CHUNKS : 2 * CHUNKS] = PAIRED(low);
#endif
}

#endif
