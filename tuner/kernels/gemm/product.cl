// What both designs of C = A B + bias share. It follows matrices.cl or implicit.cl, which place A and C.
//
//   b[B_SETS, K, N]; or where TRANSPOSE_B, b[B_SETS, N, K]; or where PACKED, b[B_SETS, ceil(N / 16), K, 16]
//   bias[GROUPS, N]
//
// Product p uses set p % B_SETS. Dimension 0 runs over columns, 1 over rows, and 2 over products.
//
// M, N, K                  the sizes
// A_TYPE, B_TYPE, C_TYPE   float or half
// BIAS                     1: there is a bias argument
// MR, NR, VEC              a work-item sums MR rows by NR vectors of VEC columns

#define PANEL 16
#define B_WIDTH (PACKED ? CEIL_DIV(N, PANEL) * PANEL : N)
#define B_STEP (PACKED ? PANEL : TRANSPOSE_B ? 1 : N)

#if BIAS
#define BIAS_PARAMETER const global storage *restrict bias,
#define BIAS_ARGUMENT bias,
#else
#define BIAS_PARAMETER
#define BIAS_ARGUMENT
#endif
#define PARAMETERS \
  const global A_TYPE *restrict a, const global B_TYPE *restrict b, BIAS_PARAMETER global C_TYPE *restrict c

typedef VECTOR(VEC) floatv;

// Of the column's first element; the next ones are B_STEP apart.
INLINE int b_column(int product, int n) {
  const int set = product % B_SETS * (K * B_WIDTH);
  return set + (PACKED ? n / PANEL * (K * PANEL) + n % PANEL : TRANSPOSE_B ? n * K : n);
}

// `row` is from c_row. Columns past the last are dropped.
INLINE void store_sums(floatv sums, BIAS_PARAMETER global C_TYPE *restrict c, int product, int row, int n) {
  if (n >= N || row < 0) return;
  const int count = LANES(VEC, n, N);
#if BIAS
  sums += LOAD(VEC, bias + group_of(product) * N + n, count, N % VEC == 0);
#endif
  if (C_STEP == 1) {
    STORE_AS(C_TYPE, VEC, sums, c + row + n, count, N % VEC == 0);
  } else {
    float lanes[VEC];
    UNPACK(VEC, sums, lanes);
    for (int i = 0; i < min(count, VEC); i++) WRITE_AS(C_TYPE, lanes[i], c + row + (n + i) * C_STEP);
  }
}
