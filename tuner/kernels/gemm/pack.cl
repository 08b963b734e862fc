// Prepares weights as the packed B of a product, with K in the order (tap, channel). weights.cl lists more macros.
//
//   w -> packed[SETS, ceil(N / 16), K, PARTS, 16]; or an image, with a row for every four columns
//
// A work-item writes four columns of one step. What lies past the weights is zero.
//
// B_TYPE      float or half; or uint, where a step has four input channels of an 8-bit layer, as multiply.cl says
// CENTRED     1: 8-bit weights lose their zero point. Otherwise they gain W_SHIFT
// ZERO_STEP   the step in w_zero from one set to the next

#include "weights.cl"

#define IS_WORD_uint 1
#define IS_WORD PASTE(IS_WORD_, B_TYPE)
#if IS_WORD
#define STEPS CEIL_DIV(DEPTH, 4)
#else
#define STEPS DEPTH
#endif
#define K (TAPS * STEPS * PARTS)
#define PANELS CEIL_DIV(N, 16)

#ifdef BYTES
#define WEIGHT_PARAMETERS const global byte *restrict w, const global byte *restrict w_zero
#define WEIGHT(start, depth) \
  (start >= 0 && (depth) < DEPTH ? w[start + (depth) * W_DEPTH] + (CENTRED ? -w_zero[set * ZERO_STEP + n] : W_SHIFT) : 0)

// Sums each output channel's weights, as they are multiplied.
kernel void sum_weights(WEIGHT_PARAMETERS, global uint *restrict sums) {
  const int n = get_global_id(0) % N, set = get_global_id(0) / N;
  if (set >= SETS) return;
  uint sum = 0;
  for (int tap = 0; tap < TAPS; tap++) {
    const int start = weight_start(set, n, tap);
    UNROLL_BY(16) for (int depth = 0; depth < DEPTH; depth++) sum += WEIGHT(start, depth);
  }
  sums[set * N + n] = sum;
}
#else
#define WEIGHT_PARAMETERS const global storage *restrict w
#define WEIGHT(start, depth) (start >= 0 ? READ(w + start + (depth) * W_DEPTH) : 0.0f)
#endif

#if IMAGE
kernel void pack_weights(WEIGHT_PARAMETERS, write_only image2d_t packed) {
#else
kernel void pack_weights(WEIGHT_PARAMETERS, global B_TYPE *restrict packed) {
#endif
  const int at = get_global_id(0);
  if (at >= SETS * PANELS * K * 4) return;
  const int k = at / 4 % K, panel = at / (4 * K), set = panel / PANELS, step = k / PARTS % STEPS;
#if IS_WORD
  uint lanes[4];
#else
  float lanes[4];
#endif
  UNROLL for (int i = 0; i < 4; i++) {
    const int n = panel % PANELS * 16 + at % 4 * 4 + i, start = weight_start(set, n, k / PARTS / STEPS);
#if IS_WORD
    lanes[i] = 0;
    UNROLL for (int e = 0; e < 4; e += PARTS)
      lanes[i] |= ((uint)WEIGHT(start, 4 * step + e + k % PARTS) & (PARTS == 1 ? 0xFF : 0xFFFF)) << 8 * e;
#else
    lanes[i] = WEIGHT(start, step);
#endif
  }
#if IMAGE && IS_WORD
  write_imageui(packed, (int2)(k, panel * 4 + at % 4), vload4(0, lanes));
#elif IMAGE
  write_imagef(packed, (int2)(k, panel * 4 + at % 4), vload4(0, lanes));
#elif IS_WORD
  vstore4(vload4(0, lanes), at, packed);
#else
  STORE_AS(B_TYPE, 4, vload4(0, lanes), packed + 4 * at, 4, true);
#endif
}
