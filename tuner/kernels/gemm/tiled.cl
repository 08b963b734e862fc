// The product through local memory, as a GPU wants. product.cl has the layouts.
//
// A work-group sums a TILE_M x TILE_N block of C, from slabs of KB steps of K. While it multiplies one slab, the next
// is on its way into registers. A work-item's rows and columns come in runs of up to 4, a work-group's width apart,
// so that neighbours read neighbouring vectors of local memory:
//
//   columns of work-item 0   ####............####............     NR = 2, VEC = 4, LOCAL_N = 4
//   columns of work-item 1   ....####............####........
//
// KB                 the depth of a slab
// STAGED             1: one slab in local memory, and two barriers for each. 2: two slabs, and one barrier
// LOCAL_N, LOCAL_M   the local size

#include "product.cl"

#define TILE_M (MR * LOCAL_M)
#define TILE_N (NR * VEC * LOCAL_N)
#define ITEMS (LOCAL_M * LOCAL_N)
// A is stored transposed; the extra 4 spread those stores over the banks.
#define PITCH_A (CEIL_DIV(TILE_M, 4) * 4 + 4)
#define PITCH_B (CEIL_DIV(TILE_N, 4) * 4 + (TRANSPOSE_B ? 4 : 0))

#if MR % 4 == 0
#define ROW_RUN 4
#elif MR % 2 == 0
#define ROW_RUN 2
#else
#define ROW_RUN 1
#endif
#if A_STEP == 1 && DEPTH % 4 == 0
#define A_VEC 4
#else
#define A_VEC 1
#endif
#if TRANSPOSE_B ? K % 4 == 0 : B_WIDTH % 4 == 0 && TILE_N % 4 == 0
#define B_VEC 4
#else
#define B_VEC 1
#endif

// Load number i of a slab is at these places. Neighbouring loads follow the axis that is contiguous in memory.
#define A_COUNT (TILE_M * KB / A_VEC)
#define A_ROW(i) (A_STEP == 1 ? (i) / (KB / A_VEC) : (i) % TILE_M)
#define A_DEPTH(i) (A_STEP == 1 ? (i) % (KB / A_VEC) * A_VEC : (i) / TILE_M)
#define B_COUNT (TILE_N * KB / B_VEC)
#define B_COLUMN(i) (TRANSPOSE_B ? (i) / (KB / B_VEC) : (i) % CEIL_DIV(TILE_N, B_VEC) * B_VEC)
#define B_DEPTH(i) (TRANSPOSE_B ? (i) % (KB / B_VEC) * B_VEC : (i) / CEIL_DIV(TILE_N, B_VEC))
#define A_LOADS CEIL_DIV(A_COUNT, ITEMS)
#define B_LOADS CEIL_DIV(B_COUNT, ITEMS)
#define FOR_MY_LOADS(l, i, count) \
  UNROLL for (uint l = 0, i = item; l < CEIL_DIV(count, ITEMS); l++, i += ITEMS) if ((count) % ITEMS == 0 || i < (count))

typedef struct {
  VECTOR(A_VEC) a[A_LOADS];
  VECTOR(B_VEC) b[B_LOADS];
} slab;

INLINE void fetch(slab *next, const global A_TYPE *restrict a, const global B_TYPE *restrict b, const place *rows,
                  const int *columns, int p, uint item, uint first) {
  FOR_MY_LOADS(l, i, A_COUNT) {
    // Where slabs do not straddle taps, the tap is the same for the whole work-group.
    const uint k = first + A_DEPTH(i), t = TAPS == 1 ? 0 : (DEPTH % KB ? k : first) / DEPTH;
    const place tap = tap_place(p, t);
    const bool wanted = (K % KB == 0 || k < K) && is_inside(rows[l], tap);
    const int at = rows[l].offset + tap.offset + (k - t * DEPTH) * A_STEP;
    next->a[l] = wanted ? LOAD_AS(A_TYPE, A_VEC, a + at, A_VEC, true) : (VECTOR(A_VEC))(0.0f);
  }
  FOR_MY_LOADS(l, i, B_COUNT) {
    const uint k = first + B_DEPTH(i);
    const int at = columns[l] + k * B_STEP;
    next->b[l] = K % KB == 0 || k < K ? LOAD_AS(B_TYPE, B_VEC, b + at, B_VEC, true) : (VECTOR(B_VEC))(0.0f);
  }
}

INLINE void stash(const slab *next, local float *left, local float *right, uint item) {
  FOR_MY_LOADS(l, i, A_COUNT) {
    float lanes[A_VEC];
    UNPACK(A_VEC, next->a[l], lanes);
    UNROLL for (int j = 0; j < A_VEC; j++) left[(A_DEPTH(i) + j) * PITCH_A + A_ROW(i)] = lanes[j];
  }
  FOR_MY_LOADS(l, i, B_COUNT) {
    local float *to = right + B_DEPTH(i) * PITCH_B + B_COLUMN(i);
#if TRANSPOSE_B
    float lanes[B_VEC];
    UNPACK(B_VEC, next->b[l], lanes);
    UNROLL for (int j = 0; j < B_VEC; j++) to[j * PITCH_B] = lanes[j];
#else
    *(local VECTOR(B_VEC) *)to = next->b[l];
#endif
  }
}

INLINE void multiply(floatv sums[MR][NR], const local float *left, const local float *right) {
  UNROLL for (int k = 0; k < KB; k++) {
    float rows[MR];
    floatv columns[NR];
    UNROLL for (int i = 0; i < MR; i += ROW_RUN)
      UNPACK(ROW_RUN, *(const local VECTOR(ROW_RUN) *)(left + k * PITCH_A + i * LOCAL_M), rows + i);
    UNROLL for (int j = 0; j < NR; j++) columns[j] = *(const local floatv *)(right + k * PITCH_B + j * VEC * LOCAL_N);
    UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] += rows[i] * columns[j];
  }
}

kernel VECTORISED(floatv) __attribute__((reqd_work_group_size(LOCAL_N, LOCAL_M, 1))) void product(PARAMETERS) {
  local float left[STAGED][KB * PITCH_A] __attribute__((aligned(16)));
  local float right[STAGED][KB * PITCH_B] __attribute__((aligned(16)));
  const uint across = get_local_id(0), down = get_local_id(1), item = down * LOCAL_N + across;
  const int first_n = get_group_id(0) * TILE_N, first_m = get_group_id(1) * TILE_M, p = get_global_id(2);

  // Rows and columns past the last repeat it, and are never stored.
  place rows[A_LOADS];
  int columns[B_LOADS];
  FOR_MY_LOADS(l, i, A_COUNT) rows[l] = row_place(p, min(first_m + (int)A_ROW(i), M - 1));
  FOR_MY_LOADS(l, i, B_COUNT)
    columns[l] = b_column(p, min(first_n + (int)B_COLUMN(i), TRANSPOSE_B ? N - 1 : B_WIDTH - B_VEC));

  floatv sums[MR][NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;
  slab next;
  fetch(&next, a, b, rows, columns, p, item, 0);

  ROLLED for (int step = 0; step < CEIL_DIV(K, KB); step++) {
    const int side = step & (STAGED - 1);
    stash(&next, left[side], right[side], item);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (step + 1 < CEIL_DIV(K, KB)) fetch(&next, a, b, rows, columns, p, item, (step + 1) * KB);
    multiply(sums, left[side] + down * ROW_RUN, right[side] + across * VEC);
#if STAGED == 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
  }

  UNROLL for (int i = 0; i < MR; i++) {
    const int m = first_m + i / ROW_RUN * ROW_RUN * LOCAL_M + down * ROW_RUN + i % ROW_RUN;
    const int row = M % TILE_M && m >= M ? -1 : c_row(p, m);
    UNROLL for (int j = 0; j < NR; j++)
      store_sums(sums[i][j], BIAS_ARGUMENT c, p, row, first_n + (j * LOCAL_N + across) * VEC);
  }
}
