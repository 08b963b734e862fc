// The product through local memory, as a GPU wants. ../product.cl has the layouts.
//
// A work-group sums a TILE_M x TILE_N block of C, from slabs of KB steps of K. While it multiplies one slab, the next
// is on its way into registers:
//
//   a, b --fetch--> registers --stash--> local memory: left[KB][PITCH_A], right[KB][PITCH_B] --multiply--> sums
//
// A work-item sums MR rows by NR vectors. Its rows and columns come in runs of up to 4, a work-group's width apart, so
// that neighbours read neighbouring vectors of local memory:
//
//   columns of work-item 0   ####............####............     NR = 2, VEC = 4, LOCAL_N = 4
//   columns of work-item 1   ....####............####........
//
// Dimension 0 runs over columns, 1 over rows, and 2 over products.
//
// MR, NR             as above
// VEC                the columns in a vector
// KB                 the depth of a slab
// STAGED             1: one slab in local memory, and two barriers for each. 2: two slabs, and one barrier. With 0,
//                    ../registers/ runs instead. The matrix units' STAGES is another parameter
// SPLIT              slices of the work-group that divide each slab's depth, and add up their sums at the end. They
//                    give a small C with a long K more work-items, and fewer slabs to wait for
// LOCAL_N, LOCAL_M   the local size is (LOCAL_N, LOCAL_M * SPLIT)

#include "../product.cl"

#define TILE_M (MR * LOCAL_M)
#define TILE_N (NR * VEC * LOCAL_N)
// The work-items of one slice, and of the whole work-group.
#define SLICE (LOCAL_M * LOCAL_N)
#define ITEMS (SLICE * SPLIT)
// A is stored transposed; the extra 4 spread those stores over the banks.
#define PITCH_A (CEIL_DIV(TILE_M, 4) * 4 + 4)
#define PITCH_B (CEIL_DIV(TILE_N, 4) * 4 + (TRANSPOSE_B ? 4 : 0))
#define SLAB_FLOATS (KB * (PITCH_A + PITCH_B))
#define PARTIAL_FLOATS (SPLIT > 1 ? SPLIT * TILE_M * TILE_N : 0)

// The rows in a run, and the widths in which A and B are read from global memory.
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
// Loops over this work-item's share of `count` loads. l counts its own, and i is the load's number in the slab.
#define FOR_MY_LOADS(l, i, count)                                                \
  UNROLL for (uint l = 0, i = item; l < CEIL_DIV(count, ITEMS); l++, i += ITEMS) \
    if ((count) % ITEMS == 0 || i < (count))

// A work-item's share of a slab, between global and local memory.
typedef struct {
  VECTOR(A_VEC) a[A_LOADS];
  VECTOR(B_VEC) b[B_LOADS];
} slab;

// Reads the slab that starts at step `first` of K. Padding, and whatever lies past K, is zero.
INLINE void fetch(slab *next, const global A_TYPE *restrict a, const global B_TYPE *restrict b, const place *rows,
                  const int *columns, int p, uint item, uint first) {
  FOR_MY_LOADS(l, i, A_COUNT) {
    // Where slabs do not straddle taps, the tap is the same for the whole work-group.
    const uint k = first + A_DEPTH(i);
    const uint t = TAPS == 1 ? 0 : (DEPTH % KB ? k : first) / DEPTH;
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

// Writes a fetched slab to local memory, where both `left` (A) and `right` (B) have a row for each step of K.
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

// Adds a slice's steps of one slab. `left` and `right` point at this work-item's first row and column.
INLINE void multiply(floatv sums[MR][NR], const local float *left, const local float *right) {
  UNROLL for (int k = 0; k < KB / SPLIT; k++) {
    float rows[MR];
    floatv columns[NR];
    UNROLL for (int i = 0; i < MR; i += ROW_RUN)
      UNPACK(ROW_RUN, *(const local VECTOR(ROW_RUN) *)(left + k * PITCH_A + i * LOCAL_M), rows + i);
    UNROLL for (int j = 0; j < NR; j++) columns[j] = *(const local floatv *)(right + k * PITCH_B + j * VEC * LOCAL_N);
    UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] += rows[i] * columns[j];
  }
}

// In nchw a column's rows are side by side, so a run of them is one vector.
#define STORES_RUNS (C_STEP > 1 && C_STEP % ROW_RUN == 0 && ROWS_ARE_PIXELS)

// Stores ROW_RUN rows of one vector of columns, a column at a time.
INLINE void store_run(const floatv *run, EPILOGUE_PARAMETERS global C_TYPE *restrict c, int product, int row, int n) {
  float lanes[ROW_RUN][VEC];
  UNROLL for (int i = 0; i < ROW_RUN; i++) UNPACK(VEC, run[i], lanes[i]);
  UNROLL for (int j = 0; j < VEC; j++) {
    if (row < 0 || (N % TILE_N && n + j >= N)) continue;
    float column[ROW_RUN];
    UNROLL for (int i = 0; i < ROW_RUN; i++) column[i] = lanes[i][j];
    const VECTOR(ROW_RUN) sums = BIASED_ALIKE(PACK(ROW_RUN, column), group_of(product) * N + n + j);
    const int at = row + (n + j) * C_STEP;
    STORE_AS(C_TYPE, ROW_RUN, FINISHED(ROW_RUN, sums, at, 1, ROW_RUN, true), c + at, ROW_RUN, true);
  }
}

// Returns the offset in C of row i of a work-item's sums; negative past the last.
INLINE int row_in_c(M_PARAMETER int product, int first_m, int down, int i) {
  const int m = first_m + i / ROW_RUN * ROW_RUN * LOCAL_M + down * ROW_RUN + i % ROW_RUN;
  return M_HAS_TAIL(TILE_M) && m >= M ? -1 : c_row(M_ARGUMENT product, m);
}

kernel VECTORISED(floatv) __attribute__((reqd_work_group_size(LOCAL_N, LOCAL_M * SPLIT, 1))) void product(PARAMETERS) {
  local float shared[STAGED * SLAB_FLOATS > PARTIAL_FLOATS ? STAGED * SLAB_FLOATS : PARTIAL_FLOATS]
      __attribute__((aligned(16)));

  const uint item = get_local_id(1) * LOCAL_N + get_local_id(0);
  const uint slice = SPLIT > 1 ? item / SLICE : 0;
  const uint own = item - slice * SLICE;
  // Four neighbours are two rows by two columns. Each then shares both its reads of local memory with one of the
  // others, and NVIDIA's hardware serves such reads in half the passes.
  const uint pair = LOCAL_M % 2 ? 1 : 2;
  const uint across = own / pair % LOCAL_N;
  const uint down = own / (pair * LOCAL_N) * pair + own % pair;
  const int first_n = get_group_id(0) * TILE_N;
  const int first_m = get_group_id(1) * TILE_M;
  const int p = get_global_id(2);

  // Rows and columns past the last repeat it, and are never stored.
  place rows[A_LOADS];
  int columns[B_LOADS];
  FOR_MY_LOADS(l, i, A_COUNT) rows[l] = row_place(M_ARGUMENT p, min(first_m + (int)A_ROW(i), M - 1));
  FOR_MY_LOADS(l, i, B_COUNT)
    columns[l] = b_column(p, min(first_n + (int)B_COLUMN(i), TRANSPOSE_B ? N - 1 : B_WIDTH - B_VEC));

  floatv sums[MR][NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;
  slab next;
  fetch(&next, a, b, rows, columns, p, item, 0);

  ROLLED for (int step = 0; step < CEIL_DIV(K, KB); step++) {
    local float *left = shared + (step & (STAGED - 1)) * SLAB_FLOATS, *right = left + KB * PITCH_A;
    stash(&next, left, right, item);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (step + 1 < CEIL_DIV(K, KB)) fetch(&next, a, b, rows, columns, p, item, (step + 1) * KB);
    const uint depth = slice * (KB / SPLIT);
    multiply(sums, left + depth * PITCH_A + down * ROW_RUN, right + depth * PITCH_B + across * VEC);
#if STAGED == 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
  }

  const int n = first_n + across * VEC;
#if SPLIT > 1
  // The slices' sums meet where the slabs were, and each slice adds up and stores every SPLIT-th vector.
  local floatv *partial = (local floatv *)shared + own;
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLL for (int i = 0; i < MR * NR; i++) partial[(slice * MR * NR + i) * SLICE] = sums[i / NR][i % NR];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = slice; i < MR * NR; i += SPLIT) {
    floatv total = 0.0f;
    UNROLL for (int other = 0; other < SPLIT; other++) total += partial[(other * MR * NR + i) * SLICE];
    const int row = row_in_c(M_ARGUMENT p, first_m, down, i / NR);
    store_sums(total, EPILOGUE_ARGUMENTS c, p, row, n + i % NR * LOCAL_N * VEC);
  }
#elif STORES_RUNS
  UNROLL for (int i = 0; i < MR; i += ROW_RUN) UNROLL for (int j = 0; j < NR; j++) {
    floatv run[ROW_RUN];
    UNROLL for (int r = 0; r < ROW_RUN; r++) run[r] = sums[i + r][j];
    store_run(run, EPILOGUE_ARGUMENTS c, p, row_in_c(M_ARGUMENT p, first_m, down, i), n + j * LOCAL_N * VEC);
  }
#else
  UNROLL for (int i = 0; i < MR; i++) {
    const int row = row_in_c(M_ARGUMENT p, first_m, down, i);
    UNROLL for (int j = 0; j < NR; j++) store_sums(sums[i][j], EPILOGUE_ARGUMENTS c, p, row, n + j * LOCAL_N * VEC);
  }
#endif
}
