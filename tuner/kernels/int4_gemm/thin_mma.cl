// A few rows of halves on NVIDIA's mma, which is bound by reading the weights. Those go from global memory straight to
// registers, once, by loads of 16 bytes.
//
//   a         [m, K], where K is a multiple of 8
//   records   as in ../product/codes/records.cl, BY_LANE
//   c         [m, N], after the arguments of epilogue.cl
//
// A work-group sums a tile of 8 NR rows by 16 MR columns. Its warps each sum all of the tile, over every WARPS-th slab
// of 64 steps of K, and then add their sums in local memory. Dimension 0 runs over columns, and 1 over rows.
//
// The instructions compute the transpose of c, so their rows are its columns.
// ../common/matrix_instructions/instructions.cl says which lane has which sum.
//
// WARPS    the warps in a work-group
// MR, NR   the tile's fragments: along the columns of c, and along its rows
// AHEAD    the slabs in a *batch*, whose reads a warp starts before it multiplies any

#include "../common/epilogue.cl"
#include "../common/matrix_instructions/instructions.cl"
#include "../product/codes/records.cl"

#define TILE_M (8 * NR)
#define TILE_N (16 * MR)
#define BATCH_STEP (WARPS * AHEAD)

#if CONSTANT_WORDS == 1
typedef uint constantsv;
#define WORDS_OF(all) all
#elif CONSTANT_WORDS == 2
typedef uint2 constantsv;
#define WORDS_OF(all) all.x, all.y
#else
typedef uint4 constantsv;
#define WORDS_OF(all) all.x, all.y, all.z, all.w
#endif

// What a lane holds of a record, of a slab of one row of a, and of a batch. No function returns one, since Oclgrind
// cannot run that once it is inlined.
typedef struct { uint codes[4], constants[CONSTANT_WORDS]; } lane_weights;
typedef struct { uint2 steps[4]; } lane_inputs;
typedef struct { lane_weights weights[AHEAD][MR]; lane_inputs inputs[AHEAD][NR]; } batch;

// Reads codes that no one will read again, and leaves the L1 cache to a.
INLINE uint4 read_once(const global uint *p) {
#ifdef __NV_CL_C_VERSION
  uint x, y, z, w;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
  return (uint4)(x, y, z, w);
#else
  return *(const global uint4 *)p;
#endif
}

// Reads the record that is so many slabs and fragments on from another. Those past the last repeat it, since a branch
// would make each read wait for the one before. Where there are none, the distance is a constant.
INLINE void read_weights(lane_weights *own, const global uint *records, uint slab, uint fragment, uint more_slabs,
                         uint more_fragments, uint lane) {
  if (RECORD_SLABS % BATCH_STEP) more_slabs = min(more_slabs, RECORD_SLABS - 1 - slab);
  if (RECORD_FRAGMENTS % MR) more_fragments = min(more_fragments, RECORD_FRAGMENTS - 1 - fragment);
  const global uint *record = records + (slab * RECORD_FRAGMENTS + fragment) * RECORD_WORDS;
  record += (more_slabs * RECORD_FRAGMENTS + more_fragments) * RECORD_WORDS;

  const uint4 codes = read_once(record + 4 * lane);
  const constantsv constants = *(const global constantsv *)(record + CONSTANTS_OF(lane));
  *own = (lane_weights){{codes.x, codes.y, codes.z, codes.w}, {WORDS_OF(constants)}};
}

// Returns eight halves of a row from k on, or zeros past its end.
INLINE uint4 read_run(const global half *row, uint k) {
  if (K % (64 * BATCH_STEP) == 0) return *(const global uint4 *)(row + k);
  return *(const global uint4 *)(row + min(k, K - 8u)) & (uint4)(k < K ? ~0u : 0u);
}

INLINE void read_inputs(lane_inputs *own, const global half *row, uint slab, uint lane) {
  const uint4 first = read_run(row, slab * 64 + lane % 4 * 8);
  const uint4 second = read_run(row, slab * 64 + lane % 4 * 8 + 32);
  *own = (lane_inputs){{first.lo, first.hi, second.lo, second.hi}};
}

// Reads the batch that starts at a slab, with one lane's weights and another's inputs. Rows past the last repeat it,
// and are never stored.
INLINE void read_batch(batch *own, const global half *a, const global uint *records, int m, uint first,
                       uint weights_lane, uint inputs_lane) {
  UNROLL for (int s = 0; s < AHEAD; s++) UNROLL for (int i = 0; i < MR; i++)
    read_weights(&own->weights[s][i], records, first, get_group_id(0) * MR, s * WARPS, i, weights_lane);
  UNROLL for (int s = 0; s < AHEAD; s++) UNROLL for (int j = 0; j < NR; j++) {
    const int row = min((int)(get_group_id(1) * TILE_M + j * 8 + inputs_lane / 4), m - 1);
    read_inputs(&own->inputs[s][j], a + row * K, first + s * WARPS, inputs_lane);
  }
}

// The portable twin is only for tests, and builds far sooner where its steps stay a loop.
#ifdef __NV_CL_C_VERSION
#define UNROLL_ON_UNITS UNROLL
#else
#define UNROLL_ON_UNITS ROLLED
#endif

INLINE void add_batch(float sums[MR][4 * NR], const batch *own, uint inputs_lane) {
  UNROLL_ON_UNITS for (int s = 0; s < AHEAD; s++) UNROLL_ON_UNITS for (int step = 0; step < 4; step++) {
    UNROLL_ON_UNITS for (int i = 0; i < MR; i++) {
      const lane_weights *weights = &own->weights[s][i];
      const uint scales = weights->constants[SCALES_OF(step)];
      const uint4 widened = widen_codes(weights->codes[step], ZERO_POINTS_OF(weights->constants, step), scales);
      UNROLL for (int j = 0; j < NR; j++) {
#ifdef __NV_CL_C_VERSION
        multiply_fragments(sums[i] + 4 * j, widened, own->inputs[s][j].steps[step]);
#else
        multiply_lanes(sums[i] + 4 * j, widened, own->inputs[s][j].steps[step], inputs_lane / 4 % 2);
#endif
      }
    }
  }
}

// Adds a warp's slabs to the sums.
//
// Within one turn of a loop, NVIDIA's compiler moves each read down to its use, and leaves too few in flight. So a
// batch is read at the end of the turn before its own. The loop has its own count, through uniform_value, since a
// compiler that saw which turn is the last would move the reads back to the top.
INLINE void add_slabs(float sums[MR][4 * NR], const global half *a, const global uint *records, int m, uint warp,
                      uint weights_lane, uint inputs_lane) {
  uint first = min(warp, RECORD_SLABS - 1u);
  batch held;
  read_batch(&held, a, records, m, first, weights_lane, inputs_lane);
  ROLLED for (int left = RECORD_SLABS - (int)uniform_value(warp); left > 0; left -= BATCH_STEP) {
    add_batch(sums, &held, inputs_lane);
    first += BATCH_STEP;
    if (first < RECORD_SLABS) read_batch(&held, a, records, m, first, weights_lane, inputs_lane);
  }
}

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1)))
void thin_mma(int m, const global half *restrict a, const global uint *restrict records,
              EPILOGUE_PARAMETERS global half *restrict c) {
  local float partial[WARPS][TILE_M][TILE_N + 4] __attribute__((aligned(8)));  // The 4 spreads the rows over the banks.
  const uint id = get_local_id(0);
  const uint lane = id % 32, warp = id / 32;

  float sums[MR][4 * NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) sums[i][e] = 0.0f;
#ifdef __NV_CL_C_VERSION
  add_slabs(sums, a, records, m, warp, lane, lane);
#else
  // The instruction's twin: a lane reads for itself what those with its columns, and those with its two rows, hold.
  ROLLED for (uint peer = 0; peer < 8; peer++)
    add_slabs(sums, a, records, m, warp, lane / 4 * 4 + peer % 4, lane % 4 * 8 + peer);
#endif

  // A lane has two neighbouring columns of each of its rows.
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 2 * NR; e++) {
    const int even = e / 2 * 4 + e % 2;
    local float *to = &partial[warp][e / 2 * 8 + lane % 4 * 2 + e % 2][i * 16 + lane / 4 * 2];
    *(local float2 *)to = (float2)(sums[i][even], sums[i][even + 2]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // Each output is then added up, and stored, by one work-item.
  for (uint each = id; each < TILE_M * TILE_N; each += 32 * WARPS) {
    const int row = get_group_id(1) * TILE_M + each / TILE_N;
    const int n = get_group_id(0) * TILE_N + each % TILE_N;
    if (row >= m || n >= N) continue;
    float sum = 0.0f;
    UNROLL for (int w = 0; w < WARPS; w++) sum += partial[w][each / TILE_N][each % TILE_N];
    WRITE(FINISHED(1, BIASED_ALIKE(sum, n), row * N + n, 1, 1, true), c + row * N + n);
  }
}
