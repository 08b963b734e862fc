// Winograd's filter transform: U = G g Gt.
//
//   w[out * W_OUT + tap * W_TAP + channel * W_DEPTH] -> u[SPAN_H * SPAN_W, CHANNELS, OUT_CHANNELS]
//
// Where PACKED, each point's matrix is instead a product's packed B: in float, and in panels of 16 output channels.
//
//   u[SPAN_H * SPAN_W, CEIL_DIV(OUT_CHANNELS, 16), CHANNELS, 16]
//
// A work-item transforms the filters of one input channel and VEC output channels. Dimension 0 runs over output
// channels, and 1 over input channels.
//
// CHANNELS, OUT_CHANNELS     input and output channels
// FILTER_H, FILTER_W         the taps that are transformed
// SPAN_H, SPAN_W             the points that they become
// TRANSFORM_H, TRANSFORM_W   generated: the products with G along each axis, as (to, step, from, step)
// W_OUT, W_TAP, W_DEPTH      the steps in w from one output channel, tap and input channel to the next
// PACKED                     1: the second layout above
// VEC                        output channels in a vector
// TRANSPOSED                 1: w is a transposed convolution's. Each of its phases has its own output channels here,
//                            and their taps are every PHASES-th of w's, reversed
// PHASES_H, PHASES_W         the phases, which are its stride; else 1
// WHOLE_H, WHOLE_W           the taps that w has

#define RARE_TAILS
#include "../common/storage.cl"

#define PHASE_CHANNELS (OUT_CHANNELS / (PHASES_H * PHASES_W))
#if PACKED
#define U_TYPE float
#define WIDTH (CEIL_DIV(OUT_CHANNELS, 16) * 16)
#else
#define U_TYPE storage
#define WIDTH OUT_CHANNELS
#endif

typedef VECTOR(VEC) floatv;

// The tap in row `a` and column `b` of a filter. It is 0 where a phase has fewer taps than the others.
INLINE float weight(const global storage *restrict w, int out, int channel, int a, int b) {
  const int phase = TRANSPOSED ? out / PHASE_CHANNELS : 0;
  const int row = TRANSPOSED ? phase / PHASES_W + (FILTER_H - 1 - a) * PHASES_H : a;
  const int column = TRANSPOSED ? phase % PHASES_W + (FILTER_W - 1 - b) * PHASES_W : b;
  if (row >= WHOLE_H || column >= WHOLE_W) return 0.0f;
  return READ(w + (out - phase * PHASE_CHANNELS) * W_OUT + (row * WHOLE_W + column) * W_TAP + channel * W_DEPTH);
}

kernel VECTORISED(floatv) void winograd_filter(const global storage *restrict w, global U_TYPE *restrict u) {
  const int out = get_global_id(0) * VEC, channel = get_global_id(1);
  if (out >= WIDTH || channel >= CHANNELS) return;

  // Transform each row of the filter.
  floatv rows[FILTER_H * SPAN_W];
  UNROLL for (int a = 0; a < FILTER_H; a++) {
    floatv taps[FILTER_W];
    UNROLL for (int b = 0; b < FILTER_W; b++) {
      // Lanes past the last output channel repeat it; nothing reads what they give.
      float lanes[VEC];
      for (int i = 0; i < VEC; i++) lanes[i] = weight(w, min(out + i, OUT_CHANNELS - 1), channel, a, b);
      taps[b] = PACK(VEC, lanes);
    }
    TRANSFORM_W(rows + a * SPAN_W, 1, taps, 1);
  }

  // Transform each column of the result, and store each point in its own matrix.
  const int count = LANES(VEC, out, WIDTH);
  u += PACKED ? (out / 16 * CHANNELS + channel) * 16 + out % 16 : channel * WIDTH + out;
  UNROLL for (int j = 0; j < SPAN_W; j++) {
    floatv column[SPAN_H];
    TRANSFORM_H(column, 1, rows + j, SPAN_W);
    UNROLL for (int i = 0; i < SPAN_H; i++)
      STORE_AS(U_TYPE, VEC, column[i], u + (i * SPAN_W + j) * (CHANNELS * WIDTH), count, WIDTH % VEC == 0);
  }
}
