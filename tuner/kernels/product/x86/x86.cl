// An 8-bit product on an x86 processor. ../product.cl has the layouts, and multiply.cl the arithmetic.
//
// A work-item, which is a whole work-group, gathers some rows of A into local memory, with their padding. It then
// multiplies them by each of its blocks of columns, in a loop that has no tests and one address for A:
//
//                      a block: NR vectors of VEC columns
//                    +--------+--------+-----+
//   a strip: MR rows |  sums  |        |     |      The sums of one strip and one block are in registers.
//                    +--------+--------+-----+      The last block has only the vectors that N needs.
//                    |        |        |     |
//                    +--------+--------+-----+
//
// MR, NR, VEC   as above
// STRIPS        the strips of a work-item. Dimension 0 runs over those
// BLOCKS        its blocks. Dimension 1 runs over those, and 2 over products
// PITCH         the words from one gathered row to the next. There is room for a vector after each

#include "multiply.cl"

#define BLOCK (NR * VEC)
#define OWN_ROWS (STRIPS * MR)
// A loop with a remainder has its sums moved between registers.
#if K % 2 || B_PARTS == 2
#define K_UNROLL 1
#else
#define K_UNROLL 2
#endif
// Where the taps of one row of the filter are adjacent in A, they are copied as one run.
#define ARE_TAPS_ADJACENT (TAPS_ACROSS > 1 && TAP_PITCH == DEPTH)
// Weights that stay bytes keep their zero points, so an output loses its column's times its row's sum.
#define HAS_ROW_SUMS (B_PARTS == 1)
// Shorts are multiplied and added in a third of the time that ints take.
#define ARE_ROW_SUMS_SHORT (HAS_ROW_SUMS && 4 * K * 255 <= SHRT_MAX)

// What a work-item keeps of its rows.
typedef struct {
  uint words[OWN_ROWS * B_PARTS * PITCH];
  uint sums[OWN_ROWS];    // of x - x_zero
  int outputs[OWN_ROWS];  // from c_row; negative for a row that is not stored
} gathered;

// Stores a vector of words at step k of a gathered row, and returns `sums` with their bytes added.
INLINE uintv put(local gathered *rows, int row, int k, uintv words, uintv sums) {
  UNROLL for (int part = 0; part < B_PARTS; part++)
    UNPACK(VEC, part_of(words, part), rows->words + (row * B_PARTS + part) * PITCH + k);
  return HAS_ROW_SUMS ? add_products(sums, words, (uintv)0x01010101u) : sums;
}

// Copies `count` words to step k on, or writes `padding` there. The last vector ends in zeros, which the next run
// overwrites.
INLINE uintv put_run(local gathered *rows, int row, int k, const global uint *restrict from, int count, bool is_padding,
                     uint padding, uintv sums) {
  const int whole = count / VEC * VEC;
  UNROLL_BY(4) for (int at = 0; at < whole; at += VEC)
    sums = put(rows, row, k + at, is_padding ? (uintv)padding : PACK(VEC, from + at), sums);
  if (count == whole) return sums;

  // Words that are read four at a time take fewer shuffles.
#define WORD(at) (is_padding ? padding : from[at])
  uint rest[VEC];
  UNROLL for (int i = 0; i < VEC; i += 4) {
    if (whole + i + 4 <= count) vstore4(is_padding ? (uint4)padding : vload4(0, from + whole + i), 0, rest + i);
    else UNROLL for (int e = i; e < i + 4; e++) rest[e] = whole + e < count ? WORD(whole + e) : 0;
  }
  return put(rows, row, k + whole, PACK(VEC, rest), sums);
}

// Adds up the first `count` lanes, after which all are zero.
INLINE uint sum_of_lanes(uintv sums, int count) {
#if VEC == 16
  const uint8 eight = count > 8 ? sums.lo + sums.hi : sums.lo;
#else
  const uint8 eight = sums;
#endif
  const uint4 four = count > 4 ? eight.lo + eight.hi : eight.lo;
  const uint2 two = four.lo + four.hi;
  return two.x + two.y;
}

// Gathers the row of A that starts at `start`. `zero` is the input's zero point.
INLINE void gather(local gathered *rows, int row, const global uint *restrict a, int product, place start, uint zero) {
  const uint padding = (zero & 255) * 0x01010101u;
  uintv sums = 0;
  const bool is_interior = is_inside(start, tap_place(product, 0)) && is_inside(start, tap_place(product, TAPS - 1));
  if (ARE_TAPS_ADJACENT && is_interior) {
    UNROLL_BY(3) for (int t = 0; t < TAPS; t += TAPS_ACROSS) {
      const global uint *from = a + (start.offset + tap_place(product, t).offset);
      sums = put_run(rows, row, t * DEPTH, from, TAPS_ACROSS * DEPTH, false, padding, sums);
    }
  } else {
    ROLLED for (int t = 0; t < TAPS; t++) {
      const place tap = tap_place(product, t);
      const global uint *from = a + (start.offset + tap.offset);
      if (is_inside(start, tap)) sums = put_run(rows, row, t * DEPTH, from, DEPTH, false, padding, sums);
      else sums = put_run(rows, row, t * DEPTH, a, DEPTH, true, padding, sums);
    }
  }

  if (!HAS_ROW_SUMS) return;
  const uint sum = sum_of_lanes(sums, TAPS_ACROSS * DEPTH) - 4u * K * zero;
  rows->sums[row] = ARE_ROW_SUMS_SHORT ? sum & 0xFFFF : sum;
}

// Adds a row's sum, as `gather` keeps it, times each column's factor.
INLINE uintv add_row_sum(uintv sums, uint row_sum, uintv factors) {
#if ARE_ROW_SUMS_SHORT
  return add_pairs((uintv)row_sum, factors, sums);
#else
  return HAS_ROW_SUMS ? sums + row_sum * factors : sums;
#endif
}

// Computes and stores `columns` columns from n on, for each of a work-item's strips. `columns` is a constant.
INLINE void multiply_block(const local gathered *rows, int strips, const global uint *restrict b,
                           EPILOGUE_PARAMETERS global C_TYPE *restrict c, int product, int n, int columns) {
#define FOR_VECTORS(j) UNROLL for (int j = 0; j < NR; j++) if (j * VEC < columns)
  channels own[NR];
  uintv offsets[NR], minus_zeros[NR];
  const global uint *weights[NR];
  FOR_VECTORS(j) {
    const int count = columns - j * VEC;
    own[j] = read_some_columns(EPILOGUE_ARGUMENTS product, n + j * VEC, count);
    offsets[j] = own[j].offset;  // The sums start from it, which costs no instruction.
    own[j].offset = 0;
    minus_zeros[j] = -some_weight_zeros(w_zero, product, n + j * VEC, count);
    weights[j] = b + b_column(product, n + j * VEC);
  }

  ROLLED for (long top = 0; top < strips * MR; top += MR) {
    uintv sums[MR][NR];
    UNROLL for (int i = 0; i < MR; i++) FOR_VECTORS(j) sums[i][j] = offsets[j];
    const local uint *left = rows->words + top * (B_PARTS * PITCH);

    UNROLL_BY(K_UNROLL) for (long k = 0; k < K; k++) UNROLL for (int part = 0; part < B_PARTS; part++) {
      uintv right[NR];
      FOR_VECTORS(j) right[j] = *(const global uintv *)(weights[j] + k * B_STEP + part * PANEL);
      UNROLL for (int i = 0; i < MR; i++) FOR_VECTORS(j)
        sums[i][j] = add_products(sums[i][j], (uintv)left[k + (i * B_PARTS + part) * PITCH], right[j]);
    }

    UNROLL for (int i = 0; i < MR; i++) {
      const int output = rows->outputs[top + i];
      if (output < 0) continue;
      global C_TYPE *to = c + IN_OUTPUT(output) + n * C_STEP;
      FOR_VECTORS(j) {
        sums[i][j] = add_row_sum(sums[i][j], rows->sums[top + i], minus_zeros[j]);
        store_quantized(sums[i][j], own[j], to + j * VEC * C_STEP, C_STEP, columns - j * VEC, IS_C_ALIGNED);
      }
    }
  }
}

kernel VECTORISED(floatv) void product(PARAMETERS) {
  local gathered rows __attribute__((aligned(64)));
  const int m = get_global_id(0) * OWN_ROWS;
  const int p = get_global_id(2);
  const int strips = min(STRIPS, CEIL_DIV(M - m, MR));

  // Rows past the last repeat it, and are never stored.
  ROLLED for (int row = 0; row < strips * MR; row++) {
    gather(&rows, row, a, p, row_place(M_ARGUMENT p, min(m + row, M - 1)), X_ZERO);
    rows.outputs[row] = m + row < M ? c_row(M_ARGUMENT p, m + row) : -1;
  }

  const int first = get_global_id(1) * BLOCKS;
  ROLLED for (int block = first; block < min(first + BLOCKS, N / BLOCK); block++)
    multiply_block(&rows, strips, b, EPILOGUE_ARGUMENTS c, p, block * BLOCK, BLOCK);
  if (N % BLOCK && first + BLOCKS > N / BLOCK)
    multiply_block(&rows, strips, b, EPILOGUE_ARGUMENTS c, p, N / BLOCK * BLOCK, N % BLOCK);
}
