// Where a product's weights are in the tensor that holds them. A matrix is a filter of one tap.
//
// SETS                             the sets of weights: one for each group and phase, or for each matrix of a batch
// N, DEPTH                         one set's output channels and input channels
// W_GROUP, W_OUT, W_TAP, W_DEPTH   the steps in w from one group, output channel, tap and input channel to the next
// taps.cl lists the other macros.

#include "../../common/taps.cl"

#define TAPS (TAPS_H * TAPS_W)

// Returns the offset of a tap's first input channel; negative for a tap that the phase lacks, and for n past N.
INLINE int weight_start(int set, int n, int tap) {
  const int y = FIRST_TAP_H(set % PHASES / PHASES_W) + tap / TAPS_W * TAP_STEP_H;
  const int x = FIRST_TAP_W(set % PHASES_W) + tap % TAPS_W * TAP_STEP_W;
  return n < N && y < FILTER_H && x < FILTER_W ? set / PHASES * W_GROUP + n * W_OUT + (y * FILTER_W + x) * W_TAP : -1;
}
