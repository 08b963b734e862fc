// C = A B on matrix units: slabs.cl sums a tile, and this stores it. product.cl and units.cl list the other macros.
//
// WARPS_M, WARPS_N   the warps that multiply
// COPIERS            further warps that do all the copying; or 0, where the others do it
// STAGES             the slabs in the ring
// OVERLAP            1: a slab's sums go on while the next slab's begin, which holds one more slab of the ring
// REPEATS            the tiles that a work-group computes. One's first copies are under way while the last is stored
// SPLIT              work-groups that divide K. They write `partial`, and add_partial_sums finishes
// PATCH              for a convolution of stride 1: the rows of the input that a tile reads through all its taps, which
//                    are copied once; or 0, where each tap's rows are copied for it
// SIGNALS            1: copiers and the other warps do not wait for each other at barriers, as slabs.cl says
// HALF_PASSES        1: sums become finished halves before they go through local memory, which halves that traffic

#include "product.cl"
#include "units.cl"
#include "slabs.cl"

// Sums go out through local memory, PASS_N columns at a time, so that neighbouring work-items store neighbouring values.
// They wait at SUMS_AT, which with REPEATS is past all that the next tile's copies write meanwhile.
#if HALF_PASSES
#define PASSED ushort
typedef uint4 passedv;
#else
#define PASSED SUM
typedef sumv passedv;
#endif
#define PASS_PITCH (PASS_N + 8)
#define PASS_VECTORS (PASS_N / VEC)
#define PASS_STORES CEIL_DIV(16 * PASS_VECTORS, 32)

// Work-groups go in bands of this many rows of tiles, so that those which run together share rows and columns in cache.
#define BAND 8

#define PARTIAL_ROW(slice, product, m) ((((slice) * COUNT + (product)) * M + (m)) * N)
#define SLICE (SPLIT > 1 ? get_group_id(1) : 0)
#define TILE_OF(repeat) (get_group_id(0) + (repeat) * get_num_groups(0))

#if SPLIT > 1
#define OWN_PARAMETERS const global A_TYPE *restrict a, B_PARAMETER, EPILOGUE_PARAMETERS global SUM *restrict c
#else
#define OWN_PARAMETERS PARAMETERS
#endif
#define OWN_ARGUMENTS a, b, EPILOGUE_ARGUMENTS c
// The partial sums of an 8-bit layer move as the floats that have their bits.
#define AS_VECTOR(T, values) PASTE(PASTE(as_, T), VEC)(values)

// Returns where a row's sums go; negative where they are dropped.
INLINE int stored_row(int product, int m) {
  return SPLIT == 1 ? output_row(product, m) : m < M ? PARTIAL_ROW((int)SLICE, product, m) : -1;
}

INLINE void store_vector(passedv values, OWN_PARAMETERS, int product, int row, int n) {
#if SPLIT > 1
  if (row >= 0 && n < N) STORE_AS(float, VEC, AS_VECTOR(float, values), (global float *)c + row + n, LANES(VEC, n, N), N % VEC == 0);
#elif HALF_PASSES
  if (row >= 0 && n < N) *(global uint4 *)(c + row + n) = values;
#else
  store_sums(values, EPILOGUE_ARGUMENTS c, product, row, n);
#endif
}

// Each form stores a warp's sums. Its team starts at `team` in the tile, which starts at `corner` in C.
#define STORE_PARAMETERS \
  SUM sums[MR][4 * NR], OWN_PARAMETERS, local uchar *memory, uint repeat, int product, int2 corner, int2 team, bool multiplies

#if SWAPPED

// A work-item has neighbouring columns already, so nothing goes through local memory.
INLINE void store_tile(STORE_PARAMETERS) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  if (multiplies) UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 2 * NR; e++) {
    const int m = corner.x + team.x + e / 2 * 8 + lane % 4 * 2 + e % 2, first = e / 2 * 4 + e % 2;
    const int n = corner.y + paired_column(team.y + (i * TEAM + warp % TEAM) * 16);
    store_vector((float2)(sums[i][first], sums[i][first + 2]), OWN_ARGUMENTS, product, stored_row(product, m), n);
  }
}

#else

// Where the output has its channels first, neighbours take neighbouring rows.
#define KEEPS_COLUMN (C_STEP == 1 || SPLIT > 1)
#define ROW_OF(store) (KEEPS_COLUMN ? (store * 32 + lane) / PASS_VECTORS : lane % 16)
#define COLUMN_OF(store) ((KEEPS_COLUMN ? (store * 32 + lane) % PASS_VECTORS : store * 2 + lane / 16) * VEC)

INLINE void store_tile(STORE_PARAMETERS) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  local PASSED *own = (local PASSED *)(memory + SUMS_AT) + warp % WARPS * (16 * PASS_PITCH);
  UNROLL for (int i = 0; i < MR; i++) {
    const int first_row = team.x + (i * TEAM + warp % TEAM) * 16;
#if QUANTIZED
    if (multiplies && lane < 16) own[lane * PASS_PITCH + PASS_N] = row_sum(memory, first_row + lane);
#endif
    int outputs[PASS_STORES];
    UNROLL for (int store = 0; store < PASS_STORES; store++)
      outputs[store] = multiplies ? stored_row(product, corner.x + first_row + ROW_OF(store)) : -1;
    UNROLL for (int pass = 0; pass < WARP_N; pass += PASS_N) {
      const int first_column = corner.y + team.y + pass;
      if (multiplies) UNROLL for (int e = 0; e < PASS_N / 2; e += 2) {
        const int column = e / 4 * 8 + lane % 4 * 2;
        local PASSED *to = own + (lane / 4 + e % 4 * 4) * PASS_PITCH + column;
        const PASTE(SUM, 2) pair = (PASTE(SUM, 2))(sums[i][pass / 2 + e], sums[i][pass / 2 + e + 1]);
#if HALF_PASSES
        store_halves(ACTIVATED(2, BIASED(2, pair, group_of(product) * N + min(first_column + column, N - 2), 2, true)), to);
#else
        *(local PASTE(SUM, 2) *)to = pair;
#endif
      }
      WARP_BARRIER();
#if QUANTIZED
      channels column = read_channels(EPILOGUE_ARGUMENTS 0, 0, 1, false);
      uintv zeros;
#endif
      UNROLL for (int store = 0; store < PASS_STORES; store++) {
        passedv values = *(const local passedv *)(own + ROW_OF(store) * PASS_PITCH + COLUMN_OF(store));
        const int n = first_column + COLUMN_OF(store);
#if QUANTIZED
        if (store == 0 || !KEEPS_COLUMN) {
          const local uintv *kept = COLUMNS_OF(repeat) + (multiplies ? n - corner.y : 0) / VEC;
          column.offset = kept[0], column.scale = WIDE(as_float)(kept[TILE_N / VEC]), zeros = kept[2 * TILE_N / VEC];
        }
        values -= zeros * own[ROW_OF(store) * PASS_PITCH + PASS_N];
#endif
#if QUANTIZED && SPLIT == 1
        store_columns(values, column, c, outputs[store], n);
#else
        store_vector(values, OWN_ARGUMENTS, product, outputs[store], n);
#endif
      }
      WARP_BARRIER();
    }
  }
}

#endif

INLINE void compute_tile(OWN_PARAMETERS, local uchar *memory, uint repeat, bool copies, bool multiplies) {
  const uint tile = TILE_OF(repeat), group = tile / PHASES, product = get_group_id(2) * PHASES + tile % PHASES;
  const uint band = group / (BAND * TILES_N) * BAND, in_band = group % (BAND * TILES_N);
  const uint band_rows = TILES_M % BAND == 0 || band + BAND <= TILES_M ? BAND : TILES_M % BAND;
  const int m0 = (band + in_band % band_rows) * TILE_M, n0 = in_band / band_rows * TILE_N, warp = uniform_value(get_local_id(0) / 32);
  const int2 unswapped = (int2)(warp % WARPS_M / TEAM * (TEAM * MR * 16), warp / WARPS_M * WARP_N);
  const int2 team = SWAPPED ? unswapped.yx : unswapped;

  SUM sums[MR][4 * NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) sums[i][e] = 0;
  add_slabs(sums, a, b, EPILOGUE_ARGUMENTS memory, repeat, product, m0, n0, SLICE * SLABS, team, copies, multiplies);
#if WARPS_MAY_PART
  if (!multiplies) return;
#endif
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) SETTLE(sums[i][e]);
  store_tile(sums, OWN_ARGUMENTS, memory, repeat, product, (int2)(m0, n0), team, multiplies);
}

INLINE void compute_tiles(OWN_PARAMETERS, local uchar *memory, bool copies, bool multiplies) {
#if REPEATS > 1
  ROLLED for (uint repeat = 0; TILE_OF(repeat) < TILES_M * TILES_N * PHASES; repeat++)
    compute_tile(OWN_ARGUMENTS, memory, repeat, copies, multiplies);
  if (SIGNALS && copies) FINISH_COPIES();
#else
  compute_tile(OWN_ARGUMENTS, memory, 0, copies, multiplies);
#endif
}

kernel __attribute__((reqd_work_group_size(32 * (WARPS + COPIERS), 1, 1))) void product(OWN_PARAMETERS) {
  local uint4 chunks[LOCAL_BYTES / 16] __attribute__((aligned(1024)));
  local uchar *memory = UNIFORM_POINTER(chunks);
  OPEN_UNITS();
  if (SIGNALS) start_signals(memory);
  const bool multiplies = !COPIERS || get_local_id(0) / 32 < WARPS;
#if WARPS_MAY_PART
  // Apart, each kind of warp has all the registers to itself.
  if (multiplies) compute_tiles(OWN_ARGUMENTS, memory, !COPIERS, true);
  else compute_tiles(OWN_ARGUMENTS, memory, true, false);
#else
  compute_tiles(OWN_ARGUMENTS, memory, !COPIERS || !multiplies, multiplies);
#endif
}

#if SPLIT > 1
kernel void add_partial_sums(const global float *restrict partial, EPILOGUE_PARAMETERS global C_TYPE *restrict c) {
  const int at = get_global_id(0), n = at % CEIL_DIV(N, VEC) * VEC;
  const int m = at / CEIL_DIV(N, VEC) % M, product = at / (CEIL_DIV(N, VEC) * M);
  if (product >= COUNT) return;
  sumv sums = 0;
  UNROLL for (int slice = 0; slice < SPLIT; slice++)
    sums += AS_VECTOR(SUM, LOAD_AS(float, VEC, partial + PARTIAL_ROW(slice, product, m) + n, LANES(VEC, n, N), N % VEC == 0));
  store_sums(sums, EPILOGUE_ARGUMENTS c, product, c_row(product, m), n);
}
#endif
