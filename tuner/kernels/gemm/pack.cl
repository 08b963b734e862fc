// Prepares a convolution's weights as the packed B of its products, in float:
//
//   w -> packed[GROUPS * PHASES, ceil(N / 16), TAPS_H * TAPS_W * DEPTH, 16]
//
// A work-item writes one element; those past N, and those of taps that a phase lacks, are zero.
//
// N, DEPTH                       one group's output channels and input channels
// W_GROUP, W_OUT, W_TAP, W_DEPTH   the steps in w from one group, output channel, tap and input channel to the next
// taps.cl lists the other macros.

#include "../common/taps.cl"

#define K (TAPS_H * TAPS_W * DEPTH)
#define PANELS CEIL_DIV(N, 16)

kernel void pack_weights(const global storage *restrict w, global float *restrict packed) {
  const int at = get_global_id(0);
  if (at >= GROUPS * PHASES * PANELS * K * 16) return;
  const int k = at / 16 % K, n = at / (16 * K) % PANELS * 16 + at % 16, set = at / (16 * K * PANELS);
  const int row = FIRST_TAP_H(set % PHASES / PHASES_W) + k / DEPTH / TAPS_W * TAP_STEP_H;
  const int column = FIRST_TAP_W(set % PHASES_W) + k / DEPTH % TAPS_W * TAP_STEP_W;
  const int from = set / PHASES * W_GROUP + n * W_OUT + (row * FILTER_W + column) * W_TAP + k % DEPTH * W_DEPTH;
  packed[at] = n < N && row < FILTER_H && column < FILTER_W ? READ(w + from) : 0.0f;
}
