// Writes a tensor as an operand of the matrix units or of dot products:
//
//   from, as M rows of DEPTH values -> to[M, DEPTH padded to whole chunks]
//
// A work-item writes one chunk. Dimension 0 runs over whichever of the rows and the chunks is contiguous in the tensor.
//
// f16 is copied, and tf32 is rounded. s8 and u8 are copied, and the rows of such an A are padded with its zero point.
// bf16 splits each value into a high and a low part, and writes a row three times, so that one product of the long rows
// sums the three products that matter:
//
//   A   high  high  low
//   B   high  low   high
//
// M               the rows; or an argument, as in ../../common/dynamic_m.cl
// OPERAND_BYTES   the size of a value that is written
// HALF            1 for f16, which tells it from bf16
// CHUNK_BYTES     the size of a chunk
// IS_B            1 for B
// DEPTH_STEP      the step in the tensor from one value of a row to the next
//
// The rows' starts come in one of two forms. Where TAP_STEP_H is defined, the rows are a convolution's weights by
// (group, phase, output channel, tap), and the macros are those of weights.cl. Otherwise a row's number is three
// digits:
//
// ROW_INNER, INNER_STEP     the lowest digit's range, and its step in the tensor
// ROW_MIDDLE, MIDDLE_STEP   the middle one's
// OUTER_STEP                the highest one's step

#include "../../common/dynamic_m.cl"
#include "../../common/storage.cl"

#define CHUNK (CHUNK_BYTES / OPERAND_BYTES)
#define CHUNKS CEIL_DIV(DEPTH, CHUNK)
#define ALONG_CHUNKS (DEPTH_STEP == 1 && CHUNKS > 1)
#define IS_SPLIT (OPERAND_BYTES == 2 && !HALF)

#ifdef TAP_STEP_H
#include "../weights/weights.cl"

INLINE int row_start(int row) { return weight_start(row / (TAPS * N), row / TAPS % N, row % TAPS); }
#else
INLINE int row_start(int row) {
  return row % ROW_INNER * INNER_STEP + row / ROW_INNER % ROW_MIDDLE * MIDDLE_STEP +
         row / (ROW_INNER * ROW_MIDDLE) * OUTER_STEP;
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

kernel void write_operand(M_PARAMETER const global uchar *restrict from,
                          ZERO_PARAMETER global PASTE(uchar, CHUNK_BYTES) *restrict to) {
  const int row = get_global_id(ALONG_CHUNKS);
  const int chunk = get_global_id(!ALONG_CHUNKS);
  if (row >= M || chunk >= CHUNKS) return;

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
  const uint whole = isnan(value) ? 0x7FC00000 : as_uint(value);
  const uint up = whole + (1 << (bits - 1));
  return (isfinite(as_float(up)) ? up : whole) >> bits << bits;
}

kernel void write_operand(M_PARAMETER const global storage *restrict from, global uint4 *restrict to) {
  const int row = get_global_id(ALONG_CHUNKS);
  const int chunk = get_global_id(!ALONG_CHUNKS);
  if (row >= M || chunk >= CHUNKS) return;

  const int start = row_start(row);
  uint high[CHUNK], low[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const int depth = chunk * CHUNK + i;
    const int at = start + depth * DEPTH_STEP;
    const bool is_present = start >= 0 && (DEPTH % CHUNK == 0 || depth < DEPTH);
#if HALF
    high[i] = is_present ? (uint)((const global ushort *)from)[at] << 16 : 0;
#else
    const float value = is_present ? from[at] : 0.0f;
    high[i] = rounded(value, IS_SPLIT ? 16 : 13);
    low[i] = rounded(value - as_float(high[i]), 16);
#endif
  }

  // Each 16-bit value is in the top of its word. PAIRED puts two in each.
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
