// The instructions that instructions.cl lists, in plain OpenCL C. They are for tests, and are not meant to be fast.

#if QUANTIZED
INLINE uint add_bytes(uint word, uint sum) {
  UNROLL for (int i = 0; i < 4; i++) sum += (X_TYPE)(word >> 8 * i);
  return sum;
}
#endif

#if CODES

// Works out this work-item's sums by itself, from the registers that each of the lanes with its rows would load.
static void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  ROLLED for (int i = 0; i < MR; i++) ROLLED for (int step = first; step < stop; step++) {
    const local uint *record = RECORD_AT(memory, a + (i * TEAM + warp % TEAM) * 16 * KB);
    ROLLED for (int peer = 0; peer < 4; peer++) {
      const uint4 rows = load_codes(record, lane / 4 * 4 + peer, step);
      ROLLED for (int e = 0; e < 2 * NR; e++) {
        const int at = b + B_PLACE(e / 2 * 8 + lane % 4 * 2 + e % 2, step * 16 + peer * 2);
        const uint2 column = (uint2)(*(const local uint *)(memory + SWIZZLED(at)),
                                     *(const local uint *)(memory + SWIZZLED(at + 16)));
        multiply_lanes(sums[i] + e / 2 * 4, rows, column, e % 2);
      }
    }
  }
}

#else

// Works out each of this work-item's sums by itself, from the row and the column that instructions.cl gives it.
static void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  ROLLED for (int i = 0; i < MR; i++) ROLLED for (int e = 0; e < 4 * NR; e++) {
    const int top = a / KB + (i * TEAM + warp % TEAM) * 16;
    const int row = SWAPPED ? paired_column(top) + e % 4 / 2 : top + lane / 4 + e % 4 / 2 * 8;
    const int column = e / 4 * 8 + lane % 4 * 2 + e % 2;
    ROLLED for (int k = 32 * first / OPERAND_BYTES; k < 32 * stop / OPERAND_BYTES; k++)
      sums[i][e] += OPERAND_AT(OPERAND, SWAPPED ? IN_SQUARES(row, k) : row * KB + k * OPERAND_BYTES) *
                    OPERAND_AT(OPERAND_B, b + B_PLACE(column, k));
  }
}

#endif
