// Copying a slab with TENSOR_MAPS, where one work-item has the copy engine (NVIDIA's TMA) fetch whole *boxes* of a
// matrix. matrix_units.cl lists the macros.
//
// The engine reads a matrix's address and shape from a *tensor map* in global memory. OpenCL has no call that makes
// one, and no buffer's address is known before the launch, so each work-group writes its own, in `maps`. That takes
// about as long as a copy does. So the copiers fill the ring once by themselves, while two other warps write the maps:
//
//     copiers         chunks of slab 0, 1, 2      (wait)           box 3      box 4 ...
//     warps 0 and 1   write the maps              multiply 0 ------^
//
// B is always copied so. A is only where it is a plain matrix, which MAPS_A says.

// Each matrix is [sets, rows, columns], and a box is KB bytes of so many rows. The engine takes at most 256.
#define BOX_ROWS(rows) ((rows) <= 256 ? (rows) : (rows) % 128 ? WARP_N : 128)
#define A_SHAPE ((int3)(K, M, COUNT))
#define A_BOX_ROWS BOX_ROWS(TILE_M)
#define B_SHAPE (TRANSPOSE_B ? (int3)(K, N, B_SETS) : (int3)(N, K, B_SETS))
#define B_BOX_ROWS (TRANSPOSE_B ? BOX_ROWS(TILE_N) : SLAB_K)

// maps[work-groups, 2] has B's map and then A's.
#define OWN_MAP(which) \
  (maps + (((get_group_id(2) * SPLIT + SLICE) * get_num_groups(0) + get_group_id(0)) * 2 + (which)) * MAP_BYTES)

INLINE void write_maps(M_PARAMETER const global A_TYPE *a, const global B_TYPE *b, global uchar *maps,
                       local uchar *memory) {
  const int warp = get_local_id(0) / 32;
  if (warp == 0) write_map(OWN_MAP(0), memory + MAPS_AT, b, B_SHAPE, B_BOX_ROWS);
  if (warp == 1 && MAPS_A) write_map(OWN_MAP(1), memory + MAPS_AT + MAP_BYTES, a, A_SHAPE, A_BOX_ROWS);
}

// Starts the copies of a slab's boxes, which `signal` will then wait for too. The rest is as in copy_slab.
INLINE void copy_boxes(M_PARAMETER const global A_TYPE *a, const global B_TYPE *b, global uchar *maps,
                       local uchar *memory, local ulong *signal, int product, int m0, int n0, int first, cursor at) {
  const bool is_first_use = at.round == 1 && at.slot == 0;
  if (is_first_use) ACQUIRE_MAP(OWN_MAP(0));
  if (is_first_use && MAPS_A) ACQUIRE_MAP(OWN_MAP(1));
  EXPECT_BYTES(signal, (TILE_N + (MAPS_A ? TILE_M : 0)) * KB);

  const int k = PATCH ? at.tap * DEPTH + at.block * SLAB_K : (first + at.slab) * SLAB_K;
#if MAPS_A
  UNROLL for (int row = 0; row < TILE_M; row += A_BOX_ROWS)
    copy_box(memory + A_AT(at) + row * KB, OWN_MAP(1), (int3)(k, m0 + row, product), signal, a, A_SHAPE, A_BOX_ROWS);
#endif
  UNROLL for (int row = 0; row < TILE_N; row += B_BOX_ROWS) {
    const int3 corner = TRANSPOSE_B ? (int3)(k, n0 + row, product % B_SETS) : (int3)(n0 + row, k, product % B_SETS);
    copy_box(memory + B_AT(at) + row * KB, OWN_MAP(0), corner, signal, b, B_SHAPE, B_BOX_ROWS);
  }
}
