// The instructions that instructions.cl lists, in plain OpenCL C. They are for tests, and are not meant to be fast.
//
// All warps keep in step, so a meeting is a barrier of the whole work-group.

#define EXCHANGE_BYTES (16 * WORK_ITEMS)
#define EXCHANGE(work_item) (memory + LOCAL_BYTES + 16 * (work_item))

#define FINISH_FIRST(total, memory) (void)0
#define MEET(number, count) barrier(CLK_LOCAL_MEM_FENCE)
#define PASS_BY(number, count) (void)0

#define quick_exp2 exp2

// Only atomics may pass between work-groups in plain OpenCL C.
INLINE void publish(global float *to, float2 pair) {
  atomic_xchg((global uint *)to, as_uint(pair.x));
  atomic_xchg((global uint *)to + 1, as_uint(pair.y));
}
INLINE float2 read_published2(global float *from) {
  return as_float2((uint2)(atomic_or((global uint *)from, 0), atomic_or((global uint *)from + 1, 0)));
}
INLINE float4 read_published4(global float *from) {
  return (float4)(read_published2(from), read_published2(from + 2));
}

INLINE uint count_in(global uint *counter, uint count) {
  const uint earlier = atomic_inc(counter);
  if (earlier == count - 1) atomic_xchg(counter, 0);
  return earlier;
}

INLINE uint pack_halves(float low, float high) {
  uint word;
  vstore_half(low, 0, (half *)&word);
  vstore_half(high, 1, (half *)&word);
  return word;
}

INLINE float half_value(ushort bits) { return vload_half(0, (const half *)&bits); }

INLINE float float_value(uint bits) { return as_float(bits); }

INLINE float from_lane(float own, int bit, local uchar *memory) {
  *(local float *)EXCHANGE(get_local_id(0)) = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  const float other = *(const local float *)EXCHANGE(get_local_id(0) ^ bit);
  barrier(CLK_LOCAL_MEM_FENCE);
  return other;
}

INLINE void load_queries(uint *q, local uchar *memory, int warp, int queries_at) {
  ROLLED for (int w = 0; w < Q_WORDS; w++) {
    const int at = PLACE(TILE_ROWS, 16 * warp + IN_WARP(ROW_OF(2 * w)), COLUMN_OF(2 * w));
    q[w] = *(const local uint *)(memory + queries_at + SWIZZLED(at));
  }
}

// Adds the product of a first factor in the warp's registers and a block, which is read across its rows or along them.
INLINE void add_product(float *results, int count, const uint *words, int steps, local uchar *memory, int block_at,
                        bool is_across) {
  ROLLED for (int step = 0; step < steps; step++) {
    *(local uint4 *)EXCHANGE(get_local_id(0)) = vload4(step, words);
    barrier(CLK_LOCAL_MEM_FENCE);

    // A row's 16 values are in four neighbouring lanes.
    ROLLED for (int e = 0; e < count; e++) ROLLED for (int i = 0; i < 16; i++) {
      const local uchar *lane = EXCHANGE(get_local_id(0) / 4 * 4 + i % 8 / 2);
      const float first = OPERAND_f16(lane + 4 * (i / 8 * 2 + ROW_OF(e)) + i % 2 * 2);
      const int k = 16 * step + i;
      const int at = is_across ? PLACE(BLOCK_KEYS, k, COLUMN_OF(e)) : PLACE(BLOCK_KEYS, COLUMN_OF(e), k);
      results[e] += first * OPERAND_AT(f16, block_at + at);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

INLINE void start_scores(float *scores, uint *q, local uchar *memory, int warp, int queries_at, int keys_at) {
  if (!Q_REGISTERS) load_queries(q, memory, warp, queries_at);
  ROLLED for (int e = 0; e < SCORES; e++) scores[e] = 0;
  add_product(scores, SCORES, q, HEAD_STEPS, memory, keys_at, false);
}

INLINE void start_sums(float *sums, uint *weights, local uchar *memory, int values_at) {
  add_product(sums, SUMS, weights, KEY_STEPS, memory, values_at, true);
}
