// A grouped convolution of halves whose groups have a few channels, as many out as in. tiles.cl has the design.
//
//   x, packed, and epilogue.cl's arguments -> y, in nhwc
//
// A set is one group. Where a group has fewer than 8 channels, a set is the groups of 8 channels, and its weights are
// zero outside their own group:
//
//                     output channel
//     for each tap    w w w w 0 0 0 0      input channels 0 to 3
//                     0 0 0 0 w w w w      input channels 4 to 7
//
// K runs over the taps, and within each over the set's *chunks* of 8 channels. The patch and the tile of outputs are
// both in local memory, with all of a block's channels, so that x and y move in runs of whole chunks.
//
// PITCH   the chunks from one pixel to the next in local memory. It is odd, which spreads pixels over the banks

#include "tiles.cl"

#define DEPTH (CHANNELS / GROUPS)
#define TAPS (FILTER_H * FILTER_W)
#define PATCH_W ((TILE_W - 1) * STRIDE_W + FILTER_W)
// The chunks of a pixel in a block.
#define BLOCK_CHUNKS (WARPS_N * NR)

INLINE int weight_at(int set, int k, int column) {
  const int tap = k / (8 * NR);
  const int in_set = k % (8 * NR);
  if (tap >= TAPS || in_set / DEPTH != column / DEPTH) return -1;
  return (set * (8 * NR) + column) * W_OUT + tap * W_TAP + in_set % DEPTH * W_DEPTH;
}

// A work-item moves the same chunk of each of its pixels, on the way in and on the way out.
#define MOVED_CHUNK ((uint)get_local_id(0) % BLOCK_CHUNKS)
#define MOVED_CHANNEL ((OWN_BLOCK * BLOCK_CHUNKS + (int)MOVED_CHUNK) * 8)
#define MOVED_PIXELS (THREADS / BLOCK_CHUNKS)
#define FIRST_MOVED_PIXEL ((uint)get_local_id(0) / BLOCK_CHUNKS)
#define MOVES_CHUNKS                                    \
  ((SETS % WARPS_N == 0 || MOVED_CHANNEL < CHANNELS) && \
   (THREADS % BLOCK_CHUNKS == 0 || FIRST_MOVED_PIXEL < MOVED_PIXELS))

INLINE void fill_patch(local uint4 *patch, const global half *restrict x) {
  if (!MOVES_CHUNKS) return;
  UNROLL_BY(4) for (uint pixel = FIRST_MOVED_PIXEL; pixel < PATCH_H * PATCH_W; pixel += MOVED_PIXELS) {
    const int row = OWN_TOP * STRIDE_H - PAD_TOP + pixel / PATCH_W;
    const int column = OWN_LEFT * STRIDE_W - PAD_LEFT + pixel % PATCH_W;
    const bool is_inside = (uint)row < HEIGHT && (uint)column < WIDTH;
    const int from = is_inside ? ((OWN_IMAGE * HEIGHT + row) * WIDTH + column) * CHANNELS + MOVED_CHANNEL : 0;
    copy_chunk((local uchar *)(patch + pixel * PITCH + MOVED_CHUNK), x + from, is_inside);
  }
}

INLINE void store_tile(const local uint4 *tile, global half *restrict y) {
  if (!MOVES_CHUNKS) return;
  UNROLL_BY(4) for (uint pixel = FIRST_MOVED_PIXEL; pixel < PIXELS; pixel += MOVED_PIXELS) {
    if (!is_output(pixel)) continue;
    const uint4 chunk = tile[pixel * PITCH + MOVED_CHUNK];
    global half *to = y + IN_OUTPUT(output_at(pixel, MOVED_CHANNEL));
    if (STAYS_ALIGNED(8)) *(global uint4 *)to = chunk;
    else vstore8(as_ushort8(chunk), 0, (global ushort *)to);
  }
}

// Returns where a pixel's window starts in the patch. Pixels past the tile repeat its last one, and are never stored.
INLINE const local uint4 *window_of(const local uint4 *patch, uint pixel) {
  if (PIXELS % 16) pixel = min(pixel, PIXELS - 1u);
  return patch + (pixel / TILE_W * (STRIDE_H * PATCH_W) + pixel % TILE_W * STRIDE_W) * PITCH;
}

// Returns how far a chunk of K is from its window's start. One past the last repeats that.
INLINE int chunk_offset(int chunk) {
  chunk = min(chunk, TAPS * NR - 1);
  const int tap = chunk / NR;
  return (tap / FILTER_W * PATCH_W + tap % FILTER_W) * PITCH + chunk % NR;
}

// Returns what a lane has of one step of a strip's windows.
INLINE uint4 read_step(const local uint4 *patch, uint strip, int step, uint lane) {
  const int first = chunk_offset(2 * step);
  const int second = chunk_offset(2 * step + 1);
#ifdef __NV_CL_C_VERSION
  const local uint4 *window = window_of(patch, strip * 16 + lane % 16);
  uint4 words = load_fragments((const local uchar *)(window + lane / 16 * (second - first) + first), false);
#else
  const local uint *upper = (const local uint *)window_of(patch, strip * 16 + lane / 4) + lane % 4;
  const local uint *lower = (const local uint *)window_of(patch, strip * 16 + lane / 4 + 8) + lane % 4;
  uint4 words = (uint4)(upper[4 * first], lower[4 * first], upper[4 * second], lower[4 * second]);
#endif
  // Zero weights would make a NaN of an infinity in a chunk that was repeated.
  if (2 * step + 1 == TAPS * NR) words.hi = 0;
  return words;
}

// Adds a strip's products to the sums. With a `group` of 0 or more, all inputs but that group's count as zero.
INLINE void add_strip(float sums[4 * NR], const local uint4 *patch, uint strip, const set_weights *weights, int group) {
  OVER_PEERS(peer) OVER_STEPS(step) {
    const uint4 inputs = read_step(patch, strip, step, INPUT_LANE(peer));
    const bool is_kept = group < 0 || INPUT_LANE(peer) % 4 * 2 / DEPTH == group;
    multiply_step(sums, is_kept ? inputs : (uint4)0, weights, step, peer);
  }
}

#if DEPTH < 8
// Where groups share a set, an infinity or a NaN in one meets the zeros of the others, and makes their sums NaN. Such a
// strip is summed again, a group at a time.
INLINE void keep_groups_apart(float sums[4], const float start[2], const local uint4 *patch, uint strip,
                              const set_weights *weights) {
  if (!in_any_lane(isnan(sums[0]) | isnan(sums[2]))) return;
  ROLLED for (int group = 0; group < 8 / DEPTH; group++) {
    float alone[4] = {start[0], start[1], start[0], start[1]};
    add_strip(alone, patch, strip, weights, group);
    UNROLL for (int e = 0; e < 4; e++) sums[e] = LANE % 4 * 2 / DEPTH == group ? alone[e] : sums[e];
  }
}
#endif

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void small_groups(const global half *restrict x, const global uint2 *restrict packed,
                  EPILOGUE_PARAMETERS global half *restrict y) {
  local uint4 patch[PATCH_H * PATCH_W * PITCH];
  local uint4 tile[STRIPS * 16 * PITCH];

  // The weights, the patch and the bias are all on their way at once.
  const uint warp = (uint)get_local_id(0) / 32;
  const bool has_set = SETS % WARPS_N == 0 || OWN_BLOCK * WARPS_N + warp % WARPS_N < SETS;
  const int set = has_set ? OWN_BLOCK * WARPS_N + warp % WARPS_N : 0;
  const int first_channel = set * (8 * NR) + LANE % 4 * 2;
  set_weights weights;
  read_weights(&weights, packed, set);
  fill_patch(patch, x);
  COMMIT_COPIES();
  float starts[NR][2];
  UNROLL for (int j = 0; j < NR; j++) UNROLL for (int e = 0; e < 2; e++)
    starts[j][e] = BIASED_ALIKE(0.0f, first_channel + j * 8 + e);
  if (BIAS) UNROLL for (int j = 0; j < NR; j++) UNROLL for (int e = 0; e < 2; e++) PIN(starts[j][e]);

  AWAIT_COPIES(0);
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint first_chunk = warp % WARPS_N * NR;
  if (has_set) ROLLED for (uint strip = warp / WARPS_N; strip < STRIPS; strip += WARPS_M) {
    float sums[4 * NR];
    UNROLL for (int e = 0; e < 4 * NR; e++) sums[e] = starts[e / 4][e % 2];
    add_strip(sums, patch + first_chunk, strip, &weights, -1);
#if DEPTH < 8
    keep_groups_apart(sums, starts[0], patch + first_chunk, strip, &weights);
#endif

    UNROLL for (int e = 0; e < 4 * NR; e += 2) {
      const uint pixel = strip * 16 + LANE / 4 + e % 4 * 4;
      const int at = output_at(is_output(pixel) ? pixel : 0, first_channel + e / 4 * 8);  // Only a residual needs it.
      local ushort *to = (local ushort *)(tile + pixel * PITCH + first_chunk + e / 4) + LANE % 4 * 2;
      store_halves(FINISHED(2, (float2)(sums[e], sums[e + 1]), at, 1, 2, true), to);
    }
  }

  barrier(CLK_LOCAL_MEM_FENCE);
  store_tile(tile, y);
}
