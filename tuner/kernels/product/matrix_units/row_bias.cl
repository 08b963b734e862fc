// A bias for each row of C, where ROW_BIAS is set. It is read before a tile's slabs, and added after them.

#if ROW_BIAS

// Reads the biases of a lane's two rows of each fragment. Its team starts at `first_row` of C.
INLINE void read_row_biases(float2 biases[MR], const global storage *restrict bias, int first_row) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  UNROLL for (int i = 0; i < MR; i++) {
    const int row = first_row + (i * TEAM + warp % TEAM) * 16 + lane / 4;
    const float2 pair = (float2)(READ(bias + min(row, M - 1)), READ(bias + min(row + 8, M - 1)));
    biases[i] = SLICE == 0 ? pair : (float2)0.0f;
  }
}

INLINE void add_row_biases(float sums[MR][4 * NR], const float2 biases[MR]) {
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++)
    sums[i][e] += e % 4 < 2 ? biases[i].x : biases[i].y;
}

#endif
