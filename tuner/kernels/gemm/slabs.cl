// A tile's sums on matrix units. The rows of A and B are whole chunks of 16 bytes, and slabs of them are copied into a
// ring in local memory ahead of their use. matrix.cl lists the macros.
//
// With a PATCH, rows run over a grid of PITCH_H x PITCH_W for each image. It has room for the padding, so a tap is one
// offset for every row. Rows outside the output are computed and dropped.
//
// Where SIGNALS is 1, the copiers and the other warps tell each other of each slab that is copied or read, and the ring
// runs on from one tile to the next. Otherwise all warps meet at a barrier for each slab, and each tile starts the ring.
// A slab's `turn` counts from that start.
//
// An 8-bit layer also needs each row's sum of x - x_zero. The copiers add it up from local memory, once for each row
// that they copy, and leave it at ROW_SUMS_AT. They fetch its columns' constants too, while the first slab is on its way.

#define WARPS (WARPS_M * WARPS_N)
#define THREADS (32 * (COPIERS ? COPIERS : WARPS))
#define COPIER_ID (get_local_id(0) % THREADS)
#define TILE_M (SWAPPED ? WARPS_N * WARP_N : WARPS_M * MR * 16)
#define TILE_N (SWAPPED ? WARPS_M * MR * 16 : WARPS_N * WARP_N)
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

// A copy's address should take no wide multiplication, which is slow beside wgmma. So A_OFFSET is uint where A's bytes allow.
// An absent chunk's address is not used, and may be anywhere.
#define A_CHUNK(at) ((const global uchar *)a + (A_OFFSET)(at) * OPERAND_BYTES)

#define A_ROWS (PATCH ? PATCH : TILE_M)
#define SUMMED_ROWS CEIL_DIV(A_ROWS, THREADS)
#if QUANTIZED
#define COPY_A(to, from, is_present) \
  { if (parts & COPYING) copy_present(to, from, is_present); if (parts & PADDING && !(is_present)) *(local uint4 *)(to) = (zero & 255) * 0x01010101u; }
// Each column's offset, scale and weights' zero point. One tile's are read while the next one's are written.
#define COLUMNS_OF(repeat) ((local uintv *)(memory + COLUMNS_AT) + (repeat) % 2 * (3 * TILE_N / VEC))
#else
#define COPY_A copy_chunk
#define X_ZERO 0
#endif
// The padding waits for the zero point to be read, so a tile's first copies all begin before any of it is written.
enum { COPYING = 1, PADDING = 2 };

#define REGION(rows) (CEIL_DIV((rows) * KB, 1024) * 1024)
#define B_AT(turn) ((turn) % STAGES * REGION(TILE_N))
#define A_AT(turn) (B_BYTES + (PATCH ? (turn) / TAPS % 2 * REGION(PATCH) : (turn) % STAGES * REGION(TILE_M)))
#define COPIED_SIGNAL(turn) ((local ulong *)(memory + SIGNALS_AT) + (turn) % STAGES)
#define READ_SIGNAL(turn) (COPIED_SIGNAL(turn) + STAGES)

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
                      const place *rows, int product, int m0, int n0, int first, uint slab, uint turn, uint zero, int parts) {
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
      if (IS_COPIED(i, PATCH)) COPY_A(to + A_AT(turn) + i * THREADS * 16, A_CHUNK(from + depth), has_k && from >= 0);
    }
  }
#else
  const uint k = (first + slab) * SLAB_K + in_slab;
  const bool has_k = K % (SLAB_K * SPLIT) == 0 || k < K;
  const place tap = tap_place(product, TAPS > 1 ? k / DEPTH : 0);
  const int along = tap.offset + (TAPS > 1 ? k % DEPTH : k);
  UNROLL for (int i = 0; i < COPIES(TILE_M); i++) {
    const bool is_present = has_k && is_inside(rows[i], tap);
    if (IS_COPIED(i, TILE_M)) COPY_A(to + A_AT(turn) + i * THREADS * 16, A_CHUNK(rows[i].offset + along), is_present);
  }
#endif
  // B's chunks are placed from this work-item's first, by steps that are mostly constants.
  const int n = n0 + (TRANSPOSE_B ? copy_row : copy_row / SLAB_K * SLAB_K + in_slab);
  const int own_k = TRANSPOSE_B ? k : k - in_slab + copy_row % SLAB_K, carried = SLAB_K % COPY_ROWS ? copy_row % SLAB_K : 0;
  b += b_column(product, n) + (long)own_k * B_STEP;
  UNROLL for (int i = 0; i < COPIES(TILE_N) * (parts & COPYING); i++) {
    const int row = carried + i * COPY_ROWS;
    const int more_n = TRANSPOSE_B ? i * COPY_ROWS : row / SLAB_K * SLAB_K, more_k = TRANSPOSE_B ? 0 : row % SLAB_K - carried;
    const bool has_own_k = TRANSPOSE_B ? has_k : K % (SLAB_K * SPLIT) == 0 || own_k + more_k < K;
    const long step = TRANSPOSE_B ? (long)more_n * K : more_n + (long)more_k * N;
    if (IS_COPIED(i, TILE_N))
      copy_chunk(to + B_AT(turn) + i * THREADS * 16, b + step, has_own_k && (N % TILE_N == 0 || n + more_n < N));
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

INLINE void multiply_slab(SUM sums[MR][4 * NR], const local uchar *memory, int2 team, uint slab, uint turn, int first, int stop) {
  const int a = A_AT(turn) + (team.x + tap_rows(slab % TAPS)) * KB;
  if (SWAPPED) multiply(sums, memory + B_AT(turn), team.y * KB, a - B_AT(turn), first, stop);
  else multiply(sums, memory, a, B_AT(turn) + team.y * KB, first, stop);
}

INLINE void start_signals(local uchar *memory) {
  const int stage = get_local_id(0);
  if (stage < STAGES) START_SIGNAL(COPIED_SIGNAL(stage), THREADS);
  if (stage < STAGES) START_SIGNAL(READ_SIGNAL(stage), WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Every warp of a work-group runs this, to copy, to multiply, or both. The warp's team starts at `team` in the tile.
INLINE void add_slabs(SUM sums[MR][4 * NR], const global A_TYPE *restrict a, const global B_TYPE *restrict b,
                      EPILOGUE_PARAMETERS local uchar *memory, uint repeat, int product, int m0, int n0, int first,
                      int2 team, bool copies, bool multiplies) {
  place rows[KEPT_ROWS];
  UNROLL for (int i = 0; i < KEPT_ROWS; i++) {
    const int row = m0 + (int)COPIER_ID / (KB / 16) + i * COPY_ROWS;
#if PATCH
    rows[i].offset = patch_row(product, row);
#else
    rows[i] = row_place(product, min(row, M - 1));
#endif
  }
  const uint zero = X_ZERO;
#define COPY_SLAB(slab, turn, parts) copy_slab(a, b, memory, rows, product, m0, n0, first, slab, turn, zero, parts)
#if SIGNALS
  ROLLED for (uint slab = 0; slab < SLABS; slab++) {
    // A copy overwrites the slab that is `behind` turns older, and a patch overwrites the last but one.
    const uint turn = repeat * SLABS + slab, behind = PATCH && slab % TAPS == 0 ? min(STAGES, TAPS + 1) : STAGES;
    if (copies) {
      if (turn >= behind) AWAIT_READ(READ_SIGNAL(turn - behind), (turn - behind) / STAGES);
      COPY_SLAB(slab, turn, COPYING);
      SIGNAL_COPIED(COPIED_SIGNAL(turn));
    }
    AWAIT_COPIED(COPIED_SIGNAL(turn), turn / STAGES, multiplies);
    if (multiplies) {
      // Where each step waits for the one before, the last slab has been read as soon as this one has begun.
      const int early_steps = SWAPPED && OVERLAP ? 1 : STEPS;
      multiply_slab(sums, memory, team, slab, turn, 0, early_steps);
      AWAIT_SUMS(OVERLAP);
      SIGNAL_READ(READ_SIGNAL(turn - OVERLAP), slab >= OVERLAP);
      if (early_steps < STEPS) multiply_slab(sums, memory, team, slab, turn, early_steps, STEPS);
    }
  }
  if (multiplies) AWAIT_SUMS(0);
  if (multiplies && OVERLAP) SIGNAL_READ(READ_SIGNAL((repeat + 1) * SLABS - 1), true);
  // After a work-group's only tile, the sums go out through the ring's memory.
  if (REPEATS == 1) barrier(CLK_LOCAL_MEM_FENCE);
#else
  uint row_sums[SUMMED_ROWS] = {0};
  UNROLL for (int slab = 0; slab < AHEAD; slab++) {
    if (copies && slab < SLABS) COPY_SLAB(slab, slab, COPYING);
    if (copies) COMMIT_COPIES();
  }
#if QUANTIZED
  if (copies) fetch_columns(EPILOGUE_ARGUMENTS COLUMNS_OF(repeat), product, n0);
  UNROLL for (int slab = 0; slab < AHEAD; slab++) if (copies && slab < SLABS) COPY_SLAB(slab, slab, PADDING);
#endif
  ROLLED for (uint slab = 0; slab < SLABS; slab++) {
    if (copies) AWAIT_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    // wgmma runs by itself while the copies are issued; mma.sync would hold them up.
    if (multiplies && WGMMA) multiply_slab(sums, memory, team, slab, slab, 0, STEPS);
    if (copies && slab + AHEAD < SLABS) COPY_SLAB(slab + AHEAD, slab + AHEAD, COPYING | PADDING);
    if (copies) COMMIT_COPIES();
#if QUANTIZED
    if (copies && (!PATCH || slab % TAPS == 0)) add_rows(row_sums, memory + A_AT(slab), zero);
#endif
    if (multiplies && !WGMMA) multiply_slab(sums, memory, team, slab, slab, 0, STEPS);
    if (multiplies) AWAIT_SUMS(OVERLAP);
  }
#if QUANTIZED
  UNROLL for (int i = 0; i < SUMMED_ROWS; i++)
    if (copies && COPIER_ID + i * THREADS < A_ROWS) ((local uint *)(memory + ROW_SUMS_AT))[COPIER_ID + i * THREADS] = row_sums[i];
#endif
  if (multiplies) AWAIT_SUMS(0);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
