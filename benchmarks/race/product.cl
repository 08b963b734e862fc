// C = A B for row-major matrices of N x N. A work-item sums TILE_M rows by TILE_N columns in registers. Its columns
// come in runs of VEC, a work-group's width apart.
//
// UNROLL   steps of the inner loop that are unrolled

#define PRAGMA_(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_(text)
#define COLUMN(j) (first + (j) / VEC * width * VEC + (j) % VEC)

kernel void product(global float *restrict c, const global float *restrict a, const global float *restrict b) {
  const int width = get_local_size(0), row = get_global_id(1) * TILE_M;
  const int first = get_group_id(0) * width * TILE_N + get_local_id(0) * VEC;
  float sums[TILE_M][TILE_N] = {{0}};
  PRAGMA(unroll UNROLL) for (int k = 0; k < N; k++) {
    PRAGMA(unroll) for (int i = 0; i < TILE_M; i++) {
      const float left = a[(row + i) * N + k];
      PRAGMA(unroll) for (int j = 0; j < TILE_N; j++) sums[i][j] += left * b[k * N + COLUMN(j)];
    }
  }
  PRAGMA(unroll) for (int i = 0; i < TILE_M; i++)
    PRAGMA(unroll) for (int j = 0; j < TILE_N; j++) c[(row + i) * N + COLUMN(j)] = sums[i][j];
}
