// Weights of 4 bits in the order in which the matrix units take them, and their widening to halves.
//
// The weights are the instructions' first operand, which comes from registers, so the product is SWAPPED. One
// instruction, or *step*, takes a fragment of 16 columns by 16 of K. A *record* has four steps of one fragment:
//
//   records   [RECORD_SLABS, RECORD_FRAGMENTS, RECORD_WORDS]
//   a record  | 128 words of codes: one for each lane and step | CONSTANT_WORDS for each pair of columns |
//
// The lanes 4 p to 4 p + 3 hold the fragment's columns 2 p and 2 p + 1, which the instruction sees as its rows p and
// p + 8. A lane's word has four codes of each, which become the halves of its four registers, x, y, z and w:
//
//   bits       31..28  27..24  23..20  19..16  15..12  11..8   7..4    3..0
//   register   w       z       y       x       w       z       y       x
//   half       high    high    high    high    low     low     low     low
//   column     odd     even    odd     even    odd     even    odd     even
//
// For each block in the record, a pair of columns has a word with its two scales, and with ZERO_POINTS a word with its
// two zero points. Whatever lies outside the matrix has the scale 0.
//
// BY_LANE   1: for a kernel that reads global memory straight into registers. A lane's four words are neighbours, and
//           its codes meet runs of eight values of A, so that both take loads of 16 bytes.
//           0: for one that goes through local memory. A step's words are neighbours, and K keeps its order
//
// codes.cl has the other macros.

#pragma once
#include "codes.cl"

#define RECORD_SLABS CEIL_DIV(K, 64)
#define RECORD_FRAGMENTS CEIL_DIV(N, 16)
#define RECORD_BLOCKS CEIL_DIV(64, BLOCK)
#define CODE_WORDS 128
#define CONSTANT_WORDS (RECORD_BLOCKS * (1 + ZERO_POINTS))
#define RECORD_WORDS (CODE_WORDS + 8 * CONSTANT_WORDS)

// Where a lane's constants begin in a record, and which of them has a step's scales. The zero points follow those.
#define CONSTANTS_OF(lane) (CODE_WORDS + (lane) / 4 * CONSTANT_WORDS)
#define SCALES_OF(step) ((step) * 16 / BLOCK * (1 + ZERO_POINTS))

// No code is converted. Under the exponent of 1024, a half's lowest bit counts 1; under that of 64, its fifth does. So
// a mask and an OR turn an even column's code into the half 1024 + code, and an odd one's into 64 + code.
#define HALF_1024 0x6400u
#define HALF_64 0x5400u
// The word of two zero points, which are raised in the same way. Subtracting them is exact.
#define RAISED_ZERO_POINTS(even, odd) ((HALF_1024 | (even)) | (HALF_64 | (odd) << 4) << 16)
#define ZERO_POINTS_OF(constants, step) \
  (ZERO_POINTS ? (constants)[SCALES_OF(step) + ZERO_POINTS] : RAISED_ZERO_POINTS(USUAL_ZERO_POINT, USUAL_ZERO_POINT))

// Each function takes words of two halves. `scaled` returns (codes - zero point) * scale, with the constants of the
// even or the odd column.
#ifdef __NV_CL_C_VERSION

// As plain C, this takes two instructions, since each has room for one constant.
INLINE uint masked_or(uint word, uint mask, uint bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

#define SCALE_BY(which)                                                            \
  asm("{.reg .b16 z0, z1, s0, s1; .reg .b32 z, s;"                                 \
      " mov.b32 {z0, z1}, %1; mov.b32 z, {z" #which ", z" #which "};"              \
      " mov.b32 {s0, s1}, %2; mov.b32 s, {s" #which ", s" #which "};"              \
      " sub.f16x2 %0, %0, z; mul.f16x2 %0, %0, s;}"                                \
      : "+r"(codes) : "r"(zero_points), "r"(scales))

INLINE uint scaled(uint codes, uint zero_points, uint scales, bool is_odd) {
  if (is_odd) SCALE_BY(1);
  else SCALE_BY(0);
  return codes;
}

#else

INLINE uint masked_or(uint word, uint mask, uint bits) { return (word & mask) | bits; }

#include "../../common/matrix_instructions/portable_lanes.cl"

INLINE uint scaled(uint codes, uint zero_points, uint scales, bool is_odd) {
  const int shift = is_odd ? 16 : 0;
  const float2 weights = (floats_of(codes) - floats_of(zero_points >> shift).x) * floats_of(scales >> shift).x;
  uint word;
  vstore_half2(weights, 0, (private half *)&word);
  return word;
}

#endif

// Returns a lane's four registers of a step, from its word. Each weight is rounded to a half once.
INLINE uint4 widen_codes(uint word, uint zero_points, uint scales) {
  return (uint4)(scaled(masked_or(word, 0x000F000F, HALF_1024 * 0x10001), zero_points, scales, false),
                 scaled(masked_or(word, 0x00F000F0, HALF_64 * 0x10001), zero_points, scales, true),
                 scaled(masked_or(word >> 8, 0x000F000F, HALF_1024 * 0x10001), zero_points, scales, false),
                 scaled(masked_or(word >> 8, 0x00F000F0, HALF_64 * 0x10001), zero_points, scales, true));
}

// Returns a lane's registers of a step, from a record in local memory that is not BY_LANE.
INLINE uint4 load_codes(const local uint *record, uint lane, int step) {
  const local uint *constants = record + CONSTANTS_OF(lane);
  return widen_codes(record[step * 32 + lane], ZERO_POINTS_OF(constants, step), constants[SCALES_OF(step)]);
}
