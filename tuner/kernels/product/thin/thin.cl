// The product of a few rows, which is bound by reading B. Each element of B is read once, by a wide load, and a
// work-group divides K among its work-items and adds their sums in local memory. ../product.cl has the layouts.
//
// A work-item sums MR rows by NR columns, over every LOCAL_K-th run of K, which is its *slice*. Dimension 0 runs over
// work-groups of LOCAL_N * NR columns, and 1 over products.
//
// MR                 all M rows. Only where M is an argument is it a parameter, and dimension 2 then runs over the rows
// VEC                a work-item takes this much of K at a step
// NR                 its columns. Unless B is transposed, they are one vector
// LOCAL_N, LOCAL_K   a work-group's work-items across the columns, and its slices
// KB                 steps that are unrolled

#include "../product.cl"

// Row i of this work-group, and the row of A that it reads. Rows past the last repeat it, and are never stored.
#ifdef DYNAMIC_M
#define OWN_ROW(i) ((int)get_group_id(2) * MR + (i))
#define READ_ROW(i) min(OWN_ROW(i), M - 1)
#else
#define MR M
#define OWN_ROW(i) (i)
#define READ_ROW(i) (i)
#endif

#define THREADS (LOCAL_N * LOCAL_K)
#define TILE_N (LOCAL_N * NR)
#define STEP_K (LOCAL_K * VEC)

// Adds the products of VEC steps from k on, of which `count` exist. Columns past the last repeat it, and are never
// stored.
INLINE void add_step(float sums[MR][NR], M_PARAMETER const global A_TYPE *restrict a, const global B_TYPE *restrict b,
                     int product, int n, int k, int count) {
#if TRANSPOSE_B
  float right[NR][VEC];
  UNROLL for (int j = 0; j < NR; j++)
    UNPACK(VEC, LOAD_AS(B_TYPE, VEC, b + b_column(product, min(n + j, N - 1)) + k, count, K % VEC == 0), right[j]);
#define RIGHT(j, e) right[j][e]
#else
  float right[VEC][NR];
  n = min(n, (N - 1) / NR * NR);
  UNROLL for (int e = 0; e < VEC; e++)
    UNPACK(NR, LOAD_AS(B_TYPE, NR, b + b_column(product, n) + (k + e) * N, e < count ? LANES(NR, n, N) : 0,
                       N % NR == 0), right[e]);
#define RIGHT(j, e) right[e][j]
#endif

  UNROLL for (int i = 0; i < MR; i++) {
    float left[VEC];
    const int row = row_place(M_ARGUMENT product, READ_ROW(i)).offset;
    UNPACK(VEC, LOAD_AS(A_TYPE, VEC, a + row + k, count, K % VEC == 0), left);
    UNROLL for (int e = 0; e < VEC; e++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] += left[e] * RIGHT(j, e);
  }
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void product(PARAMETERS) {
  local float partial[MR * TILE_N][LOCAL_K + 1];  // The extra 1 spreads the rows over the banks.

  // Neighbouring work-items read neighbouring parts of B.
  const uint id = get_local_id(0);
  const uint p = get_group_id(1);
  const uint n0 = get_group_id(0) * TILE_N;
  const int slice = TRANSPOSE_B ? id % LOCAL_K : id / LOCAL_N;
  const int column = (TRANSPOSE_B ? id / LOCAL_K : id % LOCAL_N) * NR;

  // Sum this slice: the whole steps, and then what is left of K.
  float sums[MR][NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;
  UNROLL_BY(KB) for (int step = 0; step < K / STEP_K; step++)
    add_step(sums, M_ARGUMENT a, b, p, n0 + column, step * STEP_K + slice * VEC, VEC);
  const int last = K / STEP_K * STEP_K + slice * VEC;
  if (K % STEP_K && last < K) add_step(sums, M_ARGUMENT a, b, p, n0 + column, last, LANES(VEC, last, K));

  // Each output's slices are then added up, and stored, by one work-item.
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++)
    partial[i * TILE_N + column + j][slice] = sums[i][j];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int each = id; each < MR * TILE_N; each += THREADS) {
    const int n = n0 + each % TILE_N;
    const int m = OWN_ROW(each / TILE_N);
    if (M_HAS_TAIL(MR) && m >= M) continue;
    const int at = c_row(M_ARGUMENT p, m) + n;
    float sum = 0.0f;
    UNROLL_BY(16) for (int s = 0; s < LOCAL_K; s++) sum += partial[each][s];
    if (n < N) WRITE_AS(C_TYPE, FINISHED(1, BIASED_ALIKE(sum, n), at, 1, 1, true), c + IN_OUTPUT(at));
  }
}
