// Attention through local memory, for GPUs without matrix units. tensors.cl has the layouts and says what a row is.
//
// A work-group takes TILE_M rows of one key head through all their keys, a block of TILE_N at a time. A block's k and
// its v take turns in one slab of local memory. While the work-group uses one, the other is on its way into registers:
//
//   1. stash k
//   2. fetch v        scores = q · slab        share the peaks
//   3. stash v        weights = exp(...)       share the weights
//   4. fetch next k   sums += weights · slab
//
// A barrier ends each line. A work-item has MR rows, which are LOCAL_M apart. Of their scores it has NR keys, and of
// their sums COLUMNS vectors of 4, both LOCAL_N apart, so that neighbours read neighbouring parts of local memory.
//
// Dimension 0 runs over tiles of rows, 1 over key heads, and 2 over the batch.
//
// MR, NR             as above
// LOCAL_M, LOCAL_N   a work-group's work-items down the rows and across them. LOCAL_N is a multiple of 4

#include "tensors.cl"
#include "weights.cl"

#define ITEMS (LOCAL_M * LOCAL_N)
#define TILE_M (MR * LOCAL_M)
#define TILE_N (NR * LOCAL_N)
// The vectors of 4 in a head.
#define QUADS (HEAD_SIZE / 4)
#define COLUMNS CEIL_DIV(QUADS, LOCAL_N)
// The vectors of a block that each work-item moves.
#define FETCHES CEIL_DIV(TILE_N * QUADS, ITEMS)
// The vectors of a head that an inner loop takes. Mesa's CPU device unrolls only short loops, and ends all of a
// work-item's loops after 65,535 steps between them.
#define RUN (QUADS < 16 ? QUADS : 16)

#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define MY_ROW(i) (down + (i) * LOCAL_M)
#define MY_KEY(j) (across + (j) * LOCAL_N)
#define MY_COLUMN(c) (across + (c) * LOCAL_N)
#define HAS_COLUMN(c) (QUADS % LOCAL_N == 0 || MY_COLUMN(c) < QUADS)
// One float of a line of vectors.
#define ELEMENT(line, index) (((local float *)(line))[index])

// Reads a block whose first key is at `first`. Keys past the last, of which `count` are left, repeat it.
INLINE void fetch(float4 fetched[FETCHES], const global storage *first, int count) {
  EACH(i, FETCHES) {
    const int place = (int)get_local_id(0) + i * ITEMS;
    const int key = min(place / QUADS, count - 1);
    fetched[i] = LOAD(4, first + (key * KV_PITCH + place % QUADS * 4), 4, true);
  }
}

INLINE void stash(local float4 slab[TILE_N][QUADS + 1], const float4 fetched[FETCHES]) {
  EACH(i, FETCHES) {
    const int place = (int)get_local_id(0) + i * ITEMS;
    if (TILE_N * QUADS % ITEMS == 0 || place < TILE_N * QUADS) slab[place / QUADS][place % QUADS] = fetched[i];
  }
}

INLINE float add_dot(float4 a, float4 b, float sum) {
  return mad(a.w, b.w, mad(a.z, b.z, mad(a.y, b.y, mad(a.x, b.x, sum))));
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void attend(INPUT_PARAMETERS, global storage *restrict y) {
  // The extra vector spreads the lines over the banks.
  local float4 scaled_q[TILE_M][QUADS + 1];
  local float4 slab[TILE_N][QUADS + 1];
  local float4 weights[TILE_M][TILE_N / 4 + 1];
  // A row's peak, and at the end its total, as each of its work-items has it.
  local float4 shares[TILE_M][LOCAL_N / 4];

  const int across = get_local_id(0) % LOCAL_N;
  const int down = get_local_id(0) / LOCAL_N;
  const int kv_head = get_group_id(1);
  const int batch = get_group_id(2);
  // Under CAUSAL the last rows have the most keys, so they start first.
  const int first_row = (get_num_groups(0) - 1 - get_group_id(0)) * TILE_M;
  // Rows past the last repeat it, and are never stored.
#define ROW_AT(place) min(first_row + (place), ALL_ROWS - 1)

  float4 fetched[FETCHES];
  fetch(fetched, K_AT(batch, 0, kv_head), keys);
  for (int place = get_local_id(0); place < TILE_M * QUADS; place += ITEMS) {
    const int row = ROW_AT(place / QUADS);
    const global storage *head = Q_AT(batch, QUERY_OF(row), HEAD_OF(row, kv_head));
    scaled_q[place / QUADS][place % QUADS] = LOAD(4, head + place % QUADS * 4, 4, true) * scale;
  }

  float4 sums[MR][COLUMNS];
  float peaks[MR], totals[MR];
  EACH(i, MR) {
    EACH(c, COLUMNS) sums[i][c] = 0.0f;
    peaks[i] = NO_PEAK;
    totals[i] = 0.0f;
  }

  const int end = KEYS_SEEN(QUERY_OF(ROW_AT(TILE_M - 1)));
  for (int first_key = 0; first_key < end; first_key += TILE_N) {
    stash(slab, fetched);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Find the scores.
    fetch(fetched, V_AT(batch, first_key, kv_head), end - first_key);
    float scores[MR][NR];
    EACH(i, MR) EACH(j, NR) scores[i][j] = 0.0f;
    ROLLED for (int run = 0; run < QUADS; run += RUN) UNROLL_BY(2) for (int step = 0; step < RUN; step++) {
      const int quad = run + step;
      if (QUADS % RUN && quad >= QUADS) continue;
      float4 of_keys[NR];
      EACH(j, NR) of_keys[j] = slab[MY_KEY(j)][quad];
      EACH(i, MR) {
        const float4 of_row = scaled_q[MY_ROW(i)][quad];
        EACH(j, NR) scores[i][j] = add_dot(of_row, of_keys[j], scores[i][j]);
      }
    }

    // Mask them, and share their peaks.
    EACH(i, MR) {
      const int query = QUERY_OF(ROW_AT(MY_ROW(i)));
      float peak = peaks[i];
      EACH(j, NR) {
        const int key = first_key + MY_KEY(j);
#if MASK
        scores[i][j] += read_mask(MASK_AT(batch, query) + min(key, keys - 1));
#endif
        scores[i][j] = key < KEYS_SEEN(query) ? scores[i][j] : -INFINITY;
        peak = fmax(peak, scores[i][j]);
      }
      ELEMENT(shares[MY_ROW(i)], across) = peak;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Turn them into weights, and shrink what was summed under the old peaks.
    stash(slab, fetched);
    EACH(i, MR) {
      float4 highest = shares[MY_ROW(i)][0];
      UNROLL for (int quad = 1; quad < LOCAL_N / 4; quad++) highest = fmax(highest, shares[MY_ROW(i)][quad]);
      const float peak = fmax(fmax(highest.x, highest.y), fmax(highest.z, highest.w));

      const float decay = weight_of(peaks[i], peak);
      peaks[i] = peak;
      totals[i] *= decay;
      EACH(c, COLUMNS) sums[i][c] *= decay;

      EACH(j, NR) {
        const float weight = weight_of(scores[i][j], peak);
        totals[i] += weight;
        ELEMENT(weights[MY_ROW(i)], MY_KEY(j)) = weight;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Add the weighted values. After the last block, the fetch reads only the last key again.
    const int next_key = min(first_key + TILE_N, end - 1);
    fetch(fetched, K_AT(batch, next_key, kv_head), end - next_key);
    UNROLL_BY(2) for (int quad = 0; quad < TILE_N / 4; quad++) {
      float4 of_rows[MR];
      EACH(i, MR) of_rows[i] = weights[MY_ROW(i)][quad];
      EACH(c, COLUMNS) {
        float4 values[4];
        EACH(j, 4) values[j] = slab[4 * quad + j][HAS_COLUMN(c) ? MY_COLUMN(c) : 0];
        EACH(i, MR) {
          sums[i][c] = mad((float4)(of_rows[i].x), values[0], sums[i][c]);
          sums[i][c] = mad((float4)(of_rows[i].y), values[1], sums[i][c]);
          sums[i][c] = mad((float4)(of_rows[i].z), values[2], sums[i][c]);
          sums[i][c] = mad((float4)(of_rows[i].w), values[3], sums[i][c]);
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  EACH(i, MR) ELEMENT(shares[MY_ROW(i)], across) = totals[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH(i, MR) {
    float4 parts = 0.0f;
    EACH(quad, LOCAL_N / 4) parts += shares[MY_ROW(i)][quad];
    const float factor = FACTOR_OF(parts.x + parts.y + parts.z + parts.w);

    const int row = first_row + MY_ROW(i);
    EACH(c, COLUMNS) if (row < ALL_ROWS && HAS_COLUMN(c)) {
      STORE(4, sums[i][c] * factor, Y_AT(batch, QUERY_OF(row), HEAD_OF(row, kv_head)) + MY_COLUMN(c) * 4, 4, true);
    }
  }
}
