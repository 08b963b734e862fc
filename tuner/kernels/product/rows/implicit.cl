// Where a product's A and C are, for an implicit GEMM: a row is an output pixel, and K runs over taps and then over
// one group's channels. There is a product for each group and phase; taps.cl says what a phase is.
//
//   a[BATCH, HEIGHT, WIDTH, CHANNELS] and c[BATCH, OUT_H, OUT_W, GROUPS * N], or with their channels first
//
// GROUPS       the convolution's
// NCHW         1: c has its channels first
// NCHW_INPUT   1: a has
//
// taps.cl lists the other macros, and dense.cl what a source of rows must define.

#include "../../common/dynamic_m.cl"
#include "../../common/taps.cl"

#define TAPS (TAPS_H * TAPS_W)
#define TAPS_ACROSS TAPS_W
#define TAP_PITCH (INPUT_STEP_W * A_PIXEL)
#define DEPTH (CHANNELS / GROUPS)
#define A_STEP (NCHW_INPUT ? HEIGHT * WIDTH : 1)
#define A_PIXEL (NCHW_INPUT ? 1 : CHANNELS)
#define C_STEP (NCHW ? OUT_H * OUT_W : 1)
#define C_PIXEL (NCHW ? 1 : GROUPS * N)
#define ROWS_ARE_PIXELS (PHASES == 1)
// The output pixels of one phase, in one image.
#define ROWS CEIL_DIV(OUT_H, PHASES_H)
#define COLUMNS CEIL_DIV(OUT_W, PHASES_W)
#define HAS_BORDER                                                                                                \
  (TRANSPOSED || PAD_TOP || PAD_LEFT || (OUT_H - 1) * STRIDE_H + (FILTER_H - 1) * DILATION_H >= HEIGHT ||         \
   (OUT_W - 1) * STRIDE_W + (FILTER_W - 1) * DILATION_W >= WIDTH)
// Whether each output pixel reads just the input pixel of its own number, so that a row's offset needs no division.
#define IS_POINTWISE (TAPS == 1 && !HAS_BORDER && OUT_H == HEIGHT && OUT_W == WIDTH && STRIDE_H * STRIDE_W == 1)

// An offset in a, and the same place as a pixel's coordinates, which tell the padding.
typedef struct { int offset, y, x; } place;

INLINE int group_of(int product) { return product / PHASES; }

INLINE place row_place(int product, int m) {
  const int y = m / COLUMNS % ROWS * OUTPUT_STEP_H + ORIGIN_H(product % PHASES / PHASES_W);
  const int x = m % COLUMNS * OUTPUT_STEP_W + ORIGIN_W(product % PHASES_W);
  if (IS_POINTWISE && !NCHW_INPUT) return (place){m * CHANNELS + group_of(product) * DEPTH, y, x};
  const int start = m / (ROWS * COLUMNS) * (HEIGHT * WIDTH * CHANNELS) + group_of(product) * DEPTH * A_STEP;
  return (place){start + (y * WIDTH + x) * A_PIXEL, y, x};
}

INLINE place tap_place(int product, int tap) {
  const int y = tap / TAPS_W * INPUT_STEP_H;
  const int x = tap % TAPS_W * INPUT_STEP_W;
  const bool has_row = ALL_TAPS_H || FIRST_TAP_H(product % PHASES / PHASES_W) + tap / TAPS_W * TAP_STEP_H < FILTER_H;
  const bool has_column = ALL_TAPS_W || FIRST_TAP_W(product % PHASES_W) + tap % TAPS_W * TAP_STEP_W < FILTER_W;
  // A tap that this phase lacks is placed outside every image.
  return (place){(y * WIDTH + x) * A_PIXEL, has_row && has_column ? y : INT_MIN / 2, x};
}

INLINE bool is_inside(place row, place tap) {
  return !HAS_BORDER || ((uint)(row.y + tap.y) < HEIGHT && (uint)(row.x + tap.x) < WIDTH);
}

// Returns a negative offset where a phase's last row or column lies past the output.
INLINE int c_row(int product, int m) {
  if (ROWS_ARE_PIXELS && !NCHW) return m * C_PIXEL + group_of(product) * N;
  const int y = m / COLUMNS % ROWS * PHASES_H + product % PHASES / PHASES_W;
  const int x = m % COLUMNS * PHASES_W + product % PHASES_W;
  if ((OUT_H % PHASES_H && y >= OUT_H) || (OUT_W % PHASES_W && x >= OUT_W)) return -1;
  const int start = m / (ROWS * COLUMNS) * (OUT_H * OUT_W * GROUPS * N) + group_of(product) * N * C_STEP;
  return start + (y * OUT_W + x) * C_PIXEL;
}
