// c = epilogue(a weights) for many rows on a CPU, where widening a weight takes the units that multiply. So a weight is
// widened once for a whole tile's rows, into a *strip* that stays in the core's first cache.
//
//   a   [m, K]
//   c   [m, N], after the panels of panels.cl and the arguments of epilogue.cl
//
// A work-item sums a tile of TILE_M rows by STRIPS strips of NR vectors. It goes along K a *slab* at a time:
//
//   for each slab      copy the tile's rows of a, as floats
//     for each strip     widen its weights
//       for each MR rows   load their sums into registers, add the slab's products, and put them back
//
// Dimension 0 runs over columns, and 1 over rows.
//
// VEC      the columns in a vector
// MR, NR   the rows and the vectors whose sums are in registers
// BANDS    the tile's bands of MR rows
// STRIPS   its strips
// KB       the steps of K in a slab: 32, 64 or 128

#define RARE_TAILS
#include "storing.cl"

#define TILE_M (BANDS * MR)
#define STRIP_N (NR * VEC)
// The steps of a slab that share a block.
#define PART (KB < BLOCK ? KB : BLOCK)

// Copies a slab of so many rows, with zeros past the end of K. Rows past the last repeat it, and are never stored.
INLINE void copy_inputs(float16 inputs[TILE_M][KB / 16], const global storage *restrict a, int m, int m0, int rows,
                        int k0) {
  ROLLED for (int i = 0; i < rows; i++) {
    const global storage *row = a + min(m0 + i, m - 1) * K + k0;
    UNROLL for (int run = 0; run < KB / 16; run++)
      inputs[i][run] = LOAD(16, row + run * 16, K % KB ? K - k0 - run * 16 : 16, K % 16 == 0);
  }
}

// Widens a slab of the strip that starts at the column n0. Blocks past the last repeat it, and meet zeros.
INLINE void widen_strip(floatv weights[KB][NR], PANEL_PARAMETERS int n0, int k0) {
  ROLLED for (int j = 0; j < NR; j++) ROLLED for (int part = 0; part < KB; part += PART) {
    const int k = k0 + part;
    const column_block columns = read_block(PANEL_ARGUMENTS n0 + j * VEC, min(k / BLOCK, CODE_BLOCKS - 1));
    ROLLED for (int word = 0; word < PART / 8; word++) {
      const uintv words = CODE_WORDS_OF(columns, k % BLOCK / 8 + word);
      UNROLL for (int step = 0; step < 8; step++)
        weights[part + word * 8 + step][j] = widen(words, step, columns.zero_points) * columns.scales;
    }
  }
}

INLINE void add_slab(floatv kept[MR][NR], const float *inputs, const floatv weights[KB][NR]) {
  floatv sums[MR][NR];
  FOR_SUMS sums[i][j] = kept[i][j];
  UNROLL_BY(2) for (int k = 0; k < KB; k++) FOR_SUMS sums[i][j] += inputs[i * KB + k] * weights[k][j];
  FOR_SUMS kept[i][j] = sums[i][j];
}

kernel VECTORISED(floatv) __attribute__((reqd_work_group_size(1, 1, 1)))
void slabs(int m, const global storage *restrict a, PANEL_PARAMETERS EPILOGUE_PARAMETERS global storage *restrict c) {
  const int n0 = get_global_id(0) * (STRIPS * STRIP_N);
  const int m0 = get_global_id(1) * TILE_M;
  const int strips = min(STRIPS, CEIL_DIV(N - n0, STRIP_N));
  const int bands = min(BANDS, CEIL_DIV(m - m0, MR));

  float16 inputs[TILE_M][KB / 16];
  floatv weights[KB][NR];
  floatv sums[STRIPS][BANDS][MR][NR];
  ROLLED for (int strip = 0; strip < strips; strip++) ROLLED for (int band = 0; band < bands; band++)
    FOR_SUMS sums[strip][band][i][j] = 0.0f;

  ROLLED for (int k0 = 0; k0 < K; k0 += KB) {
    copy_inputs(inputs, a, m, m0, bands * MR, k0);
    ROLLED for (int strip = 0; strip < strips; strip++) {
      widen_strip(weights, PANEL_ARGUMENTS n0 + strip * STRIP_N, k0);
      ROLLED for (int band = 0; band < bands; band++)
        add_slab(sums[strip][band], (const float *)inputs[band * MR], weights);
    }
  }

  ROLLED for (int row = 0; row < bands * MR; row++) ROLLED for (int vector = 0; vector < strips * NR; vector++) {
    const floatv own = sums[vector / NR][row / MR][row % MR][vector % NR];
    store_sums(own, EPILOGUE_ARGUMENTS c, m, m0 + row, n0 + vector * VEC);
  }
}
