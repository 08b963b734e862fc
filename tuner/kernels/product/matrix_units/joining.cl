// Joining the slices of K within the product's own launch, with JOIN. matrix_units.cl lists the macros.
//
//   parts[tiles, WARPS, SPLIT, MR * NR, 32]   each lane's four sums of each fragment
//   arrivals[tiles, WARPS]                    how many slices have written their part; 0 between launches
//
// Each warp writes its part, and counts itself in. The one that comes last adds up the parts, always in the same order,
// and goes on to store the tile. The others end. So no work-group waits for another.

// Returns whether this warp came last. If so, its sums are then those of all K.
INLINE bool join_slices(SUM sums[MR][4 * NR], global float4 *parts, global uint *arrivals, uint tile,
                        local uchar *memory, bool multiplies) {
  const uint place = tile * WARPS + (uint)get_local_id(0) / 32 % WARPS;
  parts += place * (SPLIT * MR * NR * 32) + (uint)get_local_id(0) % 32;

  if (multiplies) UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) {
    const SUM *own = sums[i] + 4 * j;
    write_part(parts + ((uint)SLICE * MR * NR + i * NR + j) * 32, (float4)(own[0], own[1], own[2], own[3]));
  }
  if (!arrives_last(arrivals + place, (local uint *)memory)) return false;

  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) {
    float4 total = 0;
    UNROLL for (int slice = 0; slice < SPLIT; slice++) total += read_part(parts + (slice * MR * NR + i * NR + j) * 32);
    SUM *own = sums[i] + 4 * j;
    own[0] = total.x;
    own[1] = total.y;
    own[2] = total.z;
    own[3] = total.w;
  }
  return true;
}
