// Which rows and keys a work-group computes. matrix_units.cl lists the macros.

// Under CAUSAL, key heads go in bands whose K and V have about this many bytes, which is a third of an H100's L2 cache.
#define BAND_BYTES (16 << 20)

// Where warps may not part, the copiers go through all the steps too, as doubles of the first warps that write nothing.
#define IS_DOUBLE (COPIERS && !SIGNALS && get_local_id(0) >= 32 * WARPS)

#define PART_COUNT (SPLIT ? (uint)get_num_groups(1) : 1)

typedef struct {
  int batch, kv_head;
  int queries, keys;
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

// Returns this work-group's tile, but for its pointers.
INLINE Tile find_tile(int batches, int queries, int keys, float scale) {
  const uint tiles = CEIL_DIV((uint)ALL_ROWS, TILE_ROWS);
  const uint work_group = get_group_id(0);
#if CAUSAL
  // Later rows see more keys. A band's longest tiles go first, so that short ones fill the gaps at the end.
  const uint key_heads = batches * KV_HEADS;
  const uint most_heads = clamp(BAND_BYTES / (4 * HEAD_SIZE) / (uint)keys, 1u, key_heads);
  const uint first_head = work_group / (most_heads * tiles) * most_heads;
  const uint band_heads = min(most_heads, key_heads - first_head);
  const uint in_band = work_group - first_head * tiles;
  const uint key_head = first_head + in_band % band_heads;
  const uint number = tiles - 1 - in_band / band_heads;
#else
  const uint key_head = work_group / tiles;
  const uint number = work_group % tiles;
#endif

  Tile tile;
  tile.batch = key_head / KV_HEADS;
  tile.kv_head = key_head % KV_HEADS;
  tile.queries = queries;
  tile.keys = keys;
  tile.warp = uniform_value(get_local_id(0) / 32 % WARPS);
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
  return tile;
}

#define FIRST_KEY(tile, block) ((tile)->first_key + (block) * BLOCK_KEYS)
