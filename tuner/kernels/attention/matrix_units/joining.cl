// Joining a tile's parts into y, in the launch that makes them. matrix_units.cl lists the macros.
//
//   arrivals   uint [tiles]: how many of a tile's parts are written. It is 0 before and after each launch
//
// Each work-group counts itself in once its part is written, and the last one joins them all. None waits for another.

#define QUADS (HEAD_SIZE / 4)
// The parts that a work-item reads before it uses any, since it is bound by the wait for them.
#define IN_FLIGHT 16

INLINE void meet_teams(void) {
  if (SIGNALS) MEET(JOIN_BARRIER, 32 * WARPS);
  else barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

// Says whether this work-group's part is the tile's last. The answer passes through Q's place, which is free by then.
INLINE bool arrives_last(global uint *arrivals, local uchar *memory) {
  local uint *earlier = (local uint *)memory;
  meet_teams();
  if (get_local_id(0) == 0) *earlier = count_in(arrivals + get_group_id(0), PART_COUNT);
  meet_teams();
  return *earlier == PART_COUNT - 1;
}

// Merges up to IN_FLIGHT parts, from `first` on, into a quad's whole. `left` counts all that remain.
INLINE Partial merged_batch(Partial whole, global float *first, int left, int quad) {
  float4 sums[IN_FLIGHT];
  float2 statistics[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
    global float *part = first + min(i, left - 1) * PART_FLOATS;
    statistics[i] = read_published2(part + HEAD_SIZE);
    sums[i] = read_published4(part + 4 * quad);
  }

  float peak = whole.peak;
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) peak = fmax(peak, statistics[i].x);

  const float decay = weight_of(whole.peak, peak);
  Partial both = {whole.sums * decay, peak, whole.total * decay};
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
    const float weight = i < left ? weight_of(statistics[i].x, peak) : 0.0f;
    both.sums += sums[i] * weight;
    both.total += statistics[i].y * weight;
  }
  return both;
}

INLINE void join_if_last(const Tile *tile, local uchar *memory, OUTPUT_PARAMETERS) {
  if (!arrives_last(arrivals, memory) || IS_DOUBLE) return;

  const int queries = tile->queries;
  const int part_count = PART_COUNT;
  const int quad_count = min(TILE_ROWS, ALL_ROWS - tile->first_row) * QUADS;
  ROLLED for (int place = get_local_id(0); place < quad_count; place += 32 * WARPS) {
    const int row = tile->first_row + place / QUADS;
    const int head = HEAD_OF(row, tile->kv_head);
    const int quad = place % QUADS;

    Partial whole = empty_partial();
    ROLLED for (int part = 0; part < part_count; part += IN_FLIGHT)
      whole = merged_batch(whole, PART_AT(tile->batch, QUERY_OF(row), head, part), part_count - part, quad);
    STORE(4, whole.sums * FACTOR_OF(whole.total), Y_AT(tile->batch, QUERY_OF(row), head) + 4 * quad, 4, true);
  }
}
