// Storing a warp's sums: in C through the epilogue, or for a SECOND_LAUNCH in partial[SPLIT, COUNT, M, N].
// matrix_units.cl lists the macros.
//
// The instructions leave each work-item only two neighbouring columns of a row. So a warp writes 16 rows by PASS_N
// columns of its sums to local memory, which is one *pass*, and each work-item reads back vectors of VEC columns.
// trays.cl has another way.
//
// In 8 bits, A holds the input x and B the weights w, and the instructions multiply them as they are. The zero points
// come out here, where `sum` runs over K:
//
//     sum (x - x_zero)(w - w_zero)  =  sum x w  -  w_zero * sum (x - x_zero)  -  x_zero * sum w
//                                      `sums`      `zeros`  row_sum              in the column's `offset`
//
// ../product.cl has store_columns and store_sums. They add the offset, and ../../common/quantized.cl scales and rounds.

#if HALF_PASSES
#define PASSED ushort
typedef uint4 passedv;
#else
#define PASSED SUM
typedef sumv passedv;
#endif
// The 8 further columns spread the rows over the banks. An 8-bit layer keeps each row's sum in the first of them.
#define PASS_PITCH (PASS_N + 8)
// The vectors in a row of a pass, and how many of a pass's vectors one work-item stores.
#define PASS_VECTORS (PASS_N / VEC)
#define PASS_STORES CEIL_DIV(16 * PASS_VECTORS, 32)

#define PARTIAL_ROW(slice, product, m) ((((slice) * COUNT + (product)) * M + (m)) * N)

// The partial sums of an 8-bit layer move as the floats that have their bits.
#define AS_VECTOR(T, values) PASTE(PASTE(as_, T), VEC)(values)

// Returns where a row's sums go; negative where they are dropped.
INLINE int stored_row(M_PARAMETER int product, int m) {
  if (!SECOND_LAUNCH) return output_row(M_ARGUMENT product, m);
  return m < M ? PARTIAL_ROW((int)SLICE, product, m) : -1;
}

// Stores VEC columns from n on, of a row that stored_row gave.
INLINE void store_vector(passedv values, OWN_PARAMETERS, int product, int row, int n) {
#if SECOND_LAUNCH
  if (row >= 0 && n < N)
    STORE_AS(float, VEC, AS_VECTOR(float, values), (global float *)c + row + n, LANES(VEC, n, N), N % VEC == 0);
#elif HALF_PASSES
  if (row >= 0 && n < N) *(global uint4 *)(c + IN_OUTPUT(row) + n) = values;
#elif EARLY_ADDENDS
  if (row >= 0 && n < N) store_finished(ACTIVATED(VEC, values), c, row, n);
#else
  store_sums(values, EPILOGUE_ARGUMENTS c, product, row, n);
#endif
}

// Each form stores a warp's sums. Its team starts at `team` in the tile, which starts at `corner` in C.
#define STORE_PARAMETERS                                                                                       \
  SUM sums[MR][4 * NR], OWN_PARAMETERS, local uchar *memory, uint repeat, int product, int2 corner, int2 team, \
      bool multiplies

#if TRAYS

#include "trays.cl"

#elif SWAPPED

// A work-item has neighbouring columns already, so nothing goes through local memory.
INLINE void store_tile(STORE_PARAMETERS) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  if (multiplies) UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 2 * NR; e++) {
    const int m = corner.x + team.x + e / 2 * 8 + lane % 4 * 2 + e % 2;
    const int first = e / 2 * 4 + e % 2;
    const int n = corner.y + paired_column(team.y + (i * TEAM + warp % TEAM) * 16);
    store_vector((float2)(sums[i][first], sums[i][first + 2]), OWN_ARGUMENTS, product,
                 stored_row(M_ARGUMENT product, m), n);
  }
}

#else

// The place in a pass of a work-item's vector number `store`. Neighbours take neighbouring vectors of a row, so that
// each keeps to one column; but where the output has its channels first, they take neighbouring rows.
#define KEEPS_COLUMN (C_STEP == 1 || SECOND_LAUNCH)
#define ROW_OF(store) (KEEPS_COLUMN ? (store * 32 + lane) / PASS_VECTORS : lane % 16)
#define COLUMN_OF(store) ((KEEPS_COLUMN ? (store * 32 + lane) % PASS_VECTORS : store * 2 + lane / 16) * VEC)

INLINE void store_tile(STORE_PARAMETERS) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  local PASSED *own = (local PASSED *)(memory + SUMS_AT) + warp % (CREWS * WARPS) * (16 * PASS_PITCH);

  UNROLL for (int i = 0; i < MR; i++) {
    const int first_row = team.x + (i * TEAM + warp % TEAM) * 16;
#if QUANTIZED
    if (multiplies && lane < 16) own[lane * PASS_PITCH + PASS_N] = row_sum(memory, first_row + lane);
#endif

    // Where this work-item's rows go is the same in every pass.
    int outputs[PASS_STORES];
    UNROLL for (int store = 0; store < PASS_STORES; store++)
      outputs[store] = multiplies ? stored_row(M_ARGUMENT product, corner.x + first_row + ROW_OF(store)) : -1;

    UNROLL for (int pass = 0; pass < WARP_N; pass += PASS_N) {
      const int first_column = corner.y + team.y + pass;

      // Write the pass, a pair of columns at a time.
      if (multiplies) UNROLL for (int e = 0; e < PASS_N / 2; e += 2) {
        const int column = e / 4 * 8 + lane % 4 * 2;
        local PASSED *to = own + (lane / 4 + e % 4 * 4) * PASS_PITCH + column;
        const PASTE(SUM, 2) pair = (PASTE(SUM, 2))(sums[i][pass / 2 + e], sums[i][pass / 2 + e + 1]);
#if HALF_PASSES && EARLY_ADDENDS
        store_halves(ACTIVATED(2, pair), to);
#elif HALF_PASSES
        const float2 biased = BIASED(2, pair, group_of(product) * N + min(first_column + column, N - 2), 2, true);
        store_halves(ACTIVATED(2, biased), to);
#else
        *(local PASTE(SUM, 2) *)to = pair;
#endif
      }
#if EARLY_RESIDUAL
      floatv addends[PASS_STORES];
      UNROLL for (int store = 0; store < PASS_STORES; store++)
        addends[store] = read_addends(EPILOGUE_ARGUMENTS product, outputs[store], first_column + COLUMN_OF(store));
#endif
      WARP_BARRIER();

      // Read it back in vectors, and store those.
#if QUANTIZED
      // Read what all columns share. Each one's own constants come from local memory below.
      channels column = read_channels(EPILOGUE_ARGUMENTS 0, 0, 1, false);
      uintv zeros;
#endif
      UNROLL for (int store = 0; store < PASS_STORES; store++) {
        passedv values = *(const local passedv *)(own + ROW_OF(store) * PASS_PITCH + COLUMN_OF(store));
        const int n = first_column + COLUMN_OF(store);
#if QUANTIZED
        if (store == 0 || !KEEPS_COLUMN) {
          const local uintv *kept = COLUMNS_OF(repeat) + (multiplies ? n - corner.y : 0) / VEC;
          column.offset = kept[0];
          column.scale = WIDE(as_float)(kept[TILE_N / VEC]);
          zeros = kept[2 * TILE_N / VEC];
#if FLOAT_BIAS
          column.shift = read_columns(EPILOGUE_ARGUMENTS product, multiplies ? n : 0).shift;
#endif
        }
        // The weights were multiplied as they are, so their zero points come out here.
        values -= zeros * own[ROW_OF(store) * PASS_PITCH + PASS_N];
#endif
#if QUANTIZED && !SECOND_LAUNCH
        store_columns(values, column, c, outputs[store], n);
#elif EARLY_RESIDUAL
        if (outputs[store] >= 0 && n < N) store_finished(ACTIVATED(VEC, values + addends[store]), c, outputs[store], n);
#else
        store_vector(values, OWN_ARGUMENTS, product, outputs[store], n);
#endif
      }
      WARP_BARRIER();
    }
  }
}

#endif
