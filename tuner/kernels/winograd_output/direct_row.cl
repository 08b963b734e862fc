// The part of output.cl that sums one row of a tile straight from the convolution's input and weights.
//
//   x[BATCH, HEIGHT, WIDTH, DEPTH], or channels first where NCHW; w[out * W_OUT + tap * W_TAP + channel * W_DEPTH]
//
// Winograd's transforms mix all of a tile's inputs, so one NaN or infinity among them makes NaN of the whole tile, and
// they can overflow where the convolution does not. Such a tile is computed again with this.
//
// HEIGHT, WIDTH, DEPTH      the input, whose layout is the output's
// FILTER_H, FILTER_W        the taps that w has
// PAD_TOP, PAD_LEFT         the problem's pad
// W_OUT, W_TAP, W_DEPTH     the steps in w from one output channel, tap and input channel to the next
// TRANSPOSED                1 for a transposed convolution, whose stride is PHASES_H x PHASES_W

// The steps in x from one pixel, and one channel, to the next.
#define X_PIXEL (NCHW ? 1 : DEPTH)
#define X_DEPTH (NCHW ? HEIGHT * WIDTH : 1)

// On one axis, an output meets every `phases`-th tap from FIRST_TAP on, and under each the input at INPUT_UNDER.
#define FIRST_TAP(output, pad, phases) (((output) + (pad)) % (phases))
#define INPUT_UNDER(output, tap, pad, phases) \
  (TRANSPOSED ? ((output) + (pad) - (tap)) / (phases) : (output) - (pad) + (tap))

// Adds one tap, whose weights start at `w`. The row's first output meets the input at `row` and `column`.
INLINE void add_tap(floatv *sums, const global storage *restrict x, const global storage *restrict w, int row,
                    int column, int channel) {
  ROLLED for (int d = 0; d < DEPTH; d++) {
    // Lanes past the last output channel repeat it, and are never stored.
    float lanes[VEC];
    UNROLL for (int i = 0; i < VEC; i++) lanes[i] = READ(w + min(channel + i, CHANNELS - 1) * W_OUT + d * W_DEPTH);
    const floatv weights = PACK(VEC, lanes);

    UNROLL for (int j = 0; j < TILE_W; j++) {
      const bool is_inside = ((uint)row < HEIGHT) & ((uint)(column + j) < WIDTH);
      const float pixel = READ(x + (is_inside ? (row * WIDTH + column + j) * X_PIXEL : 0) + d * X_DEPTH);
      // A convolution is padded with zeros. A transposed one has no product there, even with an infinite weight.
      const floatv sum = sums[j] + (is_inside ? pixel : 0.0f) * weights;
      sums[j] = is_inside || !TRANSPOSED ? sum : sums[j];
    }
  }
}

// Adds the products of VEC channels of the TILE_W outputs that start at `row` and `left`.
INLINE void add_direct_row(floatv *sums, const global storage *restrict x, const global storage *restrict w, int image,
                           int row, int left, int channel) {
  ROLLED for (int a = FIRST_TAP(row, PAD_TOP, PHASES_H); a < FILTER_H; a += PHASES_H)
    ROLLED for (int b = FIRST_TAP(left, PAD_LEFT, PHASES_W); b < FILTER_W; b += PHASES_W)
      add_tap(sums, x + image * (HEIGHT * WIDTH * DEPTH), w + (a * FILTER_W + b) * W_TAP,
              INPUT_UNDER(row, a, PAD_TOP, PHASES_H), INPUT_UNDER(left, b, PAD_LEFT, PHASES_W), channel);
}
