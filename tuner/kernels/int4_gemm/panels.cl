// Weights of 4 bits in panels of 16 columns, and their widening to floats. A vector runs across the columns.
//
//   panel_codes    uint  [PANELS, CODE_BLOCKS, BLOCK_WORDS, 16]   a word has eight steps of K, from its low bits up
//   panel_scales         [PANELS, CODE_BLOCKS, 16]
//   panel_zeros    uchar [PANELS, CODE_BLOCKS, 16]                only with ZERO_POINTS
//
// Columns past N hold zeros. ../product/codes/codes.cl has the macros, and VEC is the columns in a vector.

#pragma once
#include "../product/codes/codes.cl"

#define PANEL 16
#define PANELS CEIL_DIV(N, PANEL)
#define BLOCK_WORDS (BLOCK / 8)

#if ZERO_POINTS
#define PANEL_ZEROS_PARAMETER(access) access global uchar *restrict panel_zeros,
#define PANEL_ARGUMENTS panel_codes, panel_scales, panel_zeros,
#else
#define PANEL_ZEROS_PARAMETER(access)
#define PANEL_ARGUMENTS panel_codes, panel_scales,
#endif
#define PANEL_PARAMETERS \
  const global uint *restrict panel_codes, const global storage *restrict panel_scales, PANEL_ZEROS_PARAMETER(const)

#ifdef VEC

typedef WIDE(float) floatv;
typedef WIDE(uint) uintv;

// One block of VEC columns. Its words are PANEL apart.
typedef struct {
  floatv scales, zero_points;
  const global uint *words;
} column_block;

// Returns a block of the columns from n on. Vectors past the last panel repeat its last, and are never stored.
INLINE column_block read_block(PANEL_PARAMETERS uint n, uint block) {
  n = min(n, (uint)(PANELS * PANEL - VEC));
  const uint panel_block = n / PANEL * CODE_BLOCKS + block;
  const uint at = panel_block * PANEL + n % PANEL;

  column_block own;
  own.scales = LOAD(VEC, panel_scales + at, VEC, true);
#if ZERO_POINTS
  own.zero_points = WIDE(convert_float)(*(const global WIDE(uchar) *)(panel_zeros + at));
#else
  own.zero_points = USUAL_ZERO_POINT;
#endif
  own.words = panel_codes + panel_block * (BLOCK_WORDS * PANEL) + n % PANEL;
  return own;
}

#define CODE_WORDS_OF(block, word) (*(const global uintv *)((block).words + (word) * PANEL))

// Returns code - zero point for one of the words' eight steps. No code is converted: it stays where it is in the low
// 16 bits, and an OR gives it the exponent under which its lowest bit counts 1. That float is `base` + code.
INLINE floatv widen(uintv words, int step, floatv zero_points) {
  const int shift = step % 4 * 4;
  const float base = 1 << (23 - shift);
  const uintv code = (step < 4 ? words : words >> 16) & (15u << shift);
  return WIDE(as_float)(code | as_uint(base)) - (base + zero_points);
}

#endif
