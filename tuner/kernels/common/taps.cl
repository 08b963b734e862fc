// Which input pixels and filter taps meet in an output, for a convolution or a transposed one.
//
// A transposed convolution's outputs fall into STRIDE_H x STRIDE_W phases, and within one phase it is an ordinary
// convolution with some of the taps. A convolution is one phase. On each axis, output q * PHASES + phase meets
//
//   the input at   q * OUTPUT_STEP + origin(phase) + t * INPUT_STEP
//   and the tap    first_tap(phase) + t * TAP_STEP,   for t below TAPS, where that tap is inside the filter
//
// TRANSPOSED                       1 for a transposed convolution
// FILTER_*, STRIDE_*, DILATION_*   the problem's; * is H or W
// PAD_TOP, PAD_LEFT                the problem's
// TAP_STEP_*                       stride / gcd(stride, dilation) where TRANSPOSED, else 1

#pragma once
#include "storage.cl"

#define PHASES_H (TRANSPOSED ? STRIDE_H : 1)
#define PHASES_W (TRANSPOSED ? STRIDE_W : 1)
#define PHASES (PHASES_H * PHASES_W)
#define TAPS_H CEIL_DIV(FILTER_H, TAP_STEP_H)
#define TAPS_W CEIL_DIV(FILTER_W, TAP_STEP_W)
#define OUTPUT_STEP_H (TRANSPOSED ? 1 : STRIDE_H)
#define OUTPUT_STEP_W (TRANSPOSED ? 1 : STRIDE_W)
#define INPUT_STEP_H (TRANSPOSED ? -(TAP_STEP_H * DILATION_H / STRIDE_H) : DILATION_H)
#define INPUT_STEP_W (TRANSPOSED ? -(TAP_STEP_W * DILATION_W / STRIDE_W) : DILATION_W)

// Returns a phase's first tap on one axis. It is past the filter where no tap reaches the phase.
INLINE int first_tap(int phase, int pad, int stride, int dilation, int taps) {
  if (!TRANSPOSED) return 0;
  if (dilation == 1) return (phase + pad) % stride;
  int tap = 0;
  while (tap < taps && (phase + pad - tap * dilation) % stride) tap++;
  return tap;
}

#define FIRST_TAP_H(phase) first_tap(phase, PAD_TOP, STRIDE_H, DILATION_H, FILTER_H)
#define FIRST_TAP_W(phase) first_tap(phase, PAD_LEFT, STRIDE_W, DILATION_W, FILTER_W)
#define ORIGIN_H(phase) (TRANSPOSED ? ((phase) + PAD_TOP - FIRST_TAP_H(phase) * DILATION_H) / STRIDE_H : -PAD_TOP)
#define ORIGIN_W(phase) (TRANSPOSED ? ((phase) + PAD_LEFT - FIRST_TAP_W(phase) * DILATION_W) / STRIDE_W : -PAD_LEFT)

// Whether every phase has all TAPS taps.
#define ALL_TAPS_H (FILTER_H % TAP_STEP_H == 0 && TAP_STEP_H == PHASES_H)
#define ALL_TAPS_W (FILTER_W % TAP_STEP_W == 0 && TAP_STEP_W == PHASES_W)
