// Storing the sums with TRAYS, where C is rows of halves. matrix_units.cl lists the macros.
//
// A *tray* is local memory with room for all of a warp's outputs, so that its whole residual can be on its way at once:
//
//     while the slabs are multiplied      after the last slab
//
//     residual --copy--> tray             sums + bias + tray --activation--> tray --chunks of rows--> C
//     bias ------copy--> a row of its own
//
// Sums enter it a *square* of two fragments at a time. Where the product is FLIPPED, a square is transposed on its way.
// A warp's sums are then only 16 columns wide, so a team shares one tray, and each warp moves a quarter of its rows:
//
//     not FLIPPED: whose sums, and who moves them      FLIPPED, with MR = 1: whose sums      who moves them
//
//         0 0 0 0 0 0                                      0 1 2 3                           0 0 0 0
//         1 1 1 1 1 1                                      0 1 2 3                           1 1 1 1
//         ...                                              ...                               ...

#define OWN_WARP ((uint)get_local_id(0) / 32 % (CREWS * WARPS))
#define IN_TEAM ((int)get_local_id(0) / 32 % TEAM)

// MOVED_ROWS        the rows that a warp moves between a tray and global memory
// TILE_ROW(row)     where one of those is, from its team's first row in the tile
// SQUARE_AT(i, j)   where in the trays the fragments (i, j) and (i, j + 1) go
#if FLIPPED
#define TRAY_COLUMNS (TEAM * 16 * MR)
#define MOVED_ROWS (WARP_N / TEAM)
#define TILE_ROW(row) (IN_TEAM * MOVED_ROWS + (row))
#define SQUARE_AT(i, j) ((OWN_WARP / TEAM * WARP_N + (j) * 8) * TRAY_PITCH + ((i) * TEAM + IN_TEAM) * 16)
#define TRAY_BARRIER() TEAM_BARRIER(OWN_WARP / TEAM)
#else
#define TRAY_COLUMNS WARP_N
#define MOVED_ROWS (16 * MR)
#define TILE_ROW(row) (((row) / 16 * TEAM + IN_TEAM) * 16 + (row) % 16)
#define SQUARE_AT(i, j) ((OWN_WARP * MR + (i)) * 16 * TRAY_PITCH + (j) * 8)
#define TRAY_BARRIER() WARP_BARRIER()
#endif

// The 8 further columns spread the rows over the banks.
#define TRAY_PITCH (TRAY_COLUMNS + 8)
#define ALL_TRAYS ((local ushort *)(memory + SUMS_AT))
#define OWN_ROWS (ALL_TRAYS + OWN_WARP * (MOVED_ROWS * TRAY_PITCH))
#define OWN_BIAS ((local ushort *)(memory + BIAS_AT) + OWN_WARP * TRAY_COLUMNS)
// Eight lanes move 64 columns of a row at a time, and the last of those may be past the tray.
#define IS_IN_TRAY(column, lane) ((column) + 64 <= TRAY_COLUMNS || (column) + (lane) % 8 * 8 < TRAY_COLUMNS)

// Starts the copies of a warp's bias and residual. Its team starts at `team` in the tile at `corner` of C.
INLINE void fetch_addends(M_PARAMETER EPILOGUE_PARAMETERS local uchar *memory, int product, int2 corner, int2 team) {
  const int lane = get_local_id(0) % 32;
  const int2 start = corner + team;
#if BIAS
  if (lane * 8 < TRAY_COLUMNS)
    copy_chunk((local uchar *)(OWN_BIAS + lane * 8), bias + group_of(product) * N + start.y + lane * 8,
               start.y + lane * 8 < N);
#endif

#if RESIDUAL
  const int n = start.y + lane % 8 * 8;
  UNROLL for (int top = 0; top < MOVED_ROWS; top += 4) {
    const int row = output_row(M_ARGUMENT product, start.x + TILE_ROW(top) + lane / 8);
    local ushort *to = OWN_ROWS + (top + lane / 8) * TRAY_PITCH + lane % 8 * 8;
    const global storage *from = residual + (row + n);
    UNROLL for (int column = 0; column < TRAY_COLUMNS; column += 64)
      if (IS_IN_TRAY(column, lane))
        copy_chunk((local uchar *)(to + column), from + column, row >= 0 && (N % TILE_N == 0 || n + column < N));
  }
#endif
}

// Returns this work-item's addends of the two fragments from (i, j) on, in the order of its sums. Where the
// product is FLIPPED, all its fragments of one i have the same two biases.
INLINE float8 fetched_addends(const local uchar *memory, int i, int j, float2 flipped_bias) {
  float8 addends = -0.0f;
#if BIAS && FLIPPED
  addends = flipped_bias.xxyyxxyy;
#elif BIAS
  const local ushort *own = OWN_BIAS + j * 8 + get_local_id(0) % 4 * 2;
  const float2 left = read_halves(own), right = read_halves(own + 8);
  addends = (float8)(left, left, right, right);
#endif
#if RESIDUAL
  addends += read_square(ALL_TRAYS + SQUARE_AT(i, j), TRAY_PITCH);
#endif
  return addends;
}

INLINE void store_tile(STORE_PARAMETERS) {
  const int lane = get_local_id(0) % 32;
  const int2 start = corner + team;
  if (BIAS || RESIDUAL) FINISH_COPIES();
  TRAY_BARRIER();

  // Each square's addends are read before the previous square is written, so that no read waits for a write.
  if (multiplies) UNROLL for (int i = 0; i < MR; i++) {
    float2 flipped_bias = 0;
#if BIAS && FLIPPED
    const local half *own_bias = (const local half *)OWN_BIAS + (i * TEAM + IN_TEAM) * 16 + lane / 4;
    flipped_bias = (float2)(vload_half(0, own_bias), vload_half(8, own_bias));
#endif
    float8 addends = fetched_addends(memory, i, 0, flipped_bias);
    UNROLL for (int j = 0; j < NR; j += 2) {
      const SUM *own = sums[i] + 4 * j;
      const float8 values = (float8)(own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]) + addends;
      if (j + 2 < NR) addends = fetched_addends(memory, i, j + 2, flipped_bias);
      write_square(ACTIVATED(8, values), ALL_TRAYS + SQUARE_AT(i, j), TRAY_PITCH);
    }
  }
  TRAY_BARRIER();

  // Store the rows.
  const int n = start.y + lane % 8 * 8;
  if (multiplies) UNROLL for (int top = 0; top < MOVED_ROWS; top += 4) {
    const int row = output_row(M_ARGUMENT product, start.x + TILE_ROW(top) + lane / 8);
    const local ushort *from = OWN_ROWS + (top + lane / 8) * TRAY_PITCH + lane % 8 * 8;
    UNROLL for (int column = 0; column < TRAY_COLUMNS; column += 64) {
      const uint4 chunk = *(const local uint4 *)(from + (IS_IN_TRAY(column, lane) ? column : -(lane % 8 * 8)));
      store_chunk(c + IN_OUTPUT(row) + n + column, chunk,
                  row >= 0 && IS_IN_TRAY(column, lane) && (N % TILE_N == 0 || n + column < N));
    }
  }
  WARP_BARRIER();
}
