// The product in registers alone, with no local memory, as CPUs and phones' GPUs want. ../product.cl has the layouts,
// and multiply.cl the arithmetic.
//
// A work-item sums MR consecutive rows by NR consecutive vectors. Each step of K broadcasts MR elements of A against
// NR vectors of B. Where B is transposed the vectors run along K instead, and it sums MR rows by NR columns; that is
// the first of the two kernels here. Dimension 0 runs over columns, 1 over rows, and 2 over products.
//
// MR, NR   as above
// VEC      the width of a vector
// VEC_K    elements of a row of A that are read at once
// KB       such reads that are unrolled

#include "multiply.cl"

#if TRANSPOSE_B

// Adds the products of one vector of K, of which `count` lanes exist. Each lane keeps a sum of its own.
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
  const int n = get_global_id(0) * NR;
  const int m = get_global_id(1) * MR;
  const int p = get_global_id(2);
  if (n >= N || m >= M) return;

  // Rows and columns past the last repeat it, and are never stored.
  int rows[MR], columns[NR];
  floatv sums[MR][NR];
  UNROLL for (int i = 0; i < MR; i++) rows[i] = row_place(M_ARGUMENT p, min(m + i, M - 1)).offset;
  UNROLL for (int j = 0; j < NR; j++) columns[j] = b_column(p, min(n + j, N - 1));
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;

  UNROLL_BY(KB) for (int k = 0; k < K / VEC * VEC; k += VEC) add_step(sums, a + k, b + k, rows, columns, VEC);
  if (K % VEC) add_step(sums, a + K / VEC * VEC, b + K / VEC * VEC, rows, columns, K % VEC);

  // Add up each sum's lanes, and store it.
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) {
    if (m + i >= M || n + j >= N) continue;
    float lanes[VEC], sum = 0.0f;
    UNPACK(VEC, sums[i][j], lanes);
    UNROLL for (int lane = 0; lane < VEC; lane++) sum += lanes[lane];
    const int at = c_row(M_ARGUMENT p, m + i) + n + j;
    WRITE_AS(C_TYPE, FINISHED(1, BIASED_ALIKE(sum, n + j), at, 1, 1, true), c + IN_OUTPUT(at));
  }
}

#else

// Up to this depth, testing each tap against the border costs more than its sums.
#define FEW_CHANNELS 16
#if DEPTH <= 4
#define DEPTH_UNROLL 4
#elif B_WIDTH % VEC
// Each read of B then has a partial form, and PoCL can take minutes to build many copies of those.
#define DEPTH_UNROLL 1
#else
#define DEPTH_UNROLL KB
#endif

// Where a work-item's rows of A and columns of B are, under one tap.
typedef struct {
  int rows[MR];       // offsets in a
  int columns[NR];    // from b_column
  int counts[NR];     // the lanes of each vector that are inside B
  left_type padding;  // what an 8-bit A has outside the image
} operands;

// Adds `count` steps of K, which start at `a` and at B's step `first`.
// Where `masked`, a row with a negative offset is outside the image.
INLINE void add_steps(runv sums[MR][NR], uint *row_sums, const global A_TYPE *restrict a, B_PARAMETER, long first,
                      const operands *at, long count, bool masked) {
  UNROLL_BY(DEPTH_UNROLL) for (long k = 0; k < count; k += VEC_K) {
    right_type right[VEC_K][NR];
    UNROLL for (int e = 0; e < VEC_K; e++) UNROLL for (int j = 0; j < NR; j++)
      right[e][j] = read_right(b, at->columns[j], first + k + e, at->counts[j]);

    UNROLL for (int i = 0; i < MR; i++) {
      left_type lefts[VEC_K] __attribute__((aligned(16)));
      if (!masked || at->rows[i] >= 0) read_lefts(lefts, a + at->rows[i] + k * A_STEP);
      else if (!QUANTIZED) continue;
      else UNROLL for (int e = 0; e < VEC_K; e++) lefts[e] = at->padding;

      UNROLL for (int e = 0; e < VEC_K; e++) {
        UNROLL for (int j = 0; j < NR; j++) sums[i][j] = add_product(sums[i][j], lefts[e], right[e][j]);
#if HAS_ROW_SUMS
        row_sums[i] = add_dot(lefts[e], 0x01010101u, row_sums[i]);
#endif
      }
    }
  }
}

// Adds all the channels under one tap.
INLINE void add_tap(sumv sums[MR][NR], uint *row_sums, const global A_TYPE *restrict a, B_PARAMETER, long tap,
                    const operands *at, bool masked) {
#if HALF_SUMS
  ROLLED for (int k = 0; k < DEPTH; k += HALF_RUN) {
    runv runs[MR][NR];
    UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) runs[i][j] = narrowed(0.0f);
    add_steps(runs, row_sums, a + k * A_STEP, b, tap * DEPTH + k, at, min(HALF_RUN, LANES(HALF_RUN, k, DEPTH)), masked);
    UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] += widened(runs[i][j]);
  }
#else
  add_steps(sums, row_sums, a, b, tap * DEPTH, at, DEPTH, masked);
#endif
}

// Without a vector type, Intel's CPU compiler vectorises its imitation of each dot product across work-items, which can
// take minutes.
#if DOT_KHR && VEC == 1
#define HINTED_TYPE float4
#else
#define HINTED_TYPE floatv
#endif

kernel VECTORISED(HINTED_TYPE) void product(PARAMETERS) {
  const int n = get_global_id(0) * (NR * VEC);
  const int m = get_global_id(1) * MR;
  const int p = get_global_id(2);
  if (n >= N || m >= M) return;

  // Rows and vectors past the last repeat it, and are never stored.
  place places[MR];
  operands at;
  sumv sums[MR][NR];
  uint row_sums[MR];
  UNROLL for (int i = 0; i < MR; i++) places[i] = row_place(M_ARGUMENT p, M_HAS_TAIL(MR) ? min(m + i, M - 1) : m + i);
  UNROLL for (int j = 0; j < NR; j++) {
    const int first = N % (NR * VEC) ? min(n + j * VEC, (N - 1) / VEC * VEC) : n + j * VEC;
    at.columns[j] = b_column(p, first);
    at.counts[j] = LANES(VEC, first, B_WIDTH);
  }
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0;
#if QUANTIZED
  at.padding = (X_ZERO & 255) * 0x01010101u;
  UNROLL for (int i = 0; i < MR; i++) row_sums[i] = -(4u * K * X_ZERO);
#endif

  // With few channels, a work-item that is away from the border takes a loop with no tests.
  bool is_interior = TAPS > 1 && DEPTH <= FEW_CHANNELS;
  UNROLL for (int i = 0; i < MR; i++)
    is_interior &= is_inside(places[i], tap_place(p, 0)) && is_inside(places[i], tap_place(p, TAPS - 1));
  if (is_interior) {
    UNROLL for (int i = 0; i < MR; i++) at.rows[i] = places[i].offset;
    ROLLED for (int first = 0; first < TAPS; first += TAPS_ACROSS) {
      const global A_TYPE *from = a + tap_place(p, first).offset;
      ROLLED for (long t = 0; t < TAPS_ACROSS; t++)
        add_tap(sums, row_sums, from + t * TAP_PITCH, b, first + t, &at, false);
    }
  }

  // Any other tests each tap, and masks its rows only where some are outside.
  ROLLED for (int t = 0; t < TAPS && !is_interior; t++) {
    const place tap = tap_place(p, t);
    int outside = 0;
    UNROLL for (int i = 0; i < MR; i++) {
      const bool inside = is_inside(places[i], tap);
      at.rows[i] = inside ? places[i].offset + tap.offset : -1;
      outside += !inside;
    }
    if (!outside) add_tap(sums, row_sums, a, b, t, &at, false);
    else if (outside < MR || QUANTIZED) add_tap(sums, row_sums, a, b, t, &at, true);
  }

#if QUANTIZED
  // Read the columns' constants once, and take out the weights' zero points where B still has them.
  channels own[NR];
  UNROLL for (int j = 0; j < NR; j++) {
    own[j] = read_columns(EPILOGUE_ARGUMENTS p, n + j * VEC);
    const uintv zeros = weight_zeros(w_zero, p, n + j * VEC);
    UNROLL for (int i = 0; i < MR * HAS_ROW_SUMS; i++) sums[i][j] -= zeros * row_sums[i];
  }
#endif

  UNROLL for (int i = 0; i < MR; i++) {
    const int row = M_HAS_TAIL(MR) && m + i >= M ? -1 : c_row(M_ARGUMENT p, m + i);
#if QUANTIZED
    UNROLL for (int j = 0; j < NR; j++) store_columns(sums[i][j], own[j], c, row, n + j * VEC);
#else
    UNROLL for (int j = 0; j < NR; j++) store_sums(sums[i][j], EPILOGUE_ARGUMENTS c, p, row, n + j * VEC);
#endif
  }
}

#endif
