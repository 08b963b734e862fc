// Storing a warp's rows. matrix_units.cl lists the macros.

#define OUTPUT_PARAMETERS global half *restrict y
#define OUTPUT_ARGUMENTS y

// The chunks of 16 bytes in a row.
#define ROW_CHUNKS (HEAD_SIZE / 8)

// A lane has only two neighbouring columns of a row. So a warp writes its finished halves over its own rows of Q, and
// each lane reads whole chunks back.
INLINE void store_rows(const float *sums, const Softmax *softmax, const Tile *tile, local uchar *memory,
                       OUTPUT_PARAMETERS) {
  const int top = 16 * WARP;
  float factors[2];
  UNROLL for (int row = 0; row < 2; row++) {
    const float total = whole_total(softmax, row, memory);
    factors[row] = total == 0 ? 0 : native_recip(total);
  }

  // An instruction that reads Q from local memory is the whole team's, so all of the team must have finished.
  if (WGMMA && !Q_REGISTERS) {
    if (SIGNALS) MEET(TEAM_BARRIER(WARP / TEAM), 32 * TEAM);
    else barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (!IS_DOUBLE) UNROLL for (int e = 0; e < HEAD_SIZE / 2; e += 2) {
    const int at = PLACE(TILE_ROWS, top + IN_WARP(ROW_OF(e)), COLUMN_OF(e));
    const float factor = factors[ROW_OF(e)];
    *(local uint *)(memory + SWIZZLED(at)) = pack_halves(sums[e] * factor, sums[e + 1] * factor);
  }
  WARP_BARRIER();

  const int queries = tile->queries;
  global half *first = Y_AT(tile->batch, 0, tile->kv_head * GROUP);
  UNROLL for (int i = 0; i < CEIL_DIV(16 * ROW_CHUNKS, 32); i++) {
    const uint chunk = 32 * i + LANE;
    const uint in_tile = top + chunk / ROW_CHUNKS;
    const uint column = chunk % ROW_CHUNKS * 8;
    const uint row = tile->first_row + in_tile;
    if (IS_DOUBLE || chunk >= 16 * ROW_CHUNKS || row >= queries * GROUP) continue;

    const uint4 halves = *(const local uint4 *)(memory + SWIZZLED(PLACE(TILE_ROWS, in_tile, column)));
    *(global uint4 *)(first + (row_offset(row, Y_PITCH) + column)) = halves;
  }
}
