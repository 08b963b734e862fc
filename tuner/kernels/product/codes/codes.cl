// Weights of 4 bits as a problem has them, which only the launches that prepare them read.
//
//   b             [N, CODE_BLOCKS, BLOCK / 2]   two codes in a byte, the first in its low half
//   scales        [N, CODE_BLOCKS]
//   zero_points   [N, ceil(CODE_BLOCKS / 2)]    two in a byte, likewise
//
// A weight is (code - zero point) * scale. Where K is no multiple of BLOCK, the last block ends in codes of no meaning.
//
// N, K          the columns, and the length of each
// BLOCK         the codes of a column that share a scale and a zero point: 32, 64 or 128
// ZERO_POINTS   1: there is such a buffer. 0: each is 8

#pragma once
#include "../../common/storage.cl"

#define CODE_BLOCKS CEIL_DIV(K, BLOCK)
#define USUAL_ZERO_POINT 8

#if ZERO_POINTS
#define ZERO_POINTS_PARAMETER const global uchar *restrict zero_points,
#define ZERO_POINT_AT(n, block) half_byte(zero_points + (n) * CEIL_DIV(CODE_BLOCKS, 2), block)
#else
#define ZERO_POINTS_PARAMETER
#define ZERO_POINT_AT(n, block) USUAL_ZERO_POINT
#endif
#define CODE_PARAMETERS const global uchar *restrict b, const global storage *restrict scales, ZERO_POINTS_PARAMETER
#define CODE_AT(n, k) half_byte(b + (n) * (CODE_BLOCKS * BLOCK / 2), k)

INLINE uint half_byte(const global uchar *bytes, uint index) { return bytes[index / 2] >> index % 2 * 4 & 15; }
