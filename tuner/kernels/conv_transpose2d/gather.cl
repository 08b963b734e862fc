// Transposed convolution by gathering: no zero-stuffed input, no atomics.
//
//   x, w, and epilogue.cl's arguments -> y, in the problem's layout
//
// Outputs whose coordinates agree modulo the stride form a phase, and all use the same taps. With stride 2 and
// four taps:
//
//   outputs of one phase    0       2       4       6        M0 = 4 of them
//   taps                   1 3     1 3     1 3     1 3
//   inputs                 0 -1    1 0     2 1     3 2       a window of M0 + 1
//
// A work-item computes M0 neighbours in one row of one phase by N0 output channels, reading K0 input channels at
// a time. Dimension 0 runs over SPLIT, then blocks of output channels, then phases; dimension 1 over pixel blocks; and
// dimension 2 over groups.
//
// M0, N0, K0         as above. None need divide its extent
// LANEWISE           1: keep K0 partial sums for each output, as a CPU's vector unit wants. 0: one sum
// WINDOW             1: load the inputs of a whole row of taps at once, and share them. 0: one tap at a time
// SPLIT              neighbouring work-items that share a block and divide the input channels; their reads
//                    coalesce, and they give a GPU enough work where there are few output channels
// LOCAL_N, LOCAL_M   the local size is (SPLIT * LOCAL_N, LOCAL_M); macros only where SPLIT > 1
// W_GROUP, W_OUT, W_TAP, W_DEPTH   the steps in w from one group, output channel, tap and input channel to the next
// taps.cl lists the other macros.

#include "../common/epilogue.cl"
#include "../common/taps.cl"

#define DEPTH (CHANNELS / GROUPS)
#define OUT_DEPTH (OUT_CHANNELS / GROUPS)
#define X_PIXEL (NCHW ? 1 : CHANNELS)
#define X_DEPTH (NCHW ? HEIGHT * WIDTH : 1)
// The taps whose inputs are loaded at once, and how many further inputs they need than one tap does.
#define TAP_RUN (WINDOW ? TAPS_W : 1)
#define REACH ((TAP_RUN - 1) * -INPUT_STEP_W)
// One phase's rows, and the blocks of M0 outputs in each.
#define PHASE_H CEIL_DIV(OUT_H, STRIDE_H)
#define BLOCKS_W CEIL_DIV(CEIL_DIV(OUT_W, STRIDE_W), M0)
#define WHOLE_DEPTH (DEPTH / K0 * K0)

typedef VECTOR(K0) floatk;

INLINE float sum_of_lanes(floatk value) {
  float lanes[K0], sum = 0.0f;
  UNPACK(K0, value, lanes);
  UNROLL for (int k = 0; k < K0; k++) sum += lanes[k];
  return sum;
}

// An accumulator is one output's running sum, and TOTAL gives it as a float.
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

// Reads K0 input channels that are `step` apart. Lanes from `count` on are zero.
INLINE floatk read_channels(const global storage *restrict p, int step, int count) {
  if (step == 1) return LOAD(K0, p, count, !NCHW && DEPTH % K0 == 0);
  float lanes[K0];
  UNROLL for (int k = 0; k < K0; k++) lanes[k] = k < count ? READ(p + k * step) : 0.0f;
  return PACK(K0, lanes);
}

// Adds `lanes` input channels under TAP_RUN taps. `row` and `filter_row` point at the first of those channels.
// The first output meets the filter's column `tap` at the input's column `column`.
INLINE void add_taps(accumulator sums[M0][N0], const global storage *restrict row,
                     const global storage *restrict filter_row, int column, int tap, int out_lanes, int lanes) {
  floatk window[M0 + REACH];
  UNROLL for (int m = 0; m < M0 + REACH; m++) {
    const int at = column + m - REACH;
    window[m] = (uint)at < WIDTH ? read_channels(row + at * X_PIXEL, X_DEPTH, lanes) : (floatk)(0.0f);
  }

  UNROLL for (int t = 0; t < TAP_RUN; t++) {
    if (!ALL_TAPS_W && tap + t * TAP_STEP_W >= FILTER_W) continue;
    UNROLL for (int n = 0; n < N0; n++) {
      // Channels past the last repeat it, and are never stored.
      const int at = min(n, out_lanes - 1) * W_OUT + (tap + t * TAP_STEP_W) * W_TAP;
      const floatk weights = read_channels(filter_row + at, W_DEPTH, lanes);
      UNROLL for (int m = 0; m < M0; m++)
        sums[m][n] = accumulate(sums[m][n], window[m + REACH + t * INPUT_STEP_W], weights);
    }
  }
}

kernel VECTORISED(floatk)
#if SPLIT > 1
__attribute__((reqd_work_group_size(SPLIT * LOCAL_N, LOCAL_M, 1)))
#endif
void conv_transpose2d(const global storage *restrict x, const global storage *restrict w,
                      EPILOGUE_PARAMETERS global storage *restrict y) {
  const int part = get_local_id(0) % SPLIT;
  const int phase = get_group_id(0) % (STRIDE_H * STRIDE_W);
  const int channel = (get_group_id(0) / (STRIDE_H * STRIDE_W) * get_local_size(0) + get_local_id(0)) / SPLIT * N0;
  const int block = get_global_id(1);
  const int image = block / (PHASE_H * BLOCKS_W);
  const int out_row = block / BLOCKS_W % PHASE_H * STRIDE_H + phase / STRIDE_W;
  const int out_column = block % BLOCKS_W * M0 * STRIDE_W + phase % STRIDE_W;
  const int group = GROUPS == 1 ? 0 : get_global_id(2);
  const int out_lanes = LANES(N0, channel, OUT_DEPTH);
  const bool active = image < BATCH && out_row < OUT_H && channel < OUT_DEPTH;

  accumulator sums[M0][N0];
  UNROLL for (int m = 0; m < M0; m++) UNROLL for (int n = 0; n < N0; n++) sums[m][n] = 0.0f;

  // Go over the phase's taps, and under each over this work-item's part of the input channels.
  for (int tap_y = FIRST_TAP_H(phase / STRIDE_W); active && tap_y < FILTER_H; tap_y += TAP_STEP_H) {
    const int in_row = (out_row + PAD_TOP - tap_y * DILATION_H) / STRIDE_H;
    if ((uint)in_row >= HEIGHT) continue;
    const global storage *row =
        x + image * (HEIGHT * WIDTH * CHANNELS) + in_row * WIDTH * X_PIXEL + group * DEPTH * X_DEPTH;
    const global storage *filter_row = w + group * W_GROUP + channel * W_OUT + tap_y * FILTER_W * W_TAP;
    ROLLED for (int tap_x = FIRST_TAP_W(phase % STRIDE_W); tap_x < FILTER_W; tap_x += TAP_RUN * TAP_STEP_W) {
      const int column = (out_column + PAD_LEFT - tap_x * DILATION_W) / STRIDE_W;
      ROLLED for (int c = part * K0; c < WHOLE_DEPTH; c += SPLIT * K0)
        add_taps(sums, row + c * X_DEPTH, filter_row + c * W_DEPTH, column, tap_x, out_lanes, K0);
      if (DEPTH % K0 && part == SPLIT - 1)
        add_taps(sums, row + WHOLE_DEPTH * X_DEPTH, filter_row + WHOLE_DEPTH * W_DEPTH, column, tap_x, out_lanes,
                 DEPTH % K0);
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

    const int first = group * OUT_DEPTH + channel;
    const int pixel = out_row * OUT_W + out_column + m * STRIDE_W;
    const int plane = NCHW ? OUT_H * OUT_W : 1;
    const int at = NCHW ? (image * OUT_CHANNELS + first) * plane + pixel
                        : (image * OUT_H * OUT_W + pixel) * OUT_CHANNELS + first;
    VECTOR(N0) result = BIASED(N0, PACK(N0, totals), first, out_lanes, OUT_DEPTH % N0 == 0);
    result = FINISHED(N0, result, at, plane, out_lanes, OUT_DEPTH % N0 == 0);
#if NCHW
    UNPACK(N0, result, totals);
    UNROLL for (int n = 0; n < N0; n++) if (n < out_lanes) WRITE(totals[n], y + at + n * plane);
#else
    STORE(N0, result, y + IN_OUTPUT(at), out_lanes, OUT_DEPTH % N0 == 0 && STAYS_ALIGNED(N0));
#endif
  }
}
