// Which rows and keys a work-group computes. matrix_units.cl lists the macros.

// Under CAUSAL, key heads go in bands whose K and V have about this many bytes, which is a third of an H100's L2 cache.
#define BAND_BYTES (16 << 20)

// Where warps may not part, the copiers go through all the steps too, as doubles of the first warps that write nothing.
#define IS_DOUBLE (COPIERS && !SIGNALS && get_local_id(0) >= 32 * WARPS)

#define OWN_WARP uniform_value(get_local_id(0) / 32 % WARPS)
#define PART_COUNT (SPLIT ? (uint)get_num_groups(1) : 1)

typedef struct {
  int batch, kv_head;
  int queries, keys;
  int repeat;        // how many tiles this work-group has computed before it
  int first_turn;    // how many blocks those had
  int warp;          // this work-item's, which has the rows from 16 * warp on
  int first_row;     // of the key head's queries * GROUP
  int first_key;     // of this work-group's part of the keys
  int blocks;        // in that part; at least 1, even if all its keys are hidden
  int common_keys;   // how many keys, from key 0, every row of the tile sees
  float log2_scale;  // turns a score into a power of 2
  // The first query and the first key of this batch and key head.
  const global half *q, *k, *v;
  const global mask_storage *mask;
} Tile;

// Returns how many keys a row sees. Rows past the last see what it does, and are never stored.
INLINE int keys_seen(const Tile *tile, uint row) {
  const int queries = tile->queries, keys = tile->keys;
  return KEYS_SEEN(min((int)(row / GROUP), queries - 1));
}

// Returns where a row is in q or y, from the tile's first head of query 0.
INLINE uint row_offset(uint row, uint pitch) { return row / GROUP * pitch + row % GROUP * HEAD_SIZE; }

// Returns the place, among all tiles, of one that this work-group repeats. Under CAUSAL they get ever shorter, so every
// second round is dealt backwards.
INLINE uint tile_place(uint repeat) {
  const uint groups = get_num_groups(0);
  return repeat * groups + (CAUSAL && repeat % 2 ? groups - 1 - get_group_id(0) : get_group_id(0));
}

// Runs a statement for each of this work-group's tiles, in a function that has INPUT_PARAMETERS.
#if REPEATS
#define FOR_TILES(tile)                                                                          \
  ROLLED for (Tile tile = find_tile(INPUT_ARGUMENTS, 0, 0);                                      \
              tile_place(tile.repeat) < batches * KV_HEADS * CEIL_DIV((uint)ALL_ROWS, TILE_ROWS); \
              tile = find_tile(INPUT_ARGUMENTS, tile.repeat + 1, tile.first_turn + tile.blocks))
#else
#define FOR_TILES(tile) const Tile tile = find_tile(INPUT_ARGUMENTS, 0, 0);
#endif

// Returns one of this work-group's tiles. One past the last is of no use, but harmless.
INLINE Tile find_tile(INPUT_PARAMETERS, int repeat, int first_turn) {
  const uint tiles = CEIL_DIV((uint)ALL_ROWS, TILE_ROWS);
  const uint place = REPEATS ? min(tile_place(repeat), batches * KV_HEADS * tiles - 1) : get_group_id(0);
#if CAUSAL
  // Later rows see more keys. A band's longest tiles go first, so that short ones fill the gaps at the end.
  const uint key_heads = batches * KV_HEADS;
  const uint most_heads = clamp(BAND_BYTES / (4 * HEAD_SIZE) / (uint)keys, 1u, key_heads);
  const uint first_head = place / (most_heads * tiles) * most_heads;
  const uint band_heads = min(most_heads, key_heads - first_head);
  const uint in_band = place - first_head * tiles;
  const uint key_head = first_head + in_band % band_heads;
  const uint number = tiles - 1 - in_band / band_heads;
#else
  const uint key_head = place / tiles;
  const uint number = place % tiles;
#endif

  Tile tile;
  tile.batch = key_head / KV_HEADS;
  tile.kv_head = key_head % KV_HEADS;
  tile.repeat = repeat;
  tile.first_turn = first_turn;
  tile.queries = queries;
  tile.keys = keys;
  tile.warp = OWN_WARP;
  tile.first_row = number * TILE_ROWS;
  tile.common_keys = keys_seen(&tile, tile.first_row);
  tile.log2_scale = scale * M_LOG2E_F;

  // Blocks that no row sees are left out. The parts share the others as evenly as they can.
  const uint blocks = CEIL_DIV((uint)max(keys_seen(&tile, tile.first_row + TILE_ROWS - 1), 0), BLOCK_KEYS);
  const uint part = SPLIT ? get_group_id(1) : 0;
  const uint shortest = blocks / PART_COUNT;
  const uint longer_parts = blocks % PART_COUNT;
  tile.first_key = (part * shortest + min(part, longer_parts)) * BLOCK_KEYS;
  tile.blocks = max(shortest + (part < longer_parts), 1u);

  tile.q = Q_AT(tile.batch, 0, tile.kv_head * GROUP);
  tile.k = K_AT(tile.batch, 0, tile.kv_head);
  tile.v = V_AT(tile.batch, 0, tile.kv_head);
#if MASK
  tile.mask = MASK_AT(tile.batch, 0);
#endif
  return tile;
}

// A block's *turn* is its number among all of a work-group's, since the rings run on from one tile to the next.
#define TURN(tile, block) ((uint)((tile)->first_turn + (block)))
#define FIRST_KEY(tile, block) ((tile)->first_key + (block) * BLOCK_KEYS)
