// How the portable designs store a vector of sums in c[m, N].

#include "../common/epilogue.cl"
#include "panels.cl"

// Runs a statement for each vector of a work-item's MR x NR sums.
#define FOR_SUMS UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++)

// Applies the epilogue to VEC columns of a row from n on, and stores them. What lies outside c is dropped.
INLINE void store_sums(floatv sums, EPILOGUE_PARAMETERS global storage *restrict c, int m, int row, int n) {
  if (row >= m || n >= N) return;
  const int count = LANES(VEC, n, N);
  const int at = row * N + n;
  sums = BIASED(VEC, sums, n, count, N % VEC == 0);
  STORE(VEC, FINISHED(VEC, sums, at, 1, count, N % VEC == 0), c + at, count, N % VEC == 0);
}
