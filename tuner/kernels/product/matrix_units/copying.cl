// Copying a slab of A and B from global memory into the ring. matrix_units.cl lists the macros.
//
// The THREADS work-items that copy are the copiers, or else all of the work-group. Each copies one chunk of 16 bytes,
// at the same place in rows that are COPY_ROWS apart. With KB = 64:
//
//     row 0            | 0 | 1 | 2 | 3 |     the work-item that copies each chunk
//     row 1            | 4 | 5 | 6 | 7 |
//     ...
//     row COPY_ROWS    | 0 | 1 | 2 | 3 |
//
// An 8-bit layer also needs each row's sum of x - x_zero; storing.cl says why. Those who copy add it up from local
// memory, and leave it at ROW_SUMS_AT. They fetch the columns' constants too, while the first slab is on its way.

#define THREADS (32 * (COPIERS ? COPIERS : WARPS))
#define COPIER_ID (get_local_id(0) % THREADS)
#define COPY_ROWS (THREADS * 16 / KB)
// How many copies a work-item makes of so many rows, and whether its copy number i is of one of them.
#define COPIES(rows) CEIL_DIV(rows, COPY_ROWS)
#define IS_COPIED(i, rows) ((i + 1) * COPY_ROWS <= (rows) || copy_row + i * COPY_ROWS < (rows))
// A work-item keeps the places of its rows of A, unless a patch has too many for its registers.
#define KEPT_ROWS (!PATCH ? COPIES(TILE_M) : COPIES(PATCH) <= (COPIERS ? 40 : 16) ? COPIES(PATCH) : 1)

// A copy's address should take no wide multiplication, which is slow beside wgmma, so A_OFFSET is uint where it can be.
// An absent chunk's address is not used, and may be anywhere.
#define A_CHUNK(at) ((const global uchar *)a + (A_OFFSET)(at) * OPERAND_BYTES)

// The two parts of copying a slab. An 8-bit layer pads A with its zero point, which must first be read, so a tile's
// first copies all begin before any padding is written. For floats, the copy itself writes zeros.
enum { COPYING = 1, PADDING = 2, ONLY_A = 4 };

#if QUANTIZED
#define COPY_A(to, from, is_present)                                                         \
  {                                                                                          \
    if (parts & COPYING) copy_present(to, from, is_present);                                 \
    if (parts & PADDING && !(is_present)) *(local uint4 *)(to) = (zero & 255) * 0x01010101u; \
  }
#else
#define COPY_A copy_chunk
#define X_ZERO 0
#endif

// Finds the places of the rows of A that this work-item copies. Rows past the last repeat it, and are never stored.
// Keep it a macro: as a function, it can lead clang to work out the copies' offsets in 64 bits.
#if PATCH
#define PLACE_ROW(to, row) (to).offset = patch_row(product, row)
#else
#define PLACE_ROW(to, row) (to) = row_place(M_ARGUMENT product, min(row, M - 1))
#endif
#define PLACE_COPIED_ROWS(rows)                                      \
  UNROLL for (int i = 0; i < KEPT_ROWS; i++) {                       \
    const int row = m0 + (int)COPIER_ID / (KB / 16) + i * COPY_ROWS; \
    PLACE_ROW(rows[i], row);                                         \
  }

// Where M is small, many work-groups have such rows, and would all queue for the same lines of the cache. So there those
// rows are zeros instead. The test slows the copies of other products, and those that must write their own padding.
#if QUANTIZED
#define SKIPS_TAIL 0
#elif defined(DYNAMIC_M)
#define SKIPS_TAIL 1
#else
#define SKIPS_TAIL (M % TILE_M && TILES_M <= 16)
#endif

// How copy_slab finds B's chunks. A work-item's copy number i fills a chunk of the slot's row
// r = copy_row + i * COPY_ROWS, and what that row holds depends on how B lies in global memory:
//
// With TRANSPOSE_B, B runs along K. Row r is the slab's part of the column n0 + r, so each copy is COPY_ROWS columns,
// of K elements each, past the one before.
//
// Otherwise B runs along N, and the slot is a stack of squares, each SLAB_K columns by SLAB_K steps of K. A row is one
// step of one square. With SLAB_K = 4 for the sake of the picture:
//
//     r   step of the slab   columns, from n0
//     0         0               0 1 2 3          step    = r % SLAB_K
//     ...                                        columns = r / SLAB_K * SLAB_K, and on
//     3         3               0 1 2 3
//     4         0               4 5 6 7          the next square
//
// Either way, the code works out the address of copy 0 in full, and reaches copy i by adding `more_n` columns and
// `more_k` steps to it. Those are mostly known when it is compiled, so a copy's address takes no wide multiplication.

// Starts this work-item's copies of a slab into its slots.
//
// `rows` are the places of its rows of A, (m0, n0) is the tile's corner, and `first` is the first slab of this slice of
// K. Whatever lies outside B becomes 0, and outside A `zero`. `parts` is COPYING, PADDING or both, and
// with ONLY_A leaves B out.
INLINE void copy_slab(M_PARAMETER const global A_TYPE *restrict a, const global B_TYPE *restrict b, local uchar *memory,
                      const place *rows, int product, int m0, int n0, int first, cursor at, uint zero, int parts) {
  const int copy_row = COPIER_ID / (KB / 16);
  const int in_slab = COPIER_ID % (KB / 16) * (16 / OPERAND_BYTES);
  local uchar *to = memory + SWIZZLED((int)COPIER_ID * 16);

#if PATCH
  // A is copied only with a block's first tap.
  const int depth = at.block * SLAB_K + in_slab;
  const int k = at.tap * DEPTH + depth;
  const bool has_k = DEPTH % SLAB_K == 0 || depth < DEPTH;
  if (at.tap == 0) {
#if KEPT_ROWS == COPIES(PATCH)
    UNROLL for (int i = 0; i < COPIES(PATCH); i++) {
      const int from = rows[i].offset;
#else
    _Pragma("unroll 4") for (int i = 0; i < COPIES(PATCH); i++) {
      const int from = patch_row(product, m0 + copy_row + i * COPY_ROWS);
#endif
      if (IS_COPIED(i, PATCH)) COPY_A(to + A_AT(at) + i * THREADS * 16, A_CHUNK(from + depth), has_k && from >= 0);
    }
  }
#else
  const uint k = (first + at.slab) * SLAB_K + in_slab;
  const bool has_k = K % (SLAB_K * SPLIT) == 0 || k < K;
  const place tap = tap_place(product, TAPS > 1 ? k / DEPTH : 0);
  const int along = tap.offset + (TAPS > 1 ? k % DEPTH : k);
  UNROLL for (int i = 0; i < COPIES(TILE_M); i++) {
    const bool has_row = !SKIPS_TAIL || copy_row + i * COPY_ROWS < M - m0;
    const bool is_present = has_k && has_row && is_inside(rows[i], tap);
    if (IS_COPIED(i, TILE_M)) COPY_A(to + A_AT(at) + i * THREADS * 16, A_CHUNK(rows[i].offset + along), is_present);
  }
#endif

  if (parts & ONLY_A) return;

#if CODES
  // The records of a tile's slab lie together, and are copied as they are.
  const uint first_record = (first + at.slab) * RECORD_FRAGMENTS + (uint)n0 / 16;
  const global uint4 *from = (const global uint4 *)b + (first_record * (RECORD_WORDS / 4) + (uint)COPIER_ID);
  const bool has_slab = RECORD_SLABS % SPLIT == 0 || first + at.slab < RECORD_SLABS;
  const uint chunks_left = (RECORD_FRAGMENTS - (uint)n0 / 16) * (RECORD_WORDS / 4);
  UNROLL for (int i = 0; i < CEIL_DIV(B_CHUNKS, THREADS); i++) {
    const uint chunk = (uint)COPIER_ID + i * THREADS;
    const bool is_present = has_slab && (N % TILE_N == 0 || chunk < chunks_left);
    if (chunk < B_CHUNKS) copy_chunk(memory + B_AT(at) + chunk * 16, from + i * THREADS, is_present);
  }
#else
  // Point b at copy 0, which starts at step `own_k` of column n. `k - in_slab` is the slab's first step.
  const int n = n0 + (TRANSPOSE_B ? copy_row : copy_row / SLAB_K * SLAB_K + in_slab);
  const int own_k = TRANSPOSE_B ? k : k - in_slab + copy_row % SLAB_K;
  // Copy 0's row within its square. Where COPY_ROWS divides SLAB_K, that row never decides which square a later copy is
  // in, and it cancels out of more_k. So 0 serves as well, and makes both distances constants.
  const int first_row = SLAB_K % COPY_ROWS ? copy_row % SLAB_K : 0;
  b += b_column(product, n) + (long)own_k * B_STEP;

  // Without COPYING, this loop runs no times.
  UNROLL for (int i = 0; i < COPIES(TILE_N) * (parts & COPYING); i++) {
    const int row = first_row + i * COPY_ROWS;  // counted from the top of copy 0's square
    const int more_n = TRANSPOSE_B ? i * COPY_ROWS : row / SLAB_K * SLAB_K;
    const int more_k = TRANSPOSE_B ? 0 : row % SLAB_K - first_row;
    const bool has_own_k = TRANSPOSE_B ? has_k : K % (SLAB_K * SPLIT) == 0 || own_k + more_k < K;
    const long step = TRANSPOSE_B ? (long)more_n * K : more_n + (long)more_k * N;
    if (IS_COPIED(i, TILE_N))
      copy_chunk(to + B_AT(at) + i * THREADS * 16, b + step, has_own_k && (N % TILE_N == 0 || n + more_n < N));
  }
#endif
}

#if QUANTIZED

// The rows of A whose sums one work-item keeps.
#define SUMMED_ROWS CEIL_DIV(A_ROWS, THREADS)
// The tile's offsets, then its scales, then its weights' zero points. One tile's are read while the next's are written.
#define COLUMNS_OF(repeat) ((local uintv *)(memory + COLUMNS_AT) + (repeat) % 2 * (3 * TILE_N / VEC))

// Adds a slab of A to the rows' sums. Neighbours start at different chunks of their rows, and so on different banks.
INLINE void add_rows(uint *row_sums, const local uchar *slab, uint zero) {
  UNROLL for (int i = 0; i < SUMMED_ROWS; i++) {
    const uint row = min((uint)COPIER_ID + i * THREADS, A_ROWS - 1u);
    if (A_ROWS < THREADS && COPIER_ID >= A_ROWS) continue;
    // Two running sums, the second of which starts by taking the zero point out of the row's KB values.
    uint2 sums = (uint2)(row_sums[i], -(KB * zero));
    UNROLL for (int j = 0; j < KB / 16; j++) {
      const uint4 words = *(const local uint4 *)(slab + row * KB + (j ^ row * KB / 128 % (KB / 16)) * 16);
      sums = (uint2)(add_bytes(words.x, add_bytes(words.y, sums.x)),
                     add_bytes(words.z, add_bytes(words.w, sums.y)));
    }
    row_sums[i] = sums.x + sums.y;
  }
}

// Writes the constants of the tile's columns, in the order of COLUMNS_OF.
INLINE void fetch_columns(EPILOGUE_PARAMETERS local uintv *to, int product, int n0) {
  UNROLL for (int i = 0; i < CEIL_DIV(TILE_N / VEC, THREADS); i++) {
    const int at = COPIER_ID + i * THREADS;
    if (at >= TILE_N / VEC) continue;
    const channels own = read_columns(EPILOGUE_ARGUMENTS product, n0 + at * VEC);
    to[2 * TILE_N / VEC + at] = weight_zeros(w_zero, product, n0 + at * VEC);
    to[at] = own.offset;
    to[TILE_N / VEC + at] = WIDE(as_uint)(own.scale);
  }
}

// Returns the sum of a row of the tile, over all its taps.
INLINE uint row_sum(const local uchar *memory, int row) {
  uint sum = 0;
  UNROLL for (int tap = 0; tap < (PATCH ? TAPS : 1); tap++)
    sum += ((const local uint *)(memory + ROW_SUMS_AT))[row + tap_rows(tap)];
  return sum;
}

#endif
