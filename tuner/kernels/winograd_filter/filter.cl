// Winograd's filter transform: U = G g Gt.
//
//   w -> u[SPAN_H * SPAN_W, CHANNELS, OUT_CHANNELS]; or where PACKED, gemm/product.cl's packed B, in float
//
// A work-item transforms the filters of one input channel and VEC output channels. Dimension 0 runs over output
// channels, and 1 over input channels.
//
// FILTER_H, FILTER_W, SPAN_H, SPAN_W   the taps and the points
// TRANSFORM_H, TRANSFORM_W             generated: the products with G along each axis
// NCHW                                 1: w[O, C, fh, fw]. 0: w[O, fh, fw, C]

#define RARE_TAILS
#include "../storage.cl"

#define TAPS (FILTER_H * FILTER_W)
#if PACKED
#define U_TYPE float
#define WIDTH (CEIL_DIV(OUT_CHANNELS, 16) * 16)
#else
#define U_TYPE storage
#define WIDTH OUT_CHANNELS
#endif

typedef VECTOR(VEC) floatv;

kernel VECTORISED(floatv) void winograd_filter(const global storage *restrict w, global U_TYPE *restrict u) {
  const int out = get_global_id(0) * VEC, channel = get_global_id(1);
  if (out >= WIDTH || channel >= CHANNELS) return;

  floatv rows[FILTER_H * SPAN_W];
  UNROLL for (int a = 0; a < FILTER_H; a++) {
    floatv taps[FILTER_W];
    UNROLL for (int b = 0; b < FILTER_W; b++) {
      const int at = NCHW ? channel * TAPS + a * FILTER_W + b : (a * FILTER_W + b) * CHANNELS + channel;
      // Lanes past the last output channel repeat it; nothing reads what they give.
      float lanes[VEC];
      for (int i = 0; i < VEC; i++) lanes[i] = READ(w + min(out + i, OUT_CHANNELS - 1) * (TAPS * CHANNELS) + at);
      taps[b] = PACK(VEC, lanes);
    }
    TRANSFORM_W(rows + a * SPAN_W, 1, taps, 1);
  }

  u += PACKED ? (out / 16 * CHANNELS + channel) * 16 + out % 16 : channel * WIDTH + out;
  UNROLL for (int j = 0; j < SPAN_W; j++) {
    floatv column[SPAN_H];
    TRANSFORM_H(column, 1, rows + j, SPAN_W);
    UNROLL for (int i = 0; i < SPAN_H; i++)
      STORE_AS(U_TYPE, VEC, column[i], u + (i * SPAN_W + j) * (CHANNELS * WIDTH), LANES(VEC, out, WIDTH), WIDTH % VEC == 0);
  }
}
