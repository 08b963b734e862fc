// Attention for CPUs, in which each lane of a vector is a row of scores. tensors.cl has the layouts and says what a
// row is.
//
// A work-item takes ROWS rows of one key head through all their keys, a block at a time. It holds q, the scores and the
// sums transposed. Both products then broadcast elements of k or v, which need no packing, and the softmax never
// looks across a vector's lanes:
//
//   scores[key][rows]  =  k[key][d] · q[d][rows]              MR keys by NR vectors at a time
//   sums[d][rows]     +=  v[key][d] · weights[key][rows]      MR values of d by NR vectors at a time
//
// Dimension 0 runs over tiles of rows, 1 over key heads, and 2 over the batch.
//
// VEC   the rows in a vector
// NR    a work-item's vectors of rows
// MR    as above. It divides 8
// KB    the keys in a block, a multiple of 8

#define RARE_TAILS
#include "tensors.cl"

typedef WIDE(float) floats;
typedef WIDE(int) ints;
#include "../common/exponentials.cl"

#define ROWS (NR * VEC)
// A score that is this far below its row's peak has no weight. Products with smaller weights could be subnormal, over
// which a CPU takes a hundred cycles.
#define NEGLIGIBLE -60.0f

// Each function is given the `vectors` that are in use, which is a constant once it is inlined.
#define EACH_VECTOR(j) UNROLL for (int j = 0; j < NR; j++) if (j < vectors)
#define EACH_OF_TILE(i, j) UNROLL for (int i = 0; i < MR; i++) EACH_VECTOR(j)

// VEC rows of 8 floats, or their transpose, which is 8 vectors.
typedef union {
  float8 rows[VEC];
  floats vectors[8];
} Patch;

// Moves a patch's even elements in front of its odd ones, which rotates the bits of each one's index by one.
INLINE void unzip(Patch *patch) {
  floats moved[8];
  UNROLL for (int i = 0; i < 4; i++) {
    const floats first = patch->vectors[2 * i];
    const floats second = patch->vectors[2 * i + 1];
    moved[i] = (floats)(first.even, second.even);
    moved[i + 4] = (floats)(first.odd, second.odd);
  }
  UNROLL for (int i = 0; i < 8; i++) patch->vectors[i] = moved[i];
}

INLINE void rows_to_vectors(Patch *patch) { UNROLL for (int length = 1; length < 8; length *= 2) unzip(patch); }
INLINE void vectors_to_rows(Patch *patch) { UNROLL for (int length = 1; length < VEC; length *= 2) unzip(patch); }

// Gives exp(score - peak), and keeps a NaN.
INLINE floats weight_of(floats score, floats peak) {
  const floats below = score - peak;
  return below < NEGLIGIBLE ? (floats)(0.0f) : exp_in_range(below);
}

// Copies the heads of `count` keys, as floats. In place they are a large power of two apart, and evict each other.
INLINE void copy_block(float block[KB][HEAD_SIZE], const global storage *first, int count) {
  for (int key = 0; key < count; key++) {
    const global storage *head = first + key * KV_PITCH;
    UNROLL for (int d = 0; d < HEAD_SIZE; d += 8) vstore8(LOAD(8, head + d, 8, true), 0, block[key] + d);
  }

  // The last tile of keys is whole.
  for (int key = count; key % MR; key++) {
    UNROLL for (int d = 0; d < HEAD_SIZE; d += 8) vstore8((float8)(0.0f), 0, block[key] + d);
  }
}

INLINE void find_scores(floats scores[KB][NR], float block[KB][HEAD_SIZE], floats scaled_q[HEAD_SIZE][NR], int count,
                        int vectors) {
  ROLLED for (int key = 0; key < count; key += MR) {
    floats tile[MR][NR];
    EACH_OF_TILE(i, j) tile[i][j] = 0.0f;
    UNROLL_BY(2) for (int d = 0; d < HEAD_SIZE; d++) {
      EACH_OF_TILE(i, j) tile[i][j] = mad((floats)(block[key + i][d]), scaled_q[d][j], tile[i][j]);
    }
    EACH_OF_TILE(i, j) scores[key + i][j] = tile[i][j];
  }
}

// Turns a block's scores into weights, and brings the rows' peaks and totals up to date. `decays` gets the factors by
// which the new peaks shrink what was summed before.
INLINE void weigh(floats scores[KB][NR], floats peaks[NR], floats totals[NR], floats decays[NR], int count,
                  int vectors) {
  floats old_peaks[NR];
  EACH_VECTOR(j) old_peaks[j] = peaks[j];
  for (int key = 0; key < count; key++) {
    EACH_VECTOR(j) peaks[j] = scores[key][j] > peaks[j] ? scores[key][j] : peaks[j];
  }

  floats added[NR];
  EACH_VECTOR(j) added[j] = 0.0f;
  for (int key = 0; key < count; key++) EACH_VECTOR(j) {
    scores[key][j] = weight_of(scores[key][j], peaks[j]);
    added[j] += scores[key][j];
  }

  EACH_VECTOR(j) {
    decays[j] = weight_of(old_peaks[j], peaks[j]);
    totals[j] = mad(totals[j], decays[j], added[j]);
  }
}

INLINE void add_values(floats sums[HEAD_SIZE][NR], float block[KB][HEAD_SIZE], floats weights[KB][NR],
                       floats decays[NR], int count, int vectors) {
  ROLLED for (int d = 0; d < HEAD_SIZE; d += MR) {
    floats tile[MR][NR];
    EACH_OF_TILE(i, j) tile[i][j] = sums[d + i][j] * decays[j];
    for (int key = 0; key < count; key++) {
      EACH_OF_TILE(i, j) tile[i][j] = mad((floats)(block[key][d + i]), weights[key][j], tile[i][j]);
    }
    EACH_OF_TILE(i, j) sums[d + i][j] = tile[i][j];
  }
}

// Adds a full mask, of which `first` points at the block's first key in the first query.
INLINE void add_full_mask(floats scores[KB][NR], const global mask_storage *first, const int query_of[ROWS],
                          int keys, int count, int vectors) {
  ROLLED for (int j = 0; j < vectors; j++) for (int key = 0; key < count; key += 8) {
    Patch patch;
    UNROLL for (int lane = 0; lane < VEC; lane++) {
      patch.rows[lane] = LOAD_AS(mask_storage, 8, first + query_of[j * VEC + lane] * keys + key, count - key, false);
    }
    rows_to_vectors(&patch);
    UNROLL for (int i = 0; i < 8; i++) if (key + i < count) scores[key + i][j] += patch.vectors[i];
  }
}

INLINE void attend_rows(INPUT_PARAMETERS, global storage *restrict y, int first_row, int vectors) {
  const int kv_head = get_global_id(1);
  const int batch = get_global_id(2);

  // Rows past the last repeat it, and are never stored.
  int query_of[ROWS], head_of[ROWS];
  for (int i = 0; i < ROWS; i++) {
    const int row = min(first_row + i, ALL_ROWS - 1);
    query_of[i] = QUERY_OF(row);
    head_of[i] = HEAD_OF(row, kv_head);
  }

  floats scaled_q[HEAD_SIZE][NR], sums[HEAD_SIZE][NR];
  ROLLED for (int j = 0; j < vectors; j++) ROLLED for (int d = 0; d < HEAD_SIZE; d += 8) {
    Patch patch;
    UNROLL for (int lane = 0; lane < VEC; lane++) {
      patch.rows[lane] = LOAD(8, Q_AT(batch, query_of[j * VEC + lane], head_of[j * VEC + lane]) + d, 8, true);
    }
    rows_to_vectors(&patch);
    UNROLL for (int i = 0; i < 8; i++) {
      scaled_q[d + i][j] = patch.vectors[i] * scale;
      sums[d + i][j] = 0.0f;
    }
  }

  floats peaks[NR], totals[NR];
  EACH_VECTOR(j) {
    peaks[j] = NO_PEAK;
    totals[j] = 0.0f;
  }

  const int end = KEYS_SEEN(query_of[ROWS - 1]);
  for (int first_key = 0; first_key < end; first_key += KB) {
    const int count = min(KB, end - first_key);
    float block[KB][HEAD_SIZE] __attribute__((aligned(64)));
    floats scores[KB][NR], decays[NR];

    copy_block(block, K_AT(batch, first_key, kv_head), count);
    find_scores(scores, block, scaled_q, count, vectors);

#if MASK_OF_KEYS
    for (int key = 0; key < count; key++) EACH_VECTOR(j) {
      scores[key][j] += read_mask(MASK_AT(batch, 0) + first_key + key);
    }
#elif FULL_MASK
    add_full_mask(scores, MASK_AT(batch, 0) + first_key, query_of, keys, count, vectors);
#endif
#if CAUSAL
    for (int key = max(0, KEYS_SEEN(query_of[0]) - first_key); key < count; key++) EACH_VECTOR(j) {
      const ints is_seen = first_key + key < KEYS_SEEN(PACK(VEC, query_of + j * VEC));
      scores[key][j] = select((floats)(-INFINITY), scores[key][j], is_seen);
    }
#endif

    weigh(scores, peaks, totals, decays, count, vectors);
    copy_block(block, V_AT(batch, first_key, kv_head), count);
    add_values(sums, block, scores, decays, count, vectors);
  }

  floats factors[NR];
  EACH_VECTOR(j) factors[j] = FACTOR_OF(totals[j]);
  ROLLED for (int j = 0; j < vectors; j++) ROLLED for (int d = 0; d < HEAD_SIZE; d += 8) {
    Patch patch;
    UNROLL for (int i = 0; i < 8; i++) patch.vectors[i] = sums[d + i][j] * factors[j];
    vectors_to_rows(&patch);
    UNROLL for (int lane = 0; lane < VEC; lane++) {
      const int i = j * VEC + lane;
      if (first_row + i < ALL_ROWS) STORE(8, patch.rows[lane], Y_AT(batch, query_of[i], head_of[i]) + d, 8, true);
    }
  }
}

kernel VECTORISED(floats) __attribute__((reqd_work_group_size(1, 1, 1)))
void attend(INPUT_PARAMETERS, global storage *restrict y) {
  // A short last tile, which may be all of a short sentence, does half the work.
  const int first_row = get_global_id(0) * ROWS;
  if (ALL_ROWS - first_row <= NR / 2 * VEC) attend_rows(INPUT_ARGUMENTS, y, first_row, NR / 2);
  else attend_rows(INPUT_ARGUMENTS, y, first_row, NR);
}
