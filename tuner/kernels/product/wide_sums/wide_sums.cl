// Mends an 8-bit layer whose sums may not fit int. It follows the layer's own launches, whose sums wrap around.
//
//   measure_weights   w -> weight_extents[SETS, N]: for each output channel, the sums of its positive and its negative
//                     weights, less their zero point
//   sum_widely        x, w, weight_extents, and epilogue.cl's arguments -> y
//
// A work-item of sum_widely has one output. If no input could take that channel past int, it leaves the output as it
// is, so the weights of real layers pay for little but the launch. Otherwise it sums the output again, in long.
//
// A matrix product is a 1×1 convolution here, of an image that is one column of rows. Where their number is an
// argument, as in ../../common/dynamic_m.cl, HEIGHT and OUT_H are both M.
//
// BATCH, HEIGHT, WIDTH, CHANNELS, OUT_H, OUT_W, GROUPS, NCHW   the problem
// ../weights/weights.cl lists the other macros.

#include "../../common/dynamic_m.cl"
#include "../../common/epilogue.cl"
#include "../weights/weights.cl"

#define OUT_CHANNELS (GROUPS * N)
#define X_PIXEL (NCHW ? 1 : CHANNELS)
#define X_DEPTH (NCHW ? HEIGHT * WIDTH : 1)
#define X_LEAST (IS_SIGNED(X_TYPE) ? -128 : 0)

kernel void measure_weights(const global W_TYPE *restrict w, const global W_TYPE *restrict w_zero,
                            global long2 *restrict weight_extents) {
  const int n = get_global_id(0) % N, set = get_global_id(0) / N;
  if (set >= SETS) return;

  const int zero = w_zero[set % GROUPS * N + n];
  long positive = 0, negative = 0;
  for (int tap = 0; tap < TAPS; tap++) {
    const int start = weight_start(set, n, tap);
    UNROLL_BY(16) for (int depth = 0; depth < DEPTH; depth++) {
      const int weight = w[start + depth * W_DEPTH] - zero;
      positive += max(weight, 0);
      negative += min(weight, 0);
    }
  }
  weight_extents[set * N + n] = (long2)(positive, negative);
}

// Whether some input takes a channel's sum, with its bias, out of int's range.
INLINE bool can_overflow(long2 extents, int x_zero, long bias) {
  const int least = X_LEAST - x_zero, most = least + 255;
  return bias + most * extents.x + least * extents.y > INT_MAX || bias + least * extents.x + most * extents.y < INT_MIN;
}

// Returns one output's sum.
// `x` points at the group's first channel in the image. Padding adds nothing, since it is the zero point.
INLINE long exact_sum(M_PARAMETER const global X_TYPE *restrict x, int x_zero, const global W_TYPE *restrict w,
                      int w_zero, int set, int n, int pixel) {
  long sum = 0;
  for (int tap = 0; tap < TAPS; tap++) {
    const int row = pixel / OUT_W * STRIDE_H - PAD_TOP + tap / FILTER_W * DILATION_H;
    const int column = pixel % OUT_W * STRIDE_W - PAD_LEFT + tap % FILTER_W * DILATION_W;
    if ((uint)row >= HEIGHT || (uint)column >= WIDTH) continue;

    const int x_start = (row * WIDTH + column) * X_PIXEL;
    const int w_start = weight_start(set, n, tap);
    UNROLL_BY(16) for (int depth = 0; depth < DEPTH; depth++)
      sum += (x[x_start + depth * X_DEPTH] - x_zero) * (w[w_start + depth * W_DEPTH] - w_zero);
  }
  return sum;
}

kernel void sum_widely(M_PARAMETER const global X_TYPE *restrict x, const global W_TYPE *restrict w,
                       const global long2 *restrict weight_extents, EPILOGUE_PARAMETERS global Y_TYPE *restrict y) {
  const int at = get_global_id(0);
  const int image = at / (OUT_H * OUT_W * OUT_CHANNELS);
  if (image >= BATCH) return;
  const int channel = (NCHW ? at / (OUT_H * OUT_W) : at) % OUT_CHANNELS;
  const int pixel = (NCHW ? at : at / OUT_CHANNELS) % (OUT_H * OUT_W);
  const int group = channel / N, n = channel % N;
  const int set = (image * GROUPS + group) % SETS;

  channels own = read_channels(EPILOGUE_ARGUMENTS channel, 0, 1, false);
  long total = as_int(own.offset);  // So far the offset is only the bias.
  if (!can_overflow(weight_extents[set * N + n], *x_zero, total)) return;
  x += image * (HEIGHT * WIDTH * CHANNELS) + group * DEPTH * X_DEPTH;
  total += exact_sum(M_ARGUMENT x, *x_zero, w, w_zero[channel], set, n, pixel);

  // The epilogue multiplies a sum that fits int by a scale, so the total goes into the scale of a sum of 1.
  own.offset = 0;
  own.scale *= convert_float(total);
  store_quantized(1, own, y + IN_OUTPUT(at), 1, 1, true);
}
