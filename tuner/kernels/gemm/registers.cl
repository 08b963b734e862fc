// The product in registers alone: wide vectors and no local memory, as a CPU wants. product.cl has the layouts.
//
// A work-item sums MR consecutive rows by NR consecutive vectors. Each step of K broadcasts MR elements of A against
// NR vectors of B. Where B is transposed the vectors run along K instead, and it sums MR rows by NR columns.
//
// KB   steps of K that are unrolled

#include "product.cl"


#if TRANSPOSE_B

INLINE void add_step(floatv sums[MR][NR], const global A_TYPE *restrict a, const global B_TYPE *restrict b,
                     const int *rows, const int *columns, int count) {
  floatv right[NR];
  UNROLL for (int j = 0; j < NR; j++) right[j] = LOAD_AS(B_TYPE, VEC, b + columns[j], count, K % VEC == 0);
  UNROLL for (int i = 0; i < MR; i++) {
    const floatv left = LOAD_AS(A_TYPE, VEC, a + rows[i], count, K % VEC == 0);
    UNROLL for (int j = 0; j < NR; j++) sums[i][j] += left * right[j];
  }
}

kernel VECTORISED(floatv) void product(PARAMETERS) {
  const int n = get_global_id(0) * NR, m = get_global_id(1) * MR, p = get_global_id(2);
  if (n >= N || m >= M) return;
  // Rows and columns past the last repeat it, and are never stored.
  int rows[MR], columns[NR];
  floatv sums[MR][NR];
  UNROLL for (int i = 0; i < MR; i++) rows[i] = row_place(p, min(m + i, M - 1)).offset;
  UNROLL for (int j = 0; j < NR; j++) columns[j] = b_column(p, min(n + j, N - 1));
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;

  UNROLL_BY(KB) for (int k = 0; k < K / VEC * VEC; k += VEC) add_step(sums, a + k, b + k, rows, columns, VEC);
  if (K % VEC) add_step(sums, a + K / VEC * VEC, b + K / VEC * VEC, rows, columns, K % VEC);

  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) {
    if (m + i >= M || n + j >= N) continue;
    float lanes[VEC], sum = 0.0f;
    UNPACK(VEC, sums[i][j], lanes);
    UNROLL for (int lane = 0; lane < VEC; lane++) sum += lanes[lane];
    const int at = c_row(p, m + i) + n + j;
    WRITE_AS(C_TYPE, FINISHED(1, BIASED_ALIKE(sum, n + j), at, 1, 1, true), c + at);
  }
}

#else

#define FEW_CHANNELS 16
#if DEPTH <= 4
#define DEPTH_UNROLL 4
#else
#define DEPTH_UNROLL KB
#endif

// One tap's DEPTH steps. Where `masked`, a row with a negative offset is outside the image.
INLINE void add_tap(floatv sums[MR][NR], const global A_TYPE *restrict a, const global B_TYPE *restrict b,
                    const int *rows, const int *columns, const int *counts, bool masked) {
  UNROLL_BY(DEPTH_UNROLL) for (long k = 0; k < DEPTH; k++) {
    floatv right[NR];
    UNROLL for (int j = 0; j < NR; j++)
      right[j] = LOAD_AS(B_TYPE, VEC, b + columns[j] + k * B_STEP, counts[j], B_WIDTH % VEC == 0);
    UNROLL for (int i = 0; i < MR; i++) {
      if (masked && rows[i] < 0) continue;
      const float left = READ_AS(A_TYPE, a + rows[i] + k * A_STEP);
      UNROLL for (int j = 0; j < NR; j++) sums[i][j] += left * right[j];
    }
  }
}

kernel VECTORISED(floatv) void product(PARAMETERS) {
  const int n = get_global_id(0) * (NR * VEC), m = get_global_id(1) * MR, p = get_global_id(2);
  if (n >= N || m >= M) return;
  // Rows and vectors past the last repeat it, and are never stored.
  place places[MR];
  int columns[NR], counts[NR];
  floatv sums[MR][NR];
  UNROLL for (int i = 0; i < MR; i++) places[i] = row_place(p, M % MR ? min(m + i, M - 1) : m + i);
  UNROLL for (int j = 0; j < NR; j++) {
    const int first = N % (NR * VEC) ? min(n + j * VEC, (N - 1) / VEC * VEC) : n + j * VEC;
    columns[j] = b_column(p, first);
    counts[j] = LANES(VEC, first, B_WIDTH);
  }
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;

  // Away from the border no tap needs a test, and with few channels those tests cost more than the sums.
  bool is_interior = TAPS > 1 && DEPTH <= FEW_CHANNELS;
  UNROLL for (int i = 0; i < MR; i++)
    is_interior &= is_inside(places[i], tap_place(p, 0)) && is_inside(places[i], tap_place(p, TAPS - 1));
  int rows[MR];
  if (is_interior) {
    UNROLL for (int i = 0; i < MR; i++) rows[i] = places[i].offset;
    ROLLED for (int first = 0; first < TAPS; first += TAPS_ACROSS) {
      const global A_TYPE *from = a + tap_place(p, first).offset;
      ROLLED for (long t = 0; t < TAPS_ACROSS; t++)
        add_tap(sums, from + t * TAP_PITCH, b + (first + t) * (DEPTH * B_STEP), rows, columns, counts, false);
    }
  }
  ROLLED for (int t = 0; t < TAPS && !is_interior; t++) {
    const place tap = tap_place(p, t);
    int outside = 0;
    UNROLL for (int i = 0; i < MR; i++) {
      const bool inside = is_inside(places[i], tap);
      rows[i] = inside ? places[i].offset + tap.offset : -1;
      outside += !inside;
    }
    if (!outside) add_tap(sums, a, b + t * DEPTH * B_STEP, rows, columns, counts, false);
    else if (outside < MR) add_tap(sums, a, b + t * DEPTH * B_STEP, rows, columns, counts, true);
  }

  UNROLL for (int i = 0; i < MR; i++) {
    const int row = M % MR && m + i >= M ? -1 : c_row(p, m + i);
    UNROLL for (int j = 0; j < NR; j++) store_sums(sums[i][j], EPILOGUE_ARGUMENTS c, p, row, n + j * VEC);
  }
}

#endif
