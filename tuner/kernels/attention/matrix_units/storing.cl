// Storing a warp's rows: in y, or with SPLIT in the scratch of ../parts.cl. matrix_units.cl lists the macros.

#if SPLIT

#include "../parts.cl"

#if JOIN
#define OUTPUT_PARAMETERS global float *parts, global uint *arrivals, global half *restrict y
#define OUTPUT_ARGUMENTS parts, arrivals, y
#include "joining.cl"
#else
#define OUTPUT_PARAMETERS global float *restrict parts
#define OUTPUT_ARGUMENTS parts
#endif

// Four lanes' pairs of floats fill a sector of 32 bytes, so they go straight from registers.
INLINE void store_rows(const float *sums, const Softmax *softmax, const Tile *tile, local uchar *memory,
                       OUTPUT_PARAMETERS) {
  const int queries = tile->queries;
  const int part_count = PART_COUNT;
  UNROLL for (int row = 0; row < 2; row++) {
    const float total = whole_total(softmax, row, memory);
    const float peak = total == 0 ? NO_PEAK : softmax->peaks[row] * M_LN2_F;
    const int own = own_row(tile, row);

    if (!IS_DOUBLE && own < ALL_ROWS) {
      global float *part = PART_AT(tile->batch, QUERY_OF(own), HEAD_OF(own, tile->kv_head), get_group_id(1));
      UNROLL for (int e = 2 * row; e < HEAD_SIZE / 2; e += 4)
        publish(part + COLUMN_OF(e), (float2)(sums[e], sums[e + 1]));
      publish(part + HEAD_SIZE + COLUMN_OF(0), LANE % 4 ? (float2)(0.0f) : (float2)(peak, total));
    }
  }
#if JOIN
  join_if_last(tile, memory, OUTPUT_ARGUMENTS);
#endif
}

#else

#define OUTPUT_PARAMETERS global half *restrict y
#define OUTPUT_ARGUMENTS y

// The chunks of 16 bytes in a row.
#define ROW_CHUNKS (HEAD_SIZE / 8)

// A lane has only two neighbouring columns of a row. So a warp writes its finished halves over its own rows of Q, and
// each lane reads whole chunks back.
INLINE void store_rows(const float *sums, const Softmax *softmax, const Tile *tile, local uchar *memory,
                       OUTPUT_PARAMETERS) {
  const int top = 16 * tile->warp;
  float factors[2];
  UNROLL for (int row = 0; row < 2; row++) {
    const float total = whole_total(softmax, row, memory);
    factors[row] = total == 0 ? 0 : native_recip(total);
  }

  // An instruction that reads Q from local memory is the whole team's, so all of the team must have finished.
  if (WGMMA && !Q_REGISTERS) {
    if (SIGNALS) MEET(TEAM_BARRIER(tile->warp / TEAM), 32 * TEAM);
    else barrier(CLK_LOCAL_MEM_FENCE);
  }

  // Under the swizzle, a move within a panel's row is an XOR.
  local uchar *slot = memory + QUERIES_AT(tile->repeat);
  const int own = SWIZZLED(PLACE(TILE_ROWS, top + IN_WARP(0), COLUMN_OF(0)));
  if (!IS_DOUBLE) UNROLL for (int e = 0; e < HEAD_SIZE / 2; e += 2) {
    const int move = PLACE(TILE_ROWS, 8 * ROW_OF(e), e / 4 * 8);
    const float factor = factors[ROW_OF(e)];
    *(local uint *)(slot + (own ^ move % KB) + move / KB * KB) = pack_halves(sums[e] * factor, sums[e + 1] * factor);
  }
  WARP_BARRIER();

  const int queries = tile->queries;
  global half *first = Y_AT(tile->batch, 0, tile->kv_head * GROUP);
  UNROLL for (int i = 0; i < CEIL_DIV(16 * ROW_CHUNKS, 32); i++) {
    const uint chunk = 32 * i + LANE;
    const uint in_tile = top + chunk / ROW_CHUNKS % 16;
    const uint column = chunk % ROW_CHUNKS * 8;
    const uint row = tile->first_row + in_tile;

    const uint4 halves = *(const local uint4 *)(slot + SWIZZLED(PLACE(TILE_ROWS, in_tile, column)));
    const bool is_stored = !IS_DOUBLE && chunk < 16 * ROW_CHUNKS && row < ALL_ROWS;
    store_chunk(first + (row_offset(row, Y_PITCH) + column), halves, is_stored);
  }
}

#endif
