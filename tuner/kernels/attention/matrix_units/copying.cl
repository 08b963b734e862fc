// Copying Q, and blocks of K and V, from global into local memory. matrix_units.cl lists the macros.
//
// The THREADS work-items that copy are the copiers, or else all of the work-group. Each copies one chunk of 16 bytes,
// at the same place in every panel of rows that are COPY_ROWS apart. Whatever lies outside a tensor becomes 0.

#define THREADS (32 * (COPIERS ? COPIERS : WARPS))
#define COPIER_ID ((uint)get_local_id(0) % THREADS)
#define COPY_ROWS (THREADS * 16 / KB)
// The row and the column of this work-item's first chunk.
#define COPY_ROW ((int)(COPIER_ID / (KB / 16)))
#define COPY_COLUMN ((int)(COPIER_ID % (KB / 16) * 8))

// Starts this work-item's copies of its row number i, in a block of so many rows. `from` is the first one's source.
INLINE void copy_row(local uchar *block, int rows, int i, const global half *from, bool is_present) {
  if ((i + 1) * COPY_ROWS > rows && COPY_ROW + i * COPY_ROWS >= rows) return;

  // The swizzle repeats after 1,024 bytes, so most of a chunk's place is a constant.
  const int distance = i * COPY_ROWS * KB;
  local uchar *to = block + SWIZZLED(COPIER_ID * 16 + distance % 1024) + distance / 1024 * 1024;
  UNROLL for (int column = 0; column < PADDED_SIZE; column += PANEL_COLUMNS) {
    const bool has_column = column + PANEL_COLUMNS <= HEAD_SIZE || column + COPY_COLUMN < HEAD_SIZE;
    copy_chunk(to + PLACE(rows, 0, column), from + column, is_present && has_column);
  }
}

INLINE void copy_queries(const Tile *tile, local uchar *memory) {
  UNROLL for (int i = 0; i < CEIL_DIV(TILE_ROWS, COPY_ROWS); i++) {
    const int row = tile->first_row + COPY_ROW + i * COPY_ROWS;
    const global half *from = tile->q + (row_offset(row, Q_PITCH) + COPY_COLUMN);
    copy_row(memory + QUERIES_AT(tile->repeat), TILE_ROWS, i, from, row < tile->queries * GROUP);
  }
}

// Starts the copies of a block of `tensor`, which is the tile's k or v.
INLINE void copy_block(const Tile *tile, local uchar *slot, const global half *tensor, int block) {
  const int key = FIRST_KEY(tile, block) + COPY_ROW;
  const global half *from = tensor + ((uint)key * KV_PITCH + COPY_COLUMN);

  // All blocks but the last are whole, and their copies then need no conditions.
  if (FIRST_KEY(tile, block + 1) <= tile->keys) {
    UNROLL for (int i = 0; i < CEIL_DIV(BLOCK_KEYS, COPY_ROWS); i++)
      copy_row(slot, BLOCK_KEYS, i, from + (long)i * COPY_ROWS * KV_PITCH, true);
  } else {
    UNROLL for (int i = 0; i < CEIL_DIV(BLOCK_KEYS, COPY_ROWS); i++)
      copy_row(slot, BLOCK_KEYS, i, from + (long)i * COPY_ROWS * KV_PITCH, i * COPY_ROWS < tile->keys - key);
  }
}
