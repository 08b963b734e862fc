// What both pooling kernels share: their arguments, and how a window's values become an output. Values of every type
// are pooled as floats.
//
// HALF, BYTES              the tensors' type, as in storage.cl
// LOWEST                   defined for a maximum: the result of a window with no tap on the image
// FILTER_H, FILTER_W       the window's taps, down and across
// STRIDE_H, STRIDE_W       the distance between windows
// DILATION_H, DILATION_W   the distance between taps
// VEC                      the outputs in a vector
// ALIGNED                  1: VEC divides the output's axis along which vectors lie, and any slice keeps them aligned

#pragma once
#include "../common/output_slice.cl"
#include "../common/storage.cl"

// A tap counts towards an average's divisor from count_top to before count_bottom, and likewise across. Those bounds
// are the image's, or its padding's.
#define POOL_ARGUMENTS                                                                                        \
  const global storage *restrict x, global storage *restrict y, int batch, int height, int width, int channels, \
      int out_height, int out_width, int pad_top, int pad_left, int count_top, int count_bottom, int count_left,  \
      int count_right, int run

#define REACH_H ((FILTER_H - 1) * DILATION_H + 1)
#define REACH_W ((FILTER_W - 1) * DILATION_W + 1)

#if FILTER_H * FILTER_W <= 25
#define EACH_TAP UNROLL
#else
#define EACH_TAP
#endif

// NEUTRAL changes no result, so it stands for padding. fmax passes over a NaN unless it has nothing else.
#ifdef BYTES
#define NEUTRAL LOWEST
#define COMBINE(a, b) ((a) > (b) ? (a) : (b))
#define FINISH(pooled, taps) (pooled)
#elif defined(LOWEST)
#define NEUTRAL NAN
#define COMBINE(a, b) fmax(a, b)
#define FINISH(pooled, taps) ((taps) > 0.0f ? (pooled) : (VECTOR(VEC))LOWEST)
#else
#define NEUTRAL 0.0f
#define COMBINE(a, b) ((a) + (b))
#define FINISH(pooled, taps) ((pooled) / fmax(taps, 1.0f))
#endif

// Returns how many taps along one axis, of which the first is at `first`, lie from `start` to before `stop`.
INLINE int taps_between(int first, int taps, int dilation, int start, int stop) {
  const int before_start = CEIL_DIV(max(start - first, 0), dilation);
  const int before_stop = CEIL_DIV(max(stop - first, 0), dilation);
  return min(before_stop, taps) - min(before_start, taps);
}

// Writes the first `count` lanes of a vector of outputs.
#ifdef BYTES
#define BITS uchar
#include "../common/bit_vectors.cl"
INLINE void store_outputs(VECTOR(VEC) values, global storage *p, int count) {
  store_bits(WIDE(convert_uchar)(WIDE(convert_int)(values)), (global uchar *)p, count);
}
#else
INLINE void store_outputs(VECTOR(VEC) values, global storage *p, int count) { STORE(VEC, values, p, count, ALIGNED); }
#endif
