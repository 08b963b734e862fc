// C = A B on matrix units. The rows of A and B are whole chunks of 16 bytes, and slabs of them are copied into a ring in
// local memory ahead of their use. product.cl and units.cl list the other macros.
//
// WARPS_M, WARPS_N   the warps that multiply
// COPIERS            further warps that do all the copying; or 0, where the others do it
// STAGES             the slabs in the ring
// OVERLAP            1: a slab's sums go on while the next slab's begin, which holds one more slab of the ring
// REPEATS            the tiles that a work-group computes. One's first copies are under way while the last is stored
// SPLIT              work-groups that divide K. They write `partial`, and add_partial_sums finishes
// PATCH              for a convolution of stride 1: the rows of the input that a tile reads through all its taps, which
//                    are copied once; or 0, where each tap's rows are copied for it
//
// With a PATCH, rows run over a grid of PITCH_H x PITCH_W for each image. It has room for the padding, so a tap is one
// offset for every row. Rows outside the output are computed and dropped.
//
// An 8-bit layer also needs each row's sum of x - x_zero. The copiers add it up from local memory, once for each row
// that they copy, and leave it at ROW_SUMS_AT. They fetch its columns' constants too, while the first slab is on its way.

#include "product.cl"
#include "units.cl"

#define WARPS (WARPS_M * WARPS_N)
#define THREADS (32 * (COPIERS ? COPIERS : WARPS))
#define COPIER_ID (get_local_id(0) % THREADS)
#define TILE_M (WARPS_M * MR * 16)
#define TILE_N (WARPS_N * WARP_N)
#define TILES_M CEIL_DIV(GRID_ROWS, TILE_M)
#define TILES_N CEIL_DIV(N, TILE_N)
#define BLOCKS CEIL_DIV(DEPTH, SLAB_K)
#define SLABS (PATCH ? BLOCKS * TAPS : CEIL_DIV(K, SLAB_K * SPLIT))
#define AHEAD (STAGES - 1 - OVERLAP)

// Each of THREADS work-items copies the same chunk of rows that are COPY_ROWS apart.
#define COPY_ROWS (THREADS * 16 / KB)
#define COPIES(rows) CEIL_DIV(rows, COPY_ROWS)
// A work-item keeps the places of its rows of A, unless a patch has too many for its registers.
#define KEPT_ROWS (!PATCH ? COPIES(TILE_M) : COPIES(PATCH) <= (COPIERS ? 40 : 16) ? COPIES(PATCH) : 1)
#define IS_COPIED(i, rows) ((i + 1) * COPY_ROWS <= (rows) || copy_row + i * COPY_ROWS < (rows))

#define A_ROWS (PATCH ? PATCH : TILE_M)
#define SUMMED_ROWS CEIL_DIV(A_ROWS, THREADS)
#if QUANTIZED
#define COPY_A(to, from, is_present) \
  { if (parts & COPYING) copy_present(to, from, is_present); if (parts & PADDING && !(is_present)) *(local uint4 *)(to) = (zero & 255) * 0x01010101u; }
// Each column's offset, scale and weights' zero point. One tile's are read while the next one's are written.
#define COLUMNS_OF(tile) ((local uintv *)(memory + COLUMNS_AT) + (REPEATS > 1) * ((tile) / get_num_groups(0) % 2) * (3 * TILE_N / VEC))
#else
#define COPY_A copy_chunk
#define X_ZERO 0
#endif
// The padding waits for the zero point to be read, so a tile's first copies all begin before any of it is written.
enum { COPYING = 1, PADDING = 2 };

#define REGION(rows) (CEIL_DIV((rows) * KB, 1024) * 1024)
#define B_AT(slab) ((slab) % STAGES * REGION(TILE_N))
#define A_AT(slab) \
  (min(STAGES, SLABS) * REGION(TILE_N) + (PATCH ? (slab) / TAPS % 2 * REGION(PATCH) : (slab) % STAGES * REGION(TILE_M)))

// Sums go out through local memory, PASS_N columns at a time, so that neighbouring work-items store neighbouring values.
// They wait at SUMS_AT, which with REPEATS is past all that a tile's first copies write.
#define PASS_PITCH (PASS_N + 8)
#define PASS_VECTORS (PASS_N / VEC)
#define PASS_STORES CEIL_DIV(16 * PASS_VECTORS, 32)

// Work-groups go in bands of this many rows of tiles, so that those which run together share rows and columns in cache.
#define BAND 8

#if PATCH

INLINE int tap_rows(int tap) {
  const int y = tap / TAPS_W * INPUT_STEP_H - min(0, (TAPS_H - 1) * INPUT_STEP_H);
  return y * PITCH_W + tap % TAPS_W * INPUT_STEP_W - min(0, (TAPS_W - 1) * INPUT_STEP_W);
}

// Returns where a row of the grid is in A, once the phase's first tap is added; negative where it is padding.
INLINE int patch_row(int product, int row) {
  row += (ORIGIN_H(product % PHASES / PHASES_W) + min(0, (TAPS_H - 1) * INPUT_STEP_H)) * PITCH_W;
  const uint at = row + ORIGIN_W(product % PHASES_W) + min(0, (TAPS_W - 1) * INPUT_STEP_W);
  const uint x = at % PITCH_W, y = at / PITCH_W % PITCH_H, image = at / (PITCH_W * PITCH_H);
  const bool is_pixel = at < GRID_ROWS && y < HEIGHT && x < WIDTH;
  return is_pixel ? ((image * HEIGHT + y) * WIDTH + x) * CHANNELS + group_of(product) * DEPTH : -1;
}

INLINE int output_row(int product, uint row) {
  const uint x = row % PITCH_W, y = row / PITCH_W % PITCH_H, image = row / (PITCH_W * PITCH_H);
  return image < BATCH && y < ROWS && x < COLUMNS ? c_row(product, (image * ROWS + y) * COLUMNS + x) : -1;
}

#else

INLINE int tap_rows(int tap) { return 0; }
INLINE int output_row(int product, int row) { return row < M ? c_row(product, row) : -1; }

#endif

// `rows` are the places of this work-item's rows of A. Whatever lies outside B becomes 0, and outside A `zero`.
INLINE void copy_slab(const global A_TYPE *restrict a, const global B_TYPE *restrict b, local uchar *memory,
                      const place *rows, int product, int m0, int n0, int first, uint slab, uint zero, int parts) {
  const int copy_row = COPIER_ID / (KB / 16), in_slab = COPIER_ID % (KB / 16) * (16 / OPERAND_BYTES);
  local uchar *to = memory + SWIZZLED((int)COPIER_ID * 16);
#if PATCH
  const int depth = slab / TAPS * SLAB_K + in_slab, k = slab % TAPS * DEPTH + depth;
  const bool has_k = DEPTH % SLAB_K == 0 || depth < DEPTH;
  if (slab % TAPS == 0) {
#if KEPT_ROWS == COPIES(PATCH)
    UNROLL for (int i = 0; i < COPIES(PATCH); i++) {
      const int from = rows[i].offset;
#else
    _Pragma("unroll 4") for (int i = 0; i < COPIES(PATCH); i++) {
      const int from = patch_row(product, m0 + copy_row + i * COPY_ROWS);
#endif
      const bool is_present = has_k && from >= 0;
      if (IS_COPIED(i, PATCH)) COPY_A(to + A_AT(slab) + i * THREADS * 16, a + (is_present ? from + depth : 0), is_present);
    }
  }
#else
  const uint k = (first + slab) * SLAB_K + in_slab;
  const bool has_k = K % (SLAB_K * SPLIT) == 0 || k < K;
  const place tap = tap_place(product, TAPS > 1 ? k / DEPTH : 0);
  const int along = tap.offset + (TAPS > 1 ? k % DEPTH : k);
  UNROLL for (int i = 0; i < COPIES(TILE_M); i++) {
    const bool is_present = has_k && is_inside(rows[i], tap);
    if (IS_COPIED(i, TILE_M))
      COPY_A(to + A_AT(slab) + i * THREADS * 16, a + (is_present ? rows[i].offset + along : 0), is_present);
  }
#endif
  UNROLL for (int i = 0; i < COPIES(TILE_N) * (parts & COPYING); i++) {
    const uint row = copy_row + i * COPY_ROWS;
    const int n = n0 + (TRANSPOSE_B ? row : row / SLAB_K * SLAB_K + in_slab), own_k = TRANSPOSE_B ? k : k - in_slab + row % SLAB_K;
    const bool is_present = (TRANSPOSE_B ? has_k : K % (SLAB_K * SPLIT) == 0 || own_k < K) && (N % TILE_N == 0 || n < N);
    if (IS_COPIED(i, TILE_N))
      copy_chunk(to + B_AT(slab) + i * THREADS * 16, b + (is_present ? b_column(product, n) + own_k * B_STEP : 0), is_present);
  }
}

#if QUANTIZED
// Neighbours start at different chunks of their rows, and so on different banks.
INLINE void add_rows(uint *row_sums, const local uchar *slab, uint zero) {
  UNROLL for (int i = 0; i < SUMMED_ROWS; i++) {
    const uint row = min((uint)COPIER_ID + i * THREADS, A_ROWS - 1u);
    if (A_ROWS < THREADS && COPIER_ID >= A_ROWS) continue;
    uint2 sums = (uint2)(row_sums[i], -(KB * zero));
    UNROLL for (int j = 0; j < KB / 16; j++) {
      const uint4 words = *(const local uint4 *)(slab + row * KB + (j ^ row * KB / 128 % (KB / 16)) * 16);
      sums = (uint2)(add_bytes(words.x, add_bytes(words.y, sums.x)), add_bytes(words.z, add_bytes(words.w, sums.y)));
    }
    row_sums[i] = sums.x + sums.y;
  }
}

INLINE void fetch_columns(EPILOGUE_PARAMETERS local uintv *to, int product, int n0) {
  UNROLL for (int i = 0; i < CEIL_DIV(TILE_N / VEC, THREADS); i++) {
    const int at = COPIER_ID + i * THREADS;
    if (at >= TILE_N / VEC) continue;
    const channels own = read_columns(EPILOGUE_ARGUMENTS product, n0 + at * VEC);
    to[2 * TILE_N / VEC + at] = weight_zeros(w_zero, product, n0 + at * VEC);
    to[at] = own.offset, to[TILE_N / VEC + at] = WIDE(as_uint)(own.scale);
  }
}

// Of a row of the tile, over all its taps.
INLINE uint row_sum(const local uchar *memory, int row) {
  uint sum = 0;
  UNROLL for (int tap = 0; tap < (PATCH ? TAPS : 1); tap++) sum += ((const local uint *)(memory + ROW_SUMS_AT))[row + tap_rows(tap)];
  return sum;
}
#endif

// Every warp of a work-group runs this, to copy, to multiply, or both. The warp's team starts at `team` in the tile.
INLINE void add_slabs(SUM sums[MR][4 * NR], const global A_TYPE *restrict a, const global B_TYPE *restrict b,
                      EPILOGUE_PARAMETERS local uchar *memory, uint tile, int product, int m0, int n0, int first,
                      int2 team, bool copies, bool multiplies) {
  const uint zero = X_ZERO;
  uint row_sums[SUMMED_ROWS] = {0};
  place rows[KEPT_ROWS];
  UNROLL for (int i = 0; i < KEPT_ROWS; i++) {
    const int row = m0 + (int)COPIER_ID / (KB / 16) + i * COPY_ROWS;
#if PATCH
    rows[i].offset = patch_row(product, row);
#else
    rows[i] = row_place(product, min(row, M - 1));
#endif
  }
  UNROLL for (int slab = 0; slab < AHEAD; slab++) {
    if (copies && slab < SLABS) copy_slab(a, b, memory, rows, product, m0, n0, first, slab, zero, COPYING);
    if (copies) COMMIT_COPIES();
  }
#if QUANTIZED
  if (copies) fetch_columns(EPILOGUE_ARGUMENTS COLUMNS_OF(tile), product, n0);
  UNROLL for (int slab = 0; slab < AHEAD; slab++)
    if (copies && slab < SLABS) copy_slab(a, b, memory, rows, product, m0, n0, first, slab, zero, PADDING);
#endif
  ROLLED for (uint slab = 0; slab < SLABS; slab++) {
    const int a_at = A_AT(slab) + (team.x + tap_rows(slab % TAPS)) * KB, b_at = B_AT(slab) + team.y * KB;
    if (copies) AWAIT_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    // wgmma runs by itself while the copies are issued; mma.sync would hold them up.
    if (multiplies && WGMMA) multiply(sums, memory, a_at, b_at);
    if (copies && slab + AHEAD < SLABS) copy_slab(a, b, memory, rows, product, m0, n0, first, slab + AHEAD, zero, COPYING | PADDING);
    if (copies) COMMIT_COPIES();
#if QUANTIZED
    if (copies && (!PATCH || slab % TAPS == 0)) add_rows(row_sums, memory + A_AT(slab), zero);
#endif
    if (multiplies && !WGMMA) multiply(sums, memory, a_at, b_at);
    if (multiplies) AWAIT_SUMS(OVERLAP);
  }
#if QUANTIZED
  UNROLL for (int i = 0; i < SUMMED_ROWS; i++)
    if (copies && COPIER_ID + i * THREADS < A_ROWS) ((local uint *)(memory + ROW_SUMS_AT))[COPIER_ID + i * THREADS] = row_sums[i];
#endif
  if (multiplies) AWAIT_SUMS(0);
  barrier(CLK_LOCAL_MEM_FENCE);
}

#define PARTIAL_ROW(slice, product, m) ((((slice) * COUNT + (product)) * M + (m)) * N)

#if SPLIT > 1
#define OWN_PARAMETERS const global A_TYPE *restrict a, B_PARAMETER, EPILOGUE_PARAMETERS global SUM *restrict c
#else
#define OWN_PARAMETERS PARAMETERS
#endif
#define OWN_ARGUMENTS a, b, EPILOGUE_ARGUMENTS c
// The partial sums of an 8-bit layer move as the floats that have their bits.
#define AS_VECTOR(T, values) PASTE(PASTE(as_, T), VEC)(values)

INLINE void compute_tile(OWN_PARAMETERS, local uchar *memory, uint tile, bool copies, bool multiplies) {
  const uint group = tile / PHASES, product = get_group_id(2) * PHASES + tile % PHASES;
  const uint band = group / (BAND * TILES_N) * BAND, in_band = group % (BAND * TILES_N);
  const uint band_rows = TILES_M % BAND == 0 || band + BAND <= TILES_M ? BAND : TILES_M % BAND;
  const int m0 = (band + in_band % band_rows) * TILE_M, n0 = in_band / band_rows * TILE_N;
  const int slice = SPLIT > 1 ? get_group_id(1) : 0, lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  const int team_m = warp % WARPS_M / TEAM * (TEAM * MR * 16), team_n = warp / WARPS_M * WARP_N;

  SUM sums[MR][4 * NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) sums[i][e] = 0;
  add_slabs(sums, a, b, EPILOGUE_ARGUMENTS memory, tile, product, m0, n0, slice * SLABS, (int2)(team_m, team_n), copies, multiplies);
#if WARPS_MAY_PART
  if (!multiplies) return;
#endif
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) SETTLE(sums[i][e]);

  // Where the output has its channels first, neighbours take neighbouring rows.
#define KEEPS_COLUMN (C_STEP == 1 || SPLIT > 1)
#define ROW_OF(store) (KEEPS_COLUMN ? (store * 32 + lane) / PASS_VECTORS : lane % 16)
#define COLUMN_OF(store) ((KEEPS_COLUMN ? (store * 32 + lane) % PASS_VECTORS : store * 2 + lane / 16) * VEC)
  local SUM *own = (local SUM *)(memory + SUMS_AT) + warp * (16 * PASS_PITCH);
  UNROLL for (int i = 0; i < MR; i++) {
#if QUANTIZED
    if (multiplies && lane < 16) own[lane * PASS_PITCH + PASS_N] = row_sum(memory, team_m + (i * TEAM + warp % TEAM) * 16 + lane);
#endif
    int outputs[PASS_STORES];
    UNROLL for (int store = 0; store < PASS_STORES; store++) {
      const int m = m0 + team_m + (i * TEAM + warp % TEAM) * 16 + ROW_OF(store);
      outputs[store] = !multiplies ? -1 : SPLIT == 1 ? output_row(product, m) : m < M ? PARTIAL_ROW(slice, product, m) : -1;
    }
    UNROLL for (int pass = 0; pass < WARP_N; pass += PASS_N) {
      UNROLL for (int e = 0; e < PASS_N / 2; e += 2)
        *(local PASTE(SUM, 2) *)(own + (lane / 4 + e % 4 * 4) * PASS_PITCH + e / 4 * 8 + lane % 4 * 2) =
            (PASTE(SUM, 2))(sums[i][pass / 2 + e], sums[i][pass / 2 + e + 1]);
      WARP_BARRIER();
#if QUANTIZED
      channels column = read_channels(EPILOGUE_ARGUMENTS 0, 0, 1, false);
      uintv zeros;
#endif
      UNROLL for (int store = 0; store < PASS_STORES; store++) {
        sumv values = *(const local sumv *)(own + ROW_OF(store) * PASS_PITCH + COLUMN_OF(store));
        const int n = n0 + team_n + pass + COLUMN_OF(store);
#if QUANTIZED
        if (store == 0 || !KEEPS_COLUMN) {
          const local uintv *kept = COLUMNS_OF(tile) + (multiplies ? n - n0 : 0) / VEC;
          column.offset = kept[0], column.scale = WIDE(as_float)(kept[TILE_N / VEC]), zeros = kept[2 * TILE_N / VEC];
        }
        values -= zeros * own[ROW_OF(store) * PASS_PITCH + PASS_N];
#endif
#if SPLIT > 1
        if (outputs[store] >= 0 && n < N)
          STORE_AS(float, VEC, AS_VECTOR(float, values), (global float *)c + outputs[store] + n, LANES(VEC, n, N), N % VEC == 0);
#elif QUANTIZED
        store_columns(values, column, c, outputs[store], n);
#else
        store_sums(values, EPILOGUE_ARGUMENTS c, product, outputs[store], n);
#endif
      }
      WARP_BARRIER();
    }
  }
}

INLINE void compute_tiles(OWN_PARAMETERS, local uchar *memory, bool copies, bool multiplies) {
#if REPEATS > 1
  ROLLED for (uint tile = get_group_id(0); tile < TILES_M * TILES_N * PHASES; tile += get_num_groups(0))
    compute_tile(OWN_ARGUMENTS, memory, tile, copies, multiplies);
#else
  compute_tile(OWN_ARGUMENTS, memory, get_group_id(0), copies, multiplies);
#endif
}

kernel __attribute__((reqd_work_group_size(32 * (WARPS + COPIERS), 1, 1))) void product(OWN_PARAMETERS) {
  local uint4 chunks[LOCAL_BYTES / 16] __attribute__((aligned(1024)));
  local uchar *memory = (local uchar *)chunks;
  OPEN_UNITS();
  const bool multiplies = !COPIERS || get_local_id(0) / 32 < WARPS;
#if WARPS_MAY_PART
  // Apart, each kind of warp has all the registers to itself.
  if (multiplies) compute_tiles(OWN_ARGUMENTS, memory, !COPIERS, true);
  else compute_tiles(OWN_ARGUMENTS, memory, true, false);
#else
  compute_tiles(OWN_ARGUMENTS, memory, !COPIERS || !multiplies, multiplies);
#endif
}

#if SPLIT > 1
kernel void add_partial_sums(const global float *restrict partial, EPILOGUE_PARAMETERS global C_TYPE *restrict c) {
  const int at = get_global_id(0), n = at % CEIL_DIV(N, VEC) * VEC;
  const int m = at / CEIL_DIV(N, VEC) % M, product = at / (CEIL_DIV(N, VEC) * M);
  if (product >= COUNT) return;
  sumv sums = 0;
  UNROLL for (int slice = 0; slice < SPLIT; slice++)
    sums += AS_VECTOR(SUM, LOAD_AS(float, VEC, partial + PARTIAL_ROW(slice, product, m) + n, LANES(VEC, n, N), N % VEC == 0));
  store_sums(sums, EPILOGUE_ARGUMENTS c, product, c_row(product, m), n);
}
#endif
