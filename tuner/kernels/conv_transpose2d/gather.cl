// Transposed convolution by gathering: no zero-stuffed input, no atomics.
//
//   x[BATCH, HEIGHT, WIDTH, CHANNELS], w[OUT_CHANNELS, FILTER_H, FILTER_W, CHANNELS], bias[OUT_CHANNELS]
//     -> y[BATCH, OUT_H, OUT_W, OUT_CHANNELS]
//
// Outputs whose coordinates agree modulo the stride form a phase, and all use the same taps. With stride 2 and
// four taps:
//
//   outputs of one phase    0       2       4       6        M0 = 4 of them
//   taps                   1 3     1 3     1 3     1 3
//   inputs                 0 -1    1 0     2 1     3 2       a window of M0 + 1
//
// A work-item computes M0 neighbours in one row of one phase by N0 output channels, reading K0 input channels at
// a time. Dimension 0 runs over SPLIT, then blocks of output channels, then phases; dimension 1 over pixel blocks.
//
// M0, N0, K0         as above. None need divide its extent
// LANEWISE           1: keep K0 partial sums for each output, as a CPU's vector unit wants. 0: one sum
// WINDOW             1: load the inputs of a whole row of taps at once, and share them. 0: one tap at a time
// SPLIT              neighbouring work-items that share a block and divide the input channels; their reads
//                    coalesce, and they give a GPU enough work where there are few output channels
// LOCAL_N, LOCAL_M   the local size is (SPLIT * LOCAL_N, LOCAL_M); macros only where SPLIT > 1
// BIAS               1: there is a bias argument

#include "../storage.cl"

#define TAPS_W CEIL_DIV(FILTER_W, STRIDE_W)
#define TAP_RUN (WINDOW ? TAPS_W : 1)
#define PHASE_H CEIL_DIV(OUT_H, STRIDE_H)
#define BLOCKS_W CEIL_DIV(CEIL_DIV(OUT_W, STRIDE_W), M0)
#define WHOLE_CHANNELS (CHANNELS / K0 * K0)

typedef VECTOR(K0) floatk;

INLINE float sum_of_lanes(floatk value) {
  float lanes[K0], sum = 0.0f;
  UNPACK(K0, value, lanes);
  UNROLL for (int k = 0; k < K0; k++) sum += lanes[k];
  return sum;
}

#if LANEWISE
typedef floatk accumulator;
#define TOTAL(sum) sum_of_lanes(sum)
INLINE accumulator accumulate(accumulator sum, floatk a, floatk b) { return sum + a * b; }
#else
typedef float accumulator;
#define TOTAL(sum) (sum)
INLINE accumulator accumulate(accumulator sum, floatk a, floatk b) {
  float left[K0], right[K0];
  UNPACK(K0, a, left);
  UNPACK(K0, b, right);
  UNROLL for (int k = 0; k < K0; k++) sum += left[k] * right[k];
  return sum;
}
#endif

// Adds `lanes` input channels under TAP_RUN taps. `row` and `filter_row` point at the first of those channels.
// The first output meets the filter's column `tap` at the input's column `column`.
INLINE void add_taps(accumulator sums[M0][N0], const global storage *restrict row,
                     const global storage *restrict filter_row, int column, int tap, int out_lanes, int lanes) {
  floatk window[M0 + TAP_RUN - 1];
  UNROLL for (int m = 0; m < M0 + TAP_RUN - 1; m++) {
    const int at = column + m - (TAP_RUN - 1);
    window[m] = (uint)at < WIDTH ? LOAD(K0, row + at * CHANNELS, lanes, CHANNELS % K0 == 0) : (floatk)(0.0f);
  }
  UNROLL for (int t = 0; t < TAP_RUN; t++) {
    if (FILTER_W % STRIDE_W && tap + t * STRIDE_W >= FILTER_W) continue;
    UNROLL for (int n = 0; n < N0; n++) {
      // Channels past the last repeat it, and are never stored.
      const int at = (min(n, out_lanes - 1) * FILTER_H * FILTER_W + tap + t * STRIDE_W) * CHANNELS;
      const floatk weights = LOAD(K0, filter_row + at, lanes, CHANNELS % K0 == 0);
      UNROLL for (int m = 0; m < M0; m++) sums[m][n] = accumulate(sums[m][n], window[m + TAP_RUN - 1 - t], weights);
    }
  }
}

kernel VECTORISED(floatk)
#if SPLIT > 1
__attribute__((reqd_work_group_size(SPLIT * LOCAL_N, LOCAL_M, 1)))
#endif
void conv_transpose2d(const global storage *restrict x, const global storage *restrict w,
#if BIAS
                      const global storage *restrict bias,
#endif
                      global storage *restrict y) {
  const int part = get_local_id(0) % SPLIT;
  const int phase = get_group_id(0) % (STRIDE_H * STRIDE_W);
  const int channel = (get_group_id(0) / (STRIDE_H * STRIDE_W) * get_local_size(0) + get_local_id(0)) / SPLIT * N0;
  const int block = get_global_id(1);
  const int image = block / (PHASE_H * BLOCKS_W);
  const int out_row = block / BLOCKS_W % PHASE_H * STRIDE_H + phase / STRIDE_W;
  const int out_column = block % BLOCKS_W * M0 * STRIDE_W + phase % STRIDE_W;
  const int out_lanes = LANES(N0, channel, OUT_CHANNELS);
  const bool active = image < BATCH && out_row < OUT_H && channel < OUT_CHANNELS;

  accumulator sums[M0][N0];
  UNROLL for (int m = 0; m < M0; m++) UNROLL for (int n = 0; n < N0; n++) sums[m][n] = 0.0f;

  for (int a = (out_row + PAD_TOP) % STRIDE_H; active && a < FILTER_H; a += STRIDE_H) {
    const int in_row = (out_row + PAD_TOP - a) / STRIDE_H;
    if ((uint)in_row >= HEIGHT) continue;
    const global storage *row = x + (image * HEIGHT + in_row) * WIDTH * CHANNELS;
    const global storage *filter_row = w + (channel * FILTER_H + a) * FILTER_W * CHANNELS;
    _Pragma("unroll 1") for (int b = (out_column + PAD_LEFT) % STRIDE_W; b < FILTER_W; b += TAP_RUN * STRIDE_W) {
      const int column = (out_column + PAD_LEFT - b) / STRIDE_W;
      _Pragma("unroll 1") for (int c = part * K0; c < WHOLE_CHANNELS; c += SPLIT * K0)
        add_taps(sums, row + c, filter_row + c, column, b, out_lanes, K0);
      if (CHANNELS % K0 && part == SPLIT - 1)
        add_taps(sums, row + WHOLE_CHANNELS, filter_row + WHOLE_CHANNELS, column, b, out_lanes, CHANNELS % K0);
    }
  }

#if SPLIT > 1
  // Each work-item of a split adds up, and stores, every SPLIT-th pixel of the block.
  local float partial[M0 * N0][SPLIT * LOCAL_N * LOCAL_M + 1];
  const int item = get_local_id(1) * SPLIT * LOCAL_N + get_local_id(0);
  UNROLL for (int m = 0; m < M0; m++) UNROLL for (int n = 0; n < N0; n++) partial[m * N0 + n][item] = TOTAL(sums[m][n]);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif

  UNROLL for (int step = 0; step < M0; step += SPLIT) {
    const int m = step + part;
    if (!active || m >= M0 || out_column + m * STRIDE_W >= OUT_W) continue;
    float totals[N0];
    UNROLL for (int n = 0; n < N0; n++) {
#if SPLIT > 1
      totals[n] = 0.0f;
      UNROLL for (int other = 0; other < SPLIT; other++) totals[n] += partial[m * N0 + n][item - part + other];
#else
      totals[n] = TOTAL(sums[step][n]);
#endif
    }
    VECTOR(N0) result = PACK(N0, totals);
#if BIAS
    result += LOAD(N0, bias + channel, out_lanes, OUT_CHANNELS % N0 == 0);
#endif
    const int at = ((image * OUT_H + out_row) * OUT_W + out_column + m * STRIDE_W) * OUT_CHANNELS + channel;
    STORE(N0, result, y + at, out_lanes, OUT_CHANNELS % N0 == 0);
  }
}
