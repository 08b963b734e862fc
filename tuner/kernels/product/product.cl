// What all designs of C = epilogue(A B) share: their parameters, B's layouts, and the storing of a vector of sums.
//
//   a, c   as the source from rows/ places them, which comes first in the program. c may be a slice of a wider tensor,
//          as in ../common/output_slice.cl
//   b      [B_SETS, K, N]; or where TRANSPOSE_B, [B_SETS, N, K];
//          or where PACKED, [B_SETS, ceil(N / 16), K, B_PARTS, 16]
//   bias   [GROUPS, N], and the other arguments of epilogue.cl
//
// M, N, K                  the sizes of one product. M may be an argument instead, as in ../common/dynamic_m.cl
// A_TYPE, B_TYPE, C_TYPE   the elements of the three matrices
// B_SETS                   how many Bs there are. Product p uses number p % B_SETS
// TRANSPOSE_B, PACKED      B's layout, as above
// B_PARTS                  the elements of a packed B for each step of K: 1, or 2 where 8-bit weights are shorts
// IMAGE                    1: b is an image, whose layout weights/pack.cl has
// X_SHIFT, W_SHIFT         what is added to an 8-bit input, and to its weights, to change their sign: 128, -128 or 0
// RESIDUAL_PIXELS          where C is later transposed to channels first, its rows for each image and group; else 0
// VEC                      the columns in a vector of sums

#include "../common/epilogue.cl"

#define PANEL 16
// B's columns with their padding, and the step from one k to the next.
#define B_WIDTH (PACKED ? CEIL_DIV(N, PANEL) * PANEL : N)
#define B_STEP (PACKED ? PANEL * B_PARTS : TRANSPOSE_B ? 1 : N)

#if IMAGE
#define B_PARAMETER read_only image2d_t b
#else
#define B_PARAMETER const global B_TYPE *restrict b
#endif
#define PARAMETERS \
  M_PARAMETER const global A_TYPE *restrict a, B_PARAMETER, EPILOGUE_PARAMETERS global C_TYPE *restrict c

typedef VECTOR(VEC) floatv;
#define IS_C_ALIGNED (N % VEC == 0 && STAYS_ALIGNED(VEC))

// Returns the offset of a column's first element; the next ones are B_STEP apart. In an image, it is the row of pixels.
INLINE int b_column(int product, int n) {
  if (IMAGE) return (product % B_SETS * B_WIDTH + n) / 4;
  const int set = product % B_SETS * (K * B_WIDTH * B_PARTS);
  return set + (PACKED ? n / PANEL * (K * B_STEP) + n % PANEL : TRANSPOSE_B ? n * K : n);
}

#if QUANTIZED

typedef uintv sumv;
// A zero point is shifted with its values.
#define X_ZERO ((uint)(*x_zero + X_SHIFT))
// Columns past the last vector repeat it, and are never stored.
#define LAST_VECTOR(n) min(n, (N - 1) / VEC * VEC)

// Returns the constants of VEC columns from n on, of which `count` exist. Their offset has the input's zero point.
INLINE channels read_some_columns(EPILOGUE_PARAMETERS int product, int n, int count) {
  channels own = read_channels(EPILOGUE_ARGUMENTS group_of(product) * N + n, 1, count, N % VEC == 0);
  own.offset -= X_ZERO * lanes_int(weight_sums + product % B_SETS * N + n, 1, count, N % VEC == 0);
  return own;
}

INLINE channels read_columns(EPILOGUE_PARAMETERS int product, int n) {
  return read_some_columns(EPILOGUE_ARGUMENTS product, LAST_VECTOR(n), LANES(VEC, LAST_VECTOR(n), N));
}

// Returns the zero points of those columns' weights. A kernel that multiplies the weights as they are takes away these
// times its row's sum of x - x_zero.
INLINE uintv some_weight_zeros(const global W_TYPE *restrict w_zero, int product, int n, int count) {
  return PASTE(lanes_, W_TYPE)(w_zero + group_of(product) * N + n, 1, count, N % VEC == 0) + (uint)W_SHIFT;
}

INLINE uintv weight_zeros(const global W_TYPE *restrict w_zero, int product, int n) {
  return some_weight_zeros(w_zero, product, LAST_VECTOR(n), LANES(VEC, LAST_VECTOR(n), N));
}

INLINE void store_columns(uintv sums, channels own, global C_TYPE *restrict c, int row, int n) {
  if (n < N && row >= 0)
    store_quantized(sums, own, c + IN_OUTPUT(row) + n * C_STEP, C_STEP, LANES(VEC, n, N), IS_C_ALIGNED);
}

INLINE void store_sums(uintv sums, EPILOGUE_PARAMETERS global C_TYPE *restrict c, int product, int row, int n) {
  store_columns(sums, read_columns(EPILOGUE_ARGUMENTS product, n), c, row, n);
}

#else

typedef floatv sumv;

// Stores VEC outputs from column n on, of which at least the first is inside C.
INLINE void store_finished(floatv outputs, global C_TYPE *restrict c, int row, int n) {
  const int count = LANES(VEC, n, N);
  if (C_STEP == 1) {
    STORE_AS(C_TYPE, VEC, outputs, c + IN_OUTPUT(row) + n, count, IS_C_ALIGNED);
  } else {
    float lanes[VEC];
    UNPACK(VEC, outputs, lanes);
    for (int i = 0; i < min(count, VEC); i++) WRITE_AS(C_TYPE, lanes[i], c + row + (n + i) * C_STEP);
  }
}

// Applies the epilogue to VEC columns from n on, and stores them. `row` is from c_row. Columns past N are dropped.
INLINE void store_sums(floatv sums, EPILOGUE_PARAMETERS global C_TYPE *restrict c, int product, int row, int n) {
  if (n >= N || row < 0) return;
  const int count = LANES(VEC, n, N);

  sums = BIASED(VEC, sums, group_of(product) * N + n, count, N % VEC == 0);
#if RESIDUAL_PIXELS
  const int at = (row / (N * RESIDUAL_PIXELS) * N + n) * RESIDUAL_PIXELS + row / N % RESIDUAL_PIXELS;
  sums = FINISHED(VEC, sums, at, RESIDUAL_PIXELS, count, N % VEC == 0);
#else
  sums = FINISHED(VEC, sums, row + n * C_STEP, C_STEP, count, N % VEC == 0);
#endif
  store_finished(sums, c, row, n);
}

#endif
