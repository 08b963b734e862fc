// The sizes of a tile, the places of its slabs in the ring, and the rows of a patch. matrix_units.cl lists the macros.
//
// Without a PATCH, a convolution's input is copied again for each tap. With one, the product's rows run over a padded
// grid of PITCH_H x PITCH_W cells for each image, so that a tap is the same offset for every row. For a 3 x 3 filter
// on images that are 4 wide, PITCH_W is 5:
//
//     x x x x .       x  a pixel
//     x x x x .       .  padding. One gap serves the right of its own row and the left of the next
//     . . . . .       From the first tap, the nine are 0 1 2, 5 6 7 and 10 11 12 rows on
//
// A tile then copies TILE_M + 12 rows of A once for each *block* of channels, and multiplies them under all nine taps.
// Rows that are no output are computed too, and dropped.

#define WARPS (WARPS_M * WARPS_N)
#define TILE_M (SWAPPED || FLIPPED ? WARPS_N * WARP_N : WARPS_M * MR * 16)
#define TILE_N (SWAPPED || FLIPPED ? WARPS_M * MR * 16 : WARPS_N * WARP_N)
#define TILES_M CEIL_DIV(GRID_ROWS, TILE_M)
#define TILES_N CEIL_DIV(N, TILE_N)

// The slice of K that this work-group sums, and the slabs in it. With a patch, each block has a slab for each tap.
#define SLICE (SPLIT > 1 ? get_group_id(1) : 0)
#define BLOCKS CEIL_DIV(DEPTH, SLAB_K)
#define SLABS (PATCH ? BLOCKS * TAPS : CEIL_DIV(K, SLAB_K * SPLIT))

// A slab of a tile, and its place in the ring. A patch has two slots of its own, each for TAPS slabs.
typedef struct {
  uint slab;              // counted from the first of this slice of K
  uint block, tap;        // with a patch, its block of channels and its tap; otherwise 0
  uint slot, round;       // the slot, and how often it has been used before
  uint patch_slot;
} cursor;

// Returns the cursor of a slab, where the ring has run on through so many tiles before.
INLINE cursor cursor_at(uint slab, uint tiles) {
  const uint turn = tiles * SLABS + slab;
  const uint block = PATCH ? slab / TAPS : 0, tap = PATCH ? slab % TAPS : 0;
  return (cursor){slab, block, tap, turn % STAGES, turn / STAGES, turn / TAPS % 2};
}

// Returns the next slab's. It only counts, since a warp takes longer over those divisions than over a small slab.
INLINE cursor next_cursor(cursor at) {
  const bool ends_block = PATCH && at.tap == TAPS - 1;
  const bool ends_round = at.slot == STAGES - 1;
  return (cursor){at.slab + 1, at.block + ends_block, ends_block || !PATCH ? 0 : at.tap + 1,
                  ends_round ? 0 : at.slot + 1, at.round + ends_round, at.patch_slot ^ ends_block};
}

// Where a cursor's slots are, in bytes.
#define A_ROWS (PATCH ? PATCH : TILE_M)
#define SLOT_BYTES(rows) (CEIL_DIV((rows) * KB, 1024) * 1024)
#if CODES
#define B_CHUNKS (TILE_N / 16 * RECORD_WORDS / 4)
#define B_AT(at) ((at).slot * (CEIL_DIV(B_CHUNKS * 16, 1024) * 1024))
#else
#define B_AT(at) ((at).slot * SLOT_BYTES(TILE_N))
#endif
#define A_AT(at) (B_BYTES + (PATCH ? (at).patch_slot : (at).slot) * SLOT_BYTES(A_ROWS))

#if PATCH

// Returns how many rows into the patch a tap starts. A transposed convolution's taps step backwards.
INLINE int tap_rows(int tap) {
  const int y = tap / TAPS_W * INPUT_STEP_H - min(0, (TAPS_H - 1) * INPUT_STEP_H);
  return y * PITCH_W + tap % TAPS_W * INPUT_STEP_W - min(0, (TAPS_W - 1) * INPUT_STEP_W);
}

// Returns where a row of the grid is in A, once the phase's first tap is added; negative where it is padding.
INLINE int patch_row(int product, int row) {
  row += (ORIGIN_H(product % PHASES / PHASES_W) + min(0, (TAPS_H - 1) * INPUT_STEP_H)) * PITCH_W;
  const uint at = row + ORIGIN_W(product % PHASES_W) + min(0, (TAPS_W - 1) * INPUT_STEP_W);
  const uint x = at % PITCH_W;
  const uint y = at / PITCH_W % PITCH_H;
  const uint image = at / (PITCH_W * PITCH_H);
  const bool is_pixel = at < GRID_ROWS && y < HEIGHT && x < WIDTH;
  return is_pixel ? ((image * HEIGHT + y) * WIDTH + x) * CHANNELS + group_of(product) * DEPTH : -1;
}

// Returns where a row of the grid is in C; negative where it is no output.
INLINE int output_row(M_PARAMETER int product, uint row) {
  const uint x = row % PITCH_W;
  const uint y = row / PITCH_W % PITCH_H;
  const uint image = row / (PITCH_W * PITCH_H);
  return image < BATCH && y < ROWS && x < COLUMNS ? c_row(M_ARGUMENT product, (image * ROWS + y) * COLUMNS + x) : -1;
}

#else

INLINE int tap_rows(int tap) { return 0; }
INLINE int output_row(M_PARAMETER int product, int row) { return row < M ? c_row(M_ARGUMENT product, row) : -1; }

#endif
