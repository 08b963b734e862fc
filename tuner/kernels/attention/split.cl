// Attention for a few queries, which is bound by reading k and v. tensors.cl has the layouts and says what a row is.
//
// A work-group takes ROWS rows of one key head through `part_keys` of its keys, and leaves their parts for join.cl.
// The rows share each read, so k and v are read once for a whole group of heads.
//
// The work-group is TEAMS teams. A team's TEAM work-items share a head in vectors of VEC, so its reads are coalesced.
// At each step a team takes DEPTH keys, and has a running softmax of its own:
//
//   1. each work-item multiplies its share of k by its share of q          barrier
//   2. the shares' products are added up, into scores                      barrier
//   3. each work-item finds the weights, and adds its share of v under them
//
// As soon as a step has used its k, or its v, it asks for the next step's. So up to 2 * DEPTH reads of each
// work-item are always on their way. At the end, the teams' results are merged in local memory.
//
// Dimension 0 runs over key heads and then tiles of rows, 1 over the parts, and 2 over the batch.
//
// ROWS, TEAM, TEAMS, DEPTH, VEC   as above. TEAM * VEC divides HEAD_SIZE

#include "parts.cl"

typedef WIDE(float) floats;

#define ITEMS (TEAM * TEAMS)
#define STEP_KEYS (TEAMS * DEPTH)
// A work-item's vectors of a head.
#define SPAN (HEAD_SIZE / (TEAM * VEC))
#define QUADS (HEAD_SIZE / 4)
// The place in a head of a work-item's vector.
#define MY_PLACE(s) (((s) * TEAM + member) * VEC)

// A team's scores at one step, and the work-group's.
#define TEAM_SCORES (DEPTH * ROWS)
#define STEP_SCORES (TEAMS * TEAM_SCORES)
// The scores that each work-item adds up.
#define TURNS CEIL_DIV(TEAM_SCORES, TEAM)
// The floats from the products of one score to those of the next. An odd number spreads them over the banks.
#define PRODUCT_PITCH (TEAM | 1)

#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

#if ITEMS > 1
#define WAIT_FOR_GROUP() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define WAIT_FOR_GROUP()
#endif

// A vector on its way from memory. On NVIDIA a read of 16 bytes is pinned, or the compiler would move it to its use.
// Halves stay as they are, since converting them would wait for them.
#if defined(__NV_CL_C_VERSION) && VEC == (HALF ? 8 : 4)
typedef uint4 Fetched;
INLINE uint4 pinned_read(const global storage *p) {
  uint x, y, z, w;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
  return (uint4)(x, y, z, w);
}
#define FETCH(p) pinned_read(p)
#if HALF
#define AS_FLOATS(fetched) from_words8(fetched)
#else
#define AS_FLOATS(fetched) as_float4(fetched)
#endif
#else
typedef floats Fetched;
#define FETCH(p) LOAD(VEC, p, VEC, true)
#define AS_FLOATS(fetched) (fetched)
#endif

// Reads a work-item's share of DEPTH keys from `key` on. `start` points at key 0. Keys past the last repeat it.
INLINE void fetch(Fetched fetched[DEPTH][SPAN], const global storage *start, int key, int last_key, int member) {
  EACH(i, DEPTH) EACH(s, SPAN) fetched[i][s] = FETCH(start + (min(key + i, last_key) * KV_PITCH + MY_PLACE(s)));
}

// Gives the dot product of a work-item's shares of two heads.
INLINE float share_dot(const floats a[SPAN], const floats b[SPAN]) {
#if SPAN == 1 && VEC <= 8
  // A GPU's vectors are scalars side by side, so one chain of multiply-adds is the least work.
  float left[VEC], right[VEC];
  UNPACK(VEC, a[0], left);
  UNPACK(VEC, b[0], right);
  float sum = left[0] * right[0];
  UNROLL for (int lane = 1; lane < VEC; lane++) sum = mad(left[lane], right[lane], sum);
  return sum;
#else
  floats lanes = a[0] * b[0];
  UNROLL for (int s = 1; s < SPAN; s++) lanes = mad(a[s], b[s], lanes);
#if VEC == 16
  const float8 eight = lanes.lo + lanes.hi;
  const float4 four = eight.lo + eight.hi;
#elif VEC == 8
  const float4 four = lanes.lo + lanes.hi;
#else
  const float4 four = lanes;
#endif
  const float2 two = four.lo + four.hi;
  return two.x + two.y;
#endif
}

kernel VECTORISED(floats) __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void attend_part(INPUT_PARAMETERS, int part_keys, int part_count, global float *restrict parts) {
  // The steps' products, and after the last step the teams' sums.
#define PRODUCT_FLOATS (STEP_SCORES * PRODUCT_PITCH)
#define SUM_FLOATS (TEAMS * ROWS * HEAD_SIZE)
  local float room[PRODUCT_FLOATS > SUM_FLOATS ? PRODUCT_FLOATS : SUM_FLOATS] __attribute__((aligned(64)));
  local float scores[TEAMS][ROWS][DEPTH] __attribute__((aligned(16)));
  local float2 statistics[TEAMS][ROWS];

  const int member = get_local_id(0) % TEAM;
  const int team = get_local_id(0) / TEAM;
  const int kv_head = (uint)get_group_id(0) % KV_HEADS;
  const int first_row = (uint)get_group_id(0) / KV_HEADS * ROWS;
  const int part = get_group_id(1);
  const int batch = get_group_id(2);
  // Rows past the last repeat it, and are never stored.
#define ROW_AT(r) min(first_row + (r), ALL_ROWS - 1)

  const int begin = part * part_keys;
  const int last_key = begin + min(part_keys, keys - begin) - 1;
  const int end = min(last_key + 1, KEYS_SEEN(QUERY_OF(ROW_AT(ROWS - 1))));

  Fetched fetched_k[DEPTH][SPAN], fetched_v[DEPTH][SPAN];
  fetch(fetched_k, K_AT(batch, 0, kv_head), begin + team * DEPTH, last_key, member);
  fetch(fetched_v, V_AT(batch, 0, kv_head), begin + team * DEPTH, last_key, member);

  floats of_rows[ROWS][SPAN], sums[ROWS][SPAN];
  float peaks[ROWS], totals[ROWS];
  EACH(r, ROWS) {
    const global storage *head = Q_AT(batch, QUERY_OF(ROW_AT(r)), HEAD_OF(ROW_AT(r), kv_head));
    EACH(s, SPAN) {
      of_rows[r][s] = AS_FLOATS(FETCH(head + MY_PLACE(s)));
      sums[r][s] = 0.0f;
    }
    peaks[r] = NO_PEAK;
    totals[r] = 0.0f;
  }

  local float *products = room + team * TEAM_SCORES * PRODUCT_PITCH;
  ROLLED for (int step_key = begin; step_key < end; step_key += STEP_KEYS) {
    const int first_key = step_key + team * DEPTH;
    const bool has_next = step_key + STEP_KEYS < end;

    // Multiply this work-item's share of each key by that of each row.
    EACH(i, DEPTH) {
      floats of_key[SPAN];
      EACH(s, SPAN) of_key[s] = AS_FLOATS(fetched_k[i][s]);
      EACH(r, ROWS) products[(r * DEPTH + i) * PRODUCT_PITCH + member] = share_dot(of_rows[r], of_key);
    }
    if (has_next) fetch(fetched_k, K_AT(batch, 0, kv_head), first_key + STEP_KEYS, last_key, member);
    WAIT_FOR_GROUP();

    // Add up the shares of a few of the team's scores, and mask those.
    EACH(turn, TURNS) {
      const int number = turn * TEAM + member;
      if (TEAM_SCORES % TEAM && number >= TEAM_SCORES) continue;
      const int query = QUERY_OF(ROW_AT(number / DEPTH));
      const int key = first_key + number % DEPTH;

      float score = products[number * PRODUCT_PITCH];
      UNROLL for (int other = 1; other < TEAM; other++) score += products[number * PRODUCT_PITCH + other];
      score *= scale;
#if MASK
      score += read_mask(MASK_AT(batch, query) + min(key, last_key));
#endif
      scores[team][number / DEPTH][number % DEPTH] = key < min(end, KEYS_SEEN(query)) ? score : -INFINITY;
    }
    WAIT_FOR_GROUP();

    // Turn the scores into weights, and shrink what was summed under the old peaks.
    float weights[ROWS][DEPTH];
    EACH(r, ROWS) {
      float peak = peaks[r];
      EACH(i, DEPTH) peak = fmax(peak, scores[team][r][i]);

      const float decay = weight_of(peaks[r], peak);
      peaks[r] = peak;
      totals[r] *= decay;
      EACH(s, SPAN) sums[r][s] *= decay;

      EACH(i, DEPTH) {
        weights[r][i] = weight_of(scores[team][r][i], peak);
        totals[r] += weights[r][i];
      }
    }

    // Add the weighted values.
    EACH(i, DEPTH) EACH(s, SPAN) {
      const floats values = AS_FLOATS(fetched_v[i][s]);
      EACH(r, ROWS) sums[r][s] = mad((floats)(weights[r][i]), values, sums[r][s]);
    }
    if (has_next) fetch(fetched_v, V_AT(batch, 0, kv_head), first_key + STEP_KEYS, last_key, member);
  }

  // Merge the teams. All reads of the products came before the last barrier, so their room is free.
  EACH(r, ROWS) {
    EACH(s, SPAN) *(local floats *)(room + (team * ROWS + r) * HEAD_SIZE + MY_PLACE(s)) = sums[r][s];
    if (member == 0) statistics[team][r] = (float2)(peaks[r], totals[r]);
  }
  WAIT_FOR_GROUP();

  const int quad_count = min(ROWS, ALL_ROWS - first_row) * QUADS;
  for (int place = get_local_id(0); place < quad_count; place += ITEMS) {
    const int r = place / QUADS;
    Partial whole = empty_partial();
    UNROLL_BY(8) for (int other = 0; other < TEAMS; other++) {
      const float4 of_team = ((const local float4 *)room)[other * ROWS * QUADS + place];
      const Partial partial = {of_team, statistics[other][r].x, statistics[other][r].y};
      whole = merged(whole, partial);
    }

    const int row = first_row + r;
    write_partial(whole, PART_AT(batch, QUERY_OF(row), HEAD_OF(row, kv_head), part), place % QUADS);
  }
}
