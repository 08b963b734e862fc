// What all designs of C = A B share, with epilogue.cl's bias, residual and activation.
// It follows matrices.cl or implicit.cl, which place A and C.
//
//   b[B_SETS, K, N]; or where TRANSPOSE_B, b[B_SETS, N, K]; or where PACKED, b[B_SETS, ceil(N / 16), K, 16]
//   bias[GROUPS, N]
//
// Product p uses set p % B_SETS. Dimension 0 runs over columns, 1 over rows, and 2 over products.
//
// M, N, K                  the sizes
// A_TYPE, B_TYPE, C_TYPE   float or half
// RESIDUAL_PIXELS          where C is later transposed to channels first, its rows for each image and group; else 0
// MR, NR, VEC              a work-item sums MR rows by NR vectors of VEC columns

#include "../common/epilogue.cl"

#define PANEL 16
#define B_WIDTH (PACKED ? CEIL_DIV(N, PANEL) * PANEL : N)
#define B_STEP (PACKED ? PANEL : TRANSPOSE_B ? 1 : N)

#define PARAMETERS \
  const global A_TYPE *restrict a, const global B_TYPE *restrict b, EPILOGUE_PARAMETERS global C_TYPE *restrict c

typedef VECTOR(VEC) floatv;

// Of the column's first element; the next ones are B_STEP apart.
INLINE int b_column(int product, int n) {
  const int set = product % B_SETS * (K * B_WIDTH);
  return set + (PACKED ? n / PANEL * (K * PANEL) + n % PANEL : TRANSPOSE_B ? n * K : n);
}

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
