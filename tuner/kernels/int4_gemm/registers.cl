// c = epilogue(a weights) on any device, with the weights widened in registers as they are read.
//
//   a   [m, K]
//   c   [m, N], after the panels of panels.cl and the arguments of epilogue.cl
//
// A work-item sums MR rows by NR vectors of columns, over every LOCAL_K-th block of K, which is its *slice*. Dimension
// 0 runs over columns, 1 over slices, and 2 over rows. This source makes two kernels:
//
//   thin      for a few rows, where reading the weights is the limit. Slices put more reads in flight, and are added up
//             in local memory. A block's sums are scaled, which saves a multiplication for each weight
//   blocked   for many rows. The weights are scaled, which leaves all the registers to one set of sums
//
// VEC                          the columns in a vector
// MR, NR                       a work-item's rows, and its vectors
// RUN                          the values of a row of a that are read at once: 1, 4 or 8
// LOCAL_N, LOCAL_K, LOCAL_M    the work-group's size
// THIN                         1 for the first kernel

#define RARE_TAILS
#include "storing.cl"

// Adds the products of one word's eight steps, from k on. Of those, `count` exist.
INLINE void add_word(floatv sums[MR][NR], const global storage *restrict a, const int *rows,
                     const column_block *columns, int word, int k, int count) {
  uintv words[NR];
  UNROLL for (int j = 0; j < NR; j++) words[j] = CODE_WORDS_OF(columns[j], word);

  UNROLL for (int run = 0; run < 8; run += RUN) {
    float inputs[MR][RUN];
    UNROLL for (int i = 0; i < MR; i++)
      UNPACK(RUN, LOAD(RUN, a + rows[i] + k + run, count - run, K % RUN == 0), inputs[i]);

    UNROLL for (int e = 0; e < RUN; e++) {
      floatv weights[NR];
      UNROLL for (int j = 0; j < NR; j++) {
        weights[j] = widen(words[j], run + e, columns[j].zero_points);
        if (!THIN) weights[j] *= columns[j].scales;
      }
      FOR_SUMS sums[i][j] += inputs[i][e] * weights[j];
    }
  }
}

// Adds the products of a block's first `length` steps. `rows` are offsets in a.
INLINE void add_block(floatv sums[MR][NR], const global storage *restrict a, PANEL_PARAMETERS const int *rows, int n0,
                      int block, int length) {
  column_block columns[NR];
  UNROLL for (int j = 0; j < NR; j++) columns[j] = read_block(PANEL_ARGUMENTS n0 + j * VEC, block);

#if THIN
  floatv unscaled[MR][NR];
  FOR_SUMS unscaled[i][j] = 0.0f;
  UNROLL_BY(4) for (int word = 0; word < length / 8; word++)
    add_word(unscaled, a, rows, columns, word, block * BLOCK + word * 8, 8);
  if (length % 8) add_word(unscaled, a, rows, columns, length / 8, K / 8 * 8, length % 8);
  FOR_SUMS sums[i][j] += unscaled[i][j] * columns[j].scales;
#else
  ROLLED for (int word = 0; word < length / 8; word++)
    add_word(sums, a, rows, columns, word, block * BLOCK + word * 8, 8);
  if (length % 8) add_word(sums, a, rows, columns, length / 8, K / 8 * 8, length % 8);
#endif
}

kernel VECTORISED(floatv) __attribute__((reqd_work_group_size(LOCAL_N, LOCAL_K, LOCAL_M)))
void registers(int m, const global storage *restrict a, PANEL_PARAMETERS EPILOGUE_PARAMETERS
               global storage *restrict c) {
  const int n0 = get_global_id(0) * (NR * VEC);
  const int m0 = get_global_id(2) * MR;
  const int slice = LOCAL_K > 1 ? get_local_id(1) : 0;
  if (LOCAL_K == 1 && (n0 >= N || m0 >= m)) return;

  // Rows past the last repeat it, and are never stored.
  int rows[MR];
  UNROLL for (int i = 0; i < MR; i++) rows[i] = min(m0 + i, m - 1) * K;

  // Sum this slice: its whole blocks, and then what is left of K.
  floatv sums[MR][NR];
  FOR_SUMS sums[i][j] = 0.0f;
  ROLLED for (int block = slice; block < K / BLOCK; block += LOCAL_K)
    add_block(sums, a, PANEL_ARGUMENTS rows, n0, block, BLOCK);
  if (K % BLOCK && slice == K / BLOCK % LOCAL_K) add_block(sums, a, PANEL_ARGUMENTS rows, n0, K / BLOCK, K % BLOCK);

#if LOCAL_K == 1
  FOR_SUMS store_sums(sums[i][j], EPILOGUE_ARGUMENTS c, m, m0 + i, n0 + j * VEC);
#else
  // The slices of the same columns share out their vectors, to add up and store. LOCAL_M is 1.
  local floatv partial[MR * NR][LOCAL_K][LOCAL_N];
  FOR_SUMS partial[i * NR + j][slice][get_local_id(0)] = sums[i][j];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int each = slice; each < MR * NR; each += LOCAL_K) {
    floatv sum = 0.0f;
    UNROLL_BY(8) for (int s = 0; s < LOCAL_K; s++) sum += partial[each][s][get_local_id(0)];
    store_sums(sum, EPILOGUE_ARGUMENTS c, m, m0 + each / NR, n0 + each % NR * VEC);
  }
#endif
}
