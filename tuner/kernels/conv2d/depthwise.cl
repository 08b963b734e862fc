// Depthwise convolution: each channel has a filter of its own, so there is no product to share.
//
//   x, packed[ceil(CHANNELS / 16), FILTER_H * FILTER_W, 16], and epilogue.cl's arguments -> y
//
// Vectors run along the axis that is contiguous: channels in nhwc, and the width in nchw. A work-item computes one
// vector in each of RUN consecutive rows. Dimension 0 runs over vectors, and 1 over the rest.
//
// VEC, RUN   as above
// NCHW       1: channels first

#include "../common/epilogue.cl"

#define TAPS (FILTER_H * FILTER_W)
#define RUNS CEIL_DIV(OUT_H, RUN)
typedef VECTOR(VEC) floatv;

#if NCHW
#define EXTENT OUT_W
#define OTHERS CHANNELS

INLINE floatv read_pixels(const global storage *restrict x, int image, int row, int column, int channel) {
  x += ((image * CHANNELS + channel) * HEIGHT + row) * WIDTH;
  if (STRIDE_W == 1 && column >= 0 && column + VEC <= WIDTH) return LOAD(VEC, x + column, VEC, false);
  float lanes[VEC];
  UNROLL for (int i = 0; i < VEC; i++)
    lanes[i] = (uint)(column + i * STRIDE_W) < WIDTH ? READ(x + (column + i * STRIDE_W)) : 0.0f;
  return PACK(VEC, lanes);
}
#else
#define EXTENT CHANNELS
#define OTHERS OUT_W

INLINE floatv read_pixels(const global storage *restrict x, int image, int row, int column, int channel) {
  if ((uint)column >= WIDTH) return 0.0f;
  const int at = ((image * HEIGHT + row) * WIDTH + column) * CHANNELS + channel;
  return LOAD(VEC, x + at, LANES(VEC, channel, CHANNELS), CHANNELS % VEC == 0);
}
#endif

kernel VECTORISED(floatv) void depthwise(const global storage *restrict x, const global float *restrict packed,
                                         EPILOGUE_PARAMETERS global storage *restrict y) {
  const int start = get_global_id(0) * VEC, rest = get_global_id(1), image = rest / (RUNS * OTHERS);
  if (start >= EXTENT || image >= BATCH) return;
  const int channel = NCHW ? rest / RUNS % CHANNELS : start, column = NCHW ? start : rest % OUT_W;
  const int top = (NCHW ? rest : rest / OUT_W) % RUNS * RUN, count = LANES(VEC, start, EXTENT);

  floatv sums[RUN];
  const floatv zero = 0.0f;
  UNROLL for (int r = 0; r < RUN; r++)
    sums[r] = NCHW ? BIASED_ALIKE(zero, channel) : BIASED(VEC, zero, channel, count, CHANNELS % VEC == 0);
  packed += channel / 16 * (TAPS * 16) + channel % 16;
  ROLLED for (int b = 0; b < FILTER_W; b++) {
    for (int a = 0; a < FILTER_H; a++) {
      const global float *tap = packed + (a * FILTER_W + b) * 16;
      const floatv weights = NCHW ? (floatv)(*tap) : LOAD_AS(float, VEC, tap, VEC, true);
      UNROLL for (int r = 0; r < RUN; r++) {
        const int row = (top + r) * STRIDE_H + a * DILATION_H - PAD_TOP;
        if ((uint)row < HEIGHT)
          sums[r] += weights * read_pixels(x, image, row, column * STRIDE_W + b * DILATION_W - PAD_LEFT, channel);
      }
    }
  }

  UNROLL for (int r = 0; r < RUN; r++) {
    const int at = NCHW ? ((image * CHANNELS + channel) * OUT_H + top + r) * OUT_W + column
                        : ((image * OUT_H + top + r) * OUT_W + column) * CHANNELS + channel;
    if (r < LANES(RUN, top, OUT_H))
      STORE(VEC, FINISHED(VEC, sums[r], at, 1, count, EXTENT % VEC == 0), y + at, count, EXTENT % VEC == 0);
  }
}
