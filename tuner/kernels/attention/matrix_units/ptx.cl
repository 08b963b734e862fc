// The instructions that instructions.cl lists, as inline PTX for NVIDIA's compiler.

#define EXCHANGE_BYTES 0

#define MEET(barrier, count) asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(count) : "memory")
#define PASS_BY(barrier, count) asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(count) : "memory")

// ptxas moves a wait for wgmma as early as it can, but not past a store. No total is negative, so this never stores.
#define FINISH_FIRST(total, memory)                                                        \
  asm volatile("{.reg .pred p; setp.lt.f32 p, %0, 0f00000000; @p st.shared.f32 [%1], %0;}" \
               ::"f"(total), "r"(ADDRESS(memory)) : "memory")

INLINE void publish(global float *to, float2 pair) { *(global float2 *)to = pair; }

// Both read the L2 cache, past this compute unit's own.
INLINE float2 read_published2(global float *from) {
  float x, y;
  asm volatile("ld.global.cg.v2.f32 {%0, %1}, [%2];" : "=f"(x), "=f"(y) : "l"(from) : "memory");
  return (float2)(x, y);
}
INLINE float4 read_published4(global float *from) {
  float x, y, z, w;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "l"(from) : "memory");
  return (float4)(x, y, z, w);
}

// It orders the accesses of all the work-items that meet this one at barriers before and after it.
INLINE uint count_in(global uint *counter, uint count) {
  uint earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(count - 1) : "memory");
  return earlier;
}

INLINE uint pack_halves(float low, float high) {
  uint word;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
}

// Being volatile, it stays where it is written, and so does the wait for the read that gave the bits.
INLINE float half_value(ushort bits) {
  float value;
  asm volatile("{.reg .f16 h; mov.b16 h, %1; cvt.f32.f16 %0, h;}" : "=f"(value) : "h"(bits));
  return value;
}

INLINE float float_value(uint bits) {
  float value;
  asm volatile("mov.b32 %0, %1;" : "=f"(value) : "r"(bits));
  return value;
}

INLINE float quick_exp2(float power) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(power));
  return value;
}

INLINE float from_lane(float own, int bit, local uchar *memory) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(own), "r"(bit));
  return other;
}

// Reads 16 x 16 halves, from a column on, of a block of so many rows. `own` is the swizzled place that this lane gives
// to ldmatrix at column 0. Under the swizzle, a move within a panel is an XOR.
INLINE uint4 load_square(const local uchar *memory, int own, int rows, int column, bool transposes) {
  const int at = PLACE(rows, 0, column);
  return load_fragments(memory + (own ^ at % KB) + at / KB * KB, transposes);
}

INLINE uint4 load_query_step(const local uchar *memory, int warp, int step) {
  const int own = SWIZZLED((16 * warp + LANE % 16) * KB + LANE / 16 * 16);
  return load_square(memory, own, TILE_ROWS, 16 * step, false);
}

INLINE void load_queries(uint *q, local uchar *memory, int warp, int queries_at) {
  UNROLL for (int step = 0; step < HEAD_STEPS; step++) {
    const uint4 words = load_query_step(memory + queries_at, warp, step);
    q[4 * step] = words.x;
    q[4 * step + 1] = words.y;
    q[4 * step + 2] = words.z;
    q[4 * step + 3] = words.w;
  }
}

#if WGMMA

// SCORES_LIST and SUMS_LIST are the text of an instruction's operands. BIND_SCORES and BIND_SUMS bind its results to an
// array. The flags say whether to add to the results, then not to negate either factor, and then whether to transpose
// each factor that is in local memory.
#define WGMMA_OF(columns) "wgmma.mma_async.sync.aligned.m64n" TEXT(columns) STEP_NAME TYPES " "
#define BIND_WORDS(words, step) \
  "r"(words[4 * step]), "r"(words[4 * step + 1]), "r"(words[4 * step + 2]), "r"(words[4 * step + 3])

#if Q_REGISTERS
#define BIND_Q(step) BIND_WORDS(q, step)
#define SCORES_FLAGS ", 1, 1, 0;"
#else
#define BIND_Q(step) "l"(queries + PLACE(TILE_ROWS, 0, 16 * step) / 16)
#define SCORES_FLAGS ", 1, 1, 0, 0;"
#endif
#define SCORES_STEP(step, adds, constraint)                       \
  asm volatile(WGMMA_OF(BLOCK_KEYS) SCORES_LIST ", " adds SCORES_FLAGS \
               : BIND_SCORES(constraint, scores)                  \
               : BIND_Q(step), "l"(keys + PLACE(BLOCK_KEYS, 0, 16 * step) / 16) : "memory")

INLINE void start_scores(float *scores, const uint *q, local uchar *memory, int warp, int queries_at, int keys_at) {
  const ulong queries = descriptor(memory + queries_at + warp / TEAM * (16 * TEAM * KB), TILE_ROWS * KB);
  const ulong keys = descriptor(memory + keys_at, BLOCK_KEYS * KB);
  BEGIN_SUMS();
  SCORES_STEP(0, "0", "=f");
  UNROLL for (int step = 1; step < HEAD_STEPS; step++) SCORES_STEP(step, "1", "+f");
  COMMIT_SUMS();
}

INLINE void start_sums(float *sums, uint *weights, local uchar *memory, int values_at) {
  const ulong values = descriptor(memory + values_at, BLOCK_KEYS * KB);
  // All writes of these registers must come before the fence.
  SETTLE_ALL(sums, SUMS);
  UNROLL for (int w = 0; w < SCORES / 2; w++) asm volatile("" : "+r"(weights[w])::"memory");

  BEGIN_SUMS();
  UNROLL for (int step = 0; step < KEY_STEPS; step++)
    asm volatile(WGMMA_OF(PADDED_SIZE) SUMS_LIST ", 1, 1, 1, 1;"
                 : BIND_SUMS("+f", sums) : BIND_WORDS(weights, step), "l"(values + step * KB) : "memory");
  COMMIT_SUMS();
}

#else

// Both products go through registers, and have finished when they return. One read gives two fragments' columns.
#define STEP_OF(words, step) (uint4)(words[4 * step], words[4 * step + 1], words[4 * step + 2], words[4 * step + 3])

INLINE void start_scores(float *scores, const uint *q, local uchar *memory, int warp, int queries_at, int keys_at) {
  const int own = SWIZZLED((LANE % 8 + LANE / 16 * 8) * KB + LANE / 8 % 2 * 16);
  UNROLL for (int e = 0; e < SCORES; e++) scores[e] = 0;

  UNROLL for (int step = 0; step < HEAD_STEPS; step++) {
    const uint4 rows = Q_REGISTERS ? STEP_OF(q, step) : load_query_step(memory + queries_at, warp, step);
    UNROLL for (int j = 0; j < KEY_STEPS; j++) {
      const uint4 keys = load_square(memory + keys_at + 16 * j * KB, own, BLOCK_KEYS, 16 * step, false);
      multiply_fragments(scores + 8 * j, rows, keys.lo);
      multiply_fragments(scores + 8 * j + 4, rows, keys.hi);
    }
  }
}

INLINE void start_sums(float *sums, uint *weights, local uchar *memory, int values_at) {
  const int own = SWIZZLED(LANE % 16 * KB + LANE / 16 * 16);
  UNROLL for (int step = 0; step < KEY_STEPS; step++) UNROLL for (int j = 0; j < HEAD_STEPS; j++) {
    const uint4 values = load_square(memory + values_at + 16 * step * KB, own, BLOCK_KEYS, 16 * j, true);
    multiply_fragments(sums + 8 * j, STEP_OF(weights, step), values.lo);
    multiply_fragments(sums + 8 * j + 4, STEP_OF(weights, step), values.hi);
  }
}

#endif
