// A softmax or a norm of each row: up to two passes over it for its statistics, and one that writes it.
//
//   x[rows, length] (+ residual[rows, length]), scale[length], bias[length] -> y[rows, length]
//
// A team of work-items shares a row, and its members take the row's vectors in turn. The last vector is moved back to
// end with the row, so every read is a whole vector. Sums leave out the lanes that it repeats.
//
//   length = 14, VEC = 4, TEAM = 2     elements   0  1  2  3  4  5  6  7  8  9  10 11 12 13
//                                      member 0   [ step 0 ]              [ step 1  ]
//                                      member 1               [ step 0 ]        [ step 1  ]
//
// SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM   the one that is defined is the function
// RESIDUAL, SCALE, BIAS                        1: that buffer is present
// VEC       elements in a vector; at most `length`
// ALIGNED   1: VEC divides `length`
// TEAM      work-items that share a row; a power of two
// TEAMS     teams in a work-group; a macro only where TEAM > 1
// KEEP      vectors that a work-item can keep between its passes. With 0, each pass reads the row again
// AHEAD     1: a team reads all of its row before it uses any. 2: and its scale and bias
// LENGTH    where it is defined, `length`. A CPU's compiler then runs several very short rows in one vector

#include "../common/storage.cl"

typedef WIDE(float) floats;
typedef WIDE(int) ints;

constant int LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// A long sum is made of blocks of this many steps, so that its late terms are not lost to rounding.
#define BLOCK_STEPS 512

// ---- A work-item's share of a row ----

// These macros read the kernel's `member` and `length`.
#define NOMINAL_START(step) (((step) * TEAM + member) * VEC)
#define START(step) (ALIGNED ? NOMINAL_START(step) : min(NOMINAL_START(step), length - VEC))
#define REPEATED_LANES(step) (NOMINAL_START(step) - START(step))

#if KEEP && KEEP <= 8
// Only an unrolled loop leaves the kept vectors in registers.
#define EACH_STEP(step) UNROLL for (int step = 0; step < KEEP; step++) if (NOMINAL_START(step) < length)
#else
#define EACH_STEP(step) for (int step = 0; NOMINAL_START(step) < length; step++)
#endif

#if RESIDUAL
#define INPUT(n, at) (LOAD(n, x + (at), n, ALIGNED) + LOAD(n, residual + (at), n, ALIGNED))
#else
#define INPUT(n, at) LOAD(n, x + (at), n, ALIGNED)
#endif
#define READ_STEP(step) INPUT(VEC, row_start + START(step))

// Reads AHEAD have no branch, so that they overlap. Steps past the row's end repeat its last vector.
#define SAFE_START(step) min(NOMINAL_START(step), length - VEC)
#if AHEAD
#define FIRST_READ(step) kept[step]
#else
#define FIRST_READ(step) READ_STEP(step)
#endif

// REMEMBER passes a value on, and keeps it if there is room. RECALL gives it back, or else computes it `again`.
#if KEEP
#define REMEMBER(step, value) (kept[step] = (value))
#define RECALL(step, again) kept[step]
#else
#define REMEMBER(step, value) (value)
#define RECALL(step, again) (again)
#endif

// Writes a vector. Its repeated lanes are left alone where they are another work-item's.
INLINE void write_vector(floats values, global storage *to, int repeated_lanes) {
  if (TEAM == 1 || repeated_lanes == 0) {
    STORE(VEC, values, to, VEC, ALIGNED);
  } else {
    float lanes[VEC];
    UNPACK(VEC, values, lanes);
    UNROLL for (int i = 0; i < VEC; i++) if (i >= repeated_lanes) WRITE(lanes[i], to + i);
  }
}

// ---- Statistics ----

// Adds a step's terms to the sum `total + block`.
INLINE void accumulate(floats *total, floats *block, floats terms, int step, int repeated_lanes) {
  if (repeated_lanes > 0) terms = PACK(VEC, LANE_NUMBERS) < (ints)repeated_lanes ? (floats)0.0f : terms;
  *block += terms;
  if (!KEEP && step % BLOCK_STEPS == BLOCK_STEPS - 1) {
    *total += *block;
    *block = 0.0f;
  }
}

// A maximum may drop a NaN, which reaches the whole row through the sum that follows.
#define COMBINE(is_max, a, b) ((is_max) ? ((a) > (b) ? (a) : (b)) : (a) + (b))

INLINE float fold1(float all, bool is_max) { return all; }
#define DEFINE_FOLD(n, less) \
  INLINE float fold##n(float##n all, bool is_max) { return fold##less(COMBINE(is_max, all.lo, all.hi), is_max); }
DEFINE_FOLD(2, 1) DEFINE_FOLD(4, 2) DEFINE_FOLD(8, 4) DEFINE_FOLD(16, 8)

// over_team returns the maximum or the sum of all the lanes of a team, to each of its members.
#if TEAM > 1 && defined(__NV_CL_C_VERSION)
// A warp's 32 work-items read each other's registers. Only the results of a larger team's warps pass through `shared`.
INLINE float over_warp(float own, bool is_max, int members) {
  UNROLL for (int distance = members / 2; distance > 0; distance /= 2) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(own), "r"(distance));
    own = is_max ? fmax(own, other) : own + other;
  }
  return own;
}

INLINE float over_team(floats own, bool is_max, local float *shared) {
  const float of_warp = over_warp(PASTE(fold, VEC)(own, is_max), is_max, TEAM < 32 ? TEAM : 32);
#if TEAM <= 32
  return of_warp;
#else
  const uint item = get_local_id(0);
  if (item % 32 == 0) shared[item / 32] = of_warp;
  barrier(CLK_LOCAL_MEM_FENCE);
  const float of_another = shared[item / TEAM * (TEAM / 32) + item % (TEAM / 32)];
  barrier(CLK_LOCAL_MEM_FENCE);  // The next call overwrites it.
  return over_warp(of_another, is_max, TEAM / 32);
#endif
}
#elif TEAM > 1
INLINE float over_team(floats own, bool is_max, local float *shared) {
  const int item = get_local_id(0);
  const int member = item % TEAM;
  shared[item] = PASTE(fold, VEC)(own, is_max);
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int distance = TEAM / 2; distance > 0; distance /= 2) {
    if (member < distance) shared[item] = COMBINE(is_max, shared[item], shared[item + distance]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  const float result = shared[item - member];
  barrier(CLK_LOCAL_MEM_FENCE);  // The next call overwrites it.
  return result;
}
#endif

#if TEAM > 1
#define OVER_ROW(own, is_max) over_team(own, is_max, shared)
#else
#define OVER_ROW(own, is_max) PASTE(fold, VEC)(own, is_max)
#endif

// Sets `result` to the row's sum of `terms`, which is an expression of `step`.
#define SUM_ROW(result, terms)                                                     \
  do {                                                                             \
    floats total = 0.0f, block = 0.0f;                                             \
    EACH_STEP(step) accumulate(&total, &block, terms, step, REPEATED_LANES(step)); \
    result = OVER_ROW(total + block, false);                                       \
  } while (0)

INLINE floats square(floats values) { return values * values; }

// Returns exp(x) for x <= 0. Wide vectors are a CPU's, whose own exp is a call that handles every other case too.
INLINE floats exp_of_negative(floats x) {
#if VEC < 8
  return exp(x);
#else
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to a whole number, and leaves it in the lowest bits with its bias, 127.
  const float rounder = 12582912.0f + 127.0f;
  const floats biased = x * M_LOG2E_F + rounder;
  const floats n = biased - rounder;
  const floats two_to_n = WIDE(as_float)(WIDE(as_uint)(biased) << 23);

  // ln 2 is in two parts, of which the first has so few bits that its product is exact.
  const floats r = (x - n * 0.693359375f) + n * 2.12194440e-4f;

  // Taylor's series, which is within 2e-7 for |r| <= ln 2 / 2.
  floats series = r * (1.0f / 720) + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  series = series * r + 1.0f;

  // Below this, the result is no normal float.
  return x < -87.0f ? (floats)0.0f : series * two_to_n;
#endif
}

// ---- The kernel ----

kernel
#if VEC > 1
VECTORISED(floats)
#endif
#if TEAM > 1
__attribute__((reqd_work_group_size(TEAM * TEAMS, 1, 1)))
#endif
void normalize_rows(const global storage *restrict x,
#if RESIDUAL
                    const global storage *restrict residual,
#endif
#if SCALE
                    const global storage *restrict scale,
#endif
#if BIAS
                    const global storage *restrict bias,
#endif
                    global storage *restrict y, int rows, int length, float epsilon) {
#ifdef LENGTH
  length = LENGTH;
#endif
  const int row = get_global_id(0) / TEAM;
  const int member = get_global_id(0) % TEAM;
#if TEAM > 1
  local float shared[TEAM * TEAMS];
#else
  if (row >= rows) return;
#endif
  // A team past the last row must still reach the barriers. It repeats that row, and writes nothing.
  const int row_start = min(row, rows - 1) * length;
#if KEEP
  floats kept[KEEP];
#endif
#if AHEAD
  UNROLL for (int step = 0; step < KEEP; step++) kept[step] = INPUT(VEC, row_start + SAFE_START(step));
#endif
#if AHEAD == 2
  floats scales[KEEP], biases[KEEP];
  UNROLL for (int step = 0; step < KEEP; step++) {
    scales[step] = LOAD(VEC, scale + SAFE_START(step), VEC, ALIGNED);
    biases[step] = LOAD(VEC, bias + SAFE_START(step), VEC, ALIGNED);
  }
#endif

  // Each function finds its statistics, and defines RESULT(step).
#if SOFTMAX || LOG_SOFTMAX
  floats largest = -INFINITY;
  EACH_STEP(step) {
    const floats values = REMEMBER(step, FIRST_READ(step));
    largest = COMBINE(true, values, largest);
  }
  const float peak = OVER_ROW(largest, true);
#define SHIFTED(step) (RECALL(step, READ_STEP(step)) - peak)
#endif

#if SOFTMAX
  float sum;
  SUM_ROW(sum, REMEMBER(step, exp_of_negative(SHIFTED(step))));
  const float factor = 1.0f / sum;
#define RESULT(step) (RECALL(step, exp_of_negative(SHIFTED(step))) * factor)

#elif LOG_SOFTMAX
  float sum;
  SUM_ROW(sum, exp_of_negative(SHIFTED(step)));
  const float log_sum = log(sum);
#define RESULT(step) (SHIFTED(step) - log_sum)

#elif LAYER_NORM
  // Values count from the row's first. The mean of a row such as 1,000 ± 0.01 then keeps the digits that matter.
  const float origin = INPUT(1, row_start);
  float sum;
  SUM_ROW(sum, REMEMBER(step, FIRST_READ(step) - origin));
  const float mean = sum / length;
#define CENTRED(step) (RECALL(step, READ_STEP(step) - origin) - mean)

  float squares;
  SUM_ROW(squares, square(CENTRED(step)));
  const float factor = rsqrt(squares / length + epsilon);
#define RESULT(step) (CENTRED(step) * factor)

#else
  float squares;
  SUM_ROW(squares, square(REMEMBER(step, FIRST_READ(step))));
  const float factor = rsqrt(squares / length + epsilon);
#define RESULT(step) (RECALL(step, READ_STEP(step)) * factor)
#endif

  if (row >= rows) return;
  EACH_STEP(step) {
    floats values = RESULT(step);
#if AHEAD == 2
    values = values * scales[step] + biases[step];
#else
#if SCALE
    values *= LOAD(VEC, scale + START(step), VEC, ALIGNED);
#endif
#if BIAS
    values += LOAD(VEC, bias + START(step), VEC, ALIGNED);
#endif
#endif
    write_vector(values, y + (row_start + START(step)), REPEATED_LANES(step));
  }
}
