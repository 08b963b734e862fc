// Reading a tile's *addends*, which are its bias and its residual. matrix_units.cl lists the macros.
//
// A read takes as long as several slabs do, so it should not begin only when the sums need it. There are three ways:
//
//     TRAYS            the addends are copied to local memory while the slabs are multiplied. See trays.cl
//     EARLY_ADDENDS    the sums start from them
//     otherwise        they are read as the sums leave, a pass at a time

// The slab after which a warp fetches its addends for TRAYS; or 0, before the first. A later one keeps the residual
// from delaying the first slabs, for which everything waits.
#define FETCH_SLAB (RESIDUAL && SIGNALS && !PATCH && CREWS == 1 && SLABS >= 4 ? SLABS / 3 : 0)

// A work-item that reads a residual, stores, and only then reads the next has one read under way at a time, and waits
// for memory at each. So where the residual's rows are whole vectors, it comes in two early steps: the copiers call a
// tile's part into the L2 cache, and a work-item reads all its vectors of a pass before it stores any.
#if RESIDUAL && !SECOND_LAUNCH && C_STEP == 1 && !RESIDUAL_PIXELS && N % VEC == 0
#define EARLY_RESIDUAL (!EARLY_ADDENDS)
// Copiers are a tile ahead only where they repeat. Otherwise the first two ways read as early as they could.
#define PREFETCHES_RESIDUAL (TRAYS ? !FETCH_SLAB && REPEATS > 1 : EARLY_ADDENDS ? REPEATS > 1 : !JOIN)
// The columns in a cache line of 128 bytes, and the lines in a row of a tile.
#define LINE_COLUMNS (128 / (HALF ? 2 : 4))
#define ROW_LINES CEIL_DIV(TILE_N, LINE_COLUMNS)

INLINE void prefetch_residual(M_PARAMETER const global storage *restrict residual, int product, int m0, int n0) {
  ROLLED for (int line = COPIER_ID; line < TILE_M * ROW_LINES; line += THREADS) {
    const int row = output_row(M_ARGUMENT product, m0 + line / ROW_LINES);
    const int n = n0 + line % ROW_LINES * LINE_COLUMNS;
    if (row >= 0 && n < N) PREFETCH(residual + row + n);
  }
}

// Returns the residual and the bias of VEC columns from n on. A vector that is dropped reads one that exists, since
// a branch would make each read wait for the one before.
INLINE floatv read_addends(EPILOGUE_PARAMETERS int product, int row, int n) {
  n = min(n, N - VEC);
  return BIASED(VEC, LOAD(VEC, residual + max(row, 0) + n, VEC, true), group_of(product) * N + n, VEC, true);
}
#endif

#if EARLY_ADDENDS

// Returns the bias and the residual of two columns from n on. A pair that is dropped reads one that exists.
INLINE float2 read_pair(EPILOGUE_PARAMETERS int product, int row, int n) {
  n = N % TILE_N == 0 ? n : min(n, N - 2);
  const float2 zero = -0.0f;
  return BIASED(2, WITH_RESIDUAL(2, zero, max(row, 0) + n, 1, 2, true), group_of(product) * N + n, 2, true);
}

// Sets a warp's sums to their bias and residual. All these reads are under way at once, beside the first copies.
INLINE void start_from_addends(SUM sums[MR][4 * NR], M_PARAMETER EPILOGUE_PARAMETERS int product, int2 corner,
                               int2 team) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 2 * NR; e++) {
    const int top = (i * TEAM + warp % TEAM) * 16;
    const int m = corner.x + team.x + (SWAPPED ? e / 2 * 8 + lane % 4 * 2 + e % 2 : top + lane / 4 + e % 2 * 8);
    const int n = corner.y + (SWAPPED ? paired_column(team.y + top) : team.y + e / 2 * 8 + lane % 4 * 2);
    const float2 pair = read_pair(EPILOGUE_ARGUMENTS product, output_row(M_ARGUMENT product, m), n);
    const int first = SWAPPED ? e / 2 * 4 + e % 2 : 2 * e;
    sums[i][first] = pair.x;
    sums[i][first + (SWAPPED ? 2 : 1)] = pair.y;
  }
}

#endif
