// What all designs of C = A B share, with epilogue.cl's bias, residual and activation.
// It follows matrices.cl or implicit.cl, which place A and C.
//
//   b[B_SETS, K, N]; or where TRANSPOSE_B, b[B_SETS, N, K]; or where PACKED, b[B_SETS, ceil(N / 16), K, 16]
//   bias[GROUPS, N]
//
// Product p uses set p % B_SETS. Dimension 0 runs over columns, 1 over rows, and 2 over products.
//
// M, N, K                  the sizes
// A_TYPE, B_TYPE, C_TYPE   their elements
// IMAGE                    1: b is an image, whose layout pack.cl has
// RESIDUAL_PIXELS          where C is later transposed to channels first, its rows for each image and group; else 0
// MR, NR, VEC              a work-item sums MR rows by NR vectors of VEC columns

#include "../common/epilogue.cl"

#define PANEL 16
#define B_WIDTH (PACKED ? CEIL_DIV(N, PANEL) * PANEL : N)
#define B_STEP (PACKED ? PANEL * B_PARTS : TRANSPOSE_B ? 1 : N)

#if IMAGE
#define B_PARAMETER read_only image2d_t b
#else
#define B_PARAMETER const global B_TYPE *restrict b
#endif
#define PARAMETERS const global A_TYPE *restrict a, B_PARAMETER, EPILOGUE_PARAMETERS global C_TYPE *restrict c

typedef VECTOR(VEC) floatv;

// Of the column's first element; the next ones are B_STEP apart. In an image, it is the row.
INLINE int b_column(int product, int n) {
  if (IMAGE) return (product % B_SETS * B_WIDTH + n) / 4;
  const int set = product % B_SETS * (K * B_WIDTH * B_PARTS);
  return set + (PACKED ? n / PANEL * (K * B_STEP) + n % PANEL : TRANSPOSE_B ? n * K : n);
}

#if QUANTIZED

// Where X_SHIFT and W_SHIFT are 128, signed values have been made unsigned, and their zero points move with them.
typedef uintv sumv;
#define X_ZERO ((uint)(*x_zero + X_SHIFT))
#define LAST_VECTOR(n) min(n, (N - 1) / VEC * VEC)

INLINE channels read_columns(EPILOGUE_PARAMETERS int product, int n) {
  n = LAST_VECTOR(n);
  channels own = read_channels(EPILOGUE_ARGUMENTS group_of(product) * N + n, 1, LANES(VEC, n, N), N % VEC == 0);
  own.offset -= X_ZERO * lanes_int(weight_sums + product % B_SETS * N + n, 1, LANES(VEC, n, N), N % VEC == 0);
  return own;
}

// A kernel that multiplies the weights as they are takes away these times its row's sum of x - x_zero.
INLINE uintv weight_zeros(const global W_TYPE *restrict w_zero, int product, int n) {
  n = LAST_VECTOR(n);
  return PASTE(lanes_, W_TYPE)(w_zero + group_of(product) * N + n, 1, LANES(VEC, n, N), N % VEC == 0) + W_SHIFT;
}

INLINE void store_columns(uintv sums, channels own, global C_TYPE *restrict c, int row, int n) {
  if (n < N && row >= 0) store_quantized(sums, own, c + row + n * C_STEP, C_STEP, LANES(VEC, n, N), N % VEC == 0);
}

INLINE void store_sums(uintv sums, EPILOGUE_PARAMETERS global C_TYPE *restrict c, int product, int row, int n) {
  store_columns(sums, read_columns(EPILOGUE_ARGUMENTS product, n), c, row, n);
}

#else

typedef floatv sumv;

// `row` is from c_row. Columns past the last are dropped.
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
  if (C_STEP == 1) {
    STORE_AS(C_TYPE, VEC, sums, c + row + n, count, N % VEC == 0);
  } else {
    float lanes[VEC];
    UNPACK(VEC, sums, lanes);
    for (int i = 0; i < min(count, VEC); i++) WRITE_AS(C_TYPE, lanes[i], c + row + (n + i) * C_STEP);
  }
}

#endif
