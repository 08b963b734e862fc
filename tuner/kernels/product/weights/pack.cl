// Prepares weights as the packed B of a product, with K in the order (tap, channel). weights.cl lists more macros.
//
//   pack_weights   w -> packed[SETS, ceil(N / 16), K, PARTS, 16]. A work-item writes four columns of one step
//   sum_weights    w -> sums[SETS, N], for 8-bit weights. A work-item sums one output channel
//
// What lies past the weights is zero. 8-bit weights are followed by their zero points, w_zero.
//
// B_TYPE      float or half; or uint, where a step has four input channels of an 8-bit layer
// PARTS       the words for such a step: 1 with four bytes, or 2 with the even and the odd weights as shorts
// IMAGE       1: packed is an image, with a row for every four columns and a pixel for each step
// BYTES       char or uchar, where the weights are 8-bit
// CENTRED     1: 8-bit weights lose their zero point. Otherwise they gain W_SHIFT
// ZERO_STEP   the step in w_zero from one set to the next

#include "weights.cl"

// IS_WORD is 1 where B_TYPE is uint, and otherwise an undefined name, which #if takes for 0.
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
  (start >= 0 && (depth) < DEPTH \
       ? w[start + (depth) * W_DEPTH] + (CENTRED ? -w_zero[set * ZERO_STEP + n] : W_SHIFT) : 0)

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

  const int k = at / 4 % K;
  const int panel = at / (4 * K);
  const int set = panel / PANELS;
  const int step = k / PARTS % STEPS;

#if IS_WORD
  uint lanes[4];
#else
  float lanes[4];
#endif
  UNROLL for (int i = 0; i < 4; i++) {
    const int n = panel % PANELS * 16 + at % 4 * 4 + i;
    const int start = weight_start(set, n, k / PARTS / STEPS);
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
