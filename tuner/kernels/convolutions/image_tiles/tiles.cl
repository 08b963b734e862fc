// What few_channels.cl and small_groups.cl share: the tile, the prepared weights, and the multiplication.
//
// A work-group computes a *tile* of TILE_H x TILE_W output pixels of one image, in some of its channels. It copies the
// *patch* of input under that tile to local memory once. Each warp keeps the weights of one *set* of output channels in
// its registers, and goes through the tile a *strip* of 16 pixels at a time:
//
//     x --copy--> patch, in local memory --read--> a strip's windows, 16 x K --+
//                                                                              +--mma--> 16 x 8 NR sums --> y
//     packed --read once--> a set's weights, K x 8 NR -------------------------+
//
// Pixels are numbered row by row within the tile, so a strip may go on into the next row. Dimension 0 runs over the
// sets of channels, and within those over the tiles of all images.
//
// TILE_H, TILE_W   a tile's pixels
// WARPS_M          the warps that share a tile's strips
// WARPS_N          the warps that each have another set
// NR               a set's fragments of 8 output channels
// SETS             the sets of all output channels
// STEPS            the instructions along K, each of 16 halves
// OUT_CHANNELS     y's
// ../../common/geometry.py has the other sizes, and ../../common/matrix_instructions/instructions.cl says which lane
// has which sum.

#include "../../common/epilogue.cl"
#include "../../common/matrix_instructions/instructions.cl"

#define THREADS (32 * WARPS_M * WARPS_N)
#define PIXELS (TILE_H * TILE_W)
#define STRIPS CEIL_DIV(PIXELS, 16)
#define TILES_H CEIL_DIV(OUT_H, TILE_H)
#define TILES_W CEIL_DIV(OUT_W, TILE_W)
#define PATCH_H ((TILE_H - 1) * STRIDE_H + FILTER_H)
// The sets of one work-group are a *block*.
#define BLOCKS CEIL_DIV(SETS, WARPS_N)

// A work-group's share of y: its block, its image, and its first row and column.
#define OWN_BLOCK ((int)((uint)get_group_id(0) % BLOCKS))
#define OWN_TILE ((uint)get_group_id(0) / BLOCKS)
#define OWN_IMAGE ((int)(OWN_TILE / (TILES_H * TILES_W)))
#define OWN_TOP ((int)(OWN_TILE / TILES_W % TILES_H * TILE_H))
#define OWN_LEFT ((int)(OWN_TILE % TILES_W * TILE_W))

// Says whether a pixel of this work-group's tile is one of y.
INLINE bool is_output(uint pixel) {
  const bool has_row = OUT_H % TILE_H == 0 || OWN_TOP + pixel / TILE_W < OUT_H;
  const bool has_column = OUT_W % TILE_W == 0 || OWN_LEFT + pixel % TILE_W < OUT_W;
  return pixel < PIXELS && has_row && has_column;
}

// Returns the offset in a dense y of one channel of such a pixel.
INLINE int output_at(uint pixel, int channel) {
  const int in_image = (OWN_TOP + pixel / TILE_W) * OUT_W + OWN_LEFT + pixel % TILE_W;
  if (NCHW) return (OWN_IMAGE * OUT_CHANNELS + channel) * (OUT_H * OUT_W) + in_image;
  return (OWN_IMAGE * (OUT_H * OUT_W) + in_image) * OUT_CHANNELS + channel;
}

// Each design defines this. It returns the offset in w of the weight at one place of a set's matrix, or -1 for a zero.
INLINE int weight_at(int set, int k, int column);

// w -> packed[SETS, STEPS, NR, 32], where each element has one lane's four halves of a fragment.
kernel void pack_fragments(const global ushort *restrict w, global ushort4 *restrict packed) {
  const int at = get_global_id(0);
  if (at >= SETS * STEPS * NR * 32) return;

  const int lane = at % 32;
  const int column = at / 32 % NR * 8 + lane / 4;
  const int first_k = at / (32 * NR) % STEPS * 16 + lane % 4 * 2;
  ushort halves[4];
  UNROLL for (int i = 0; i < 4; i++) {
    const int from = weight_at(at / (32 * NR * STEPS), first_k + i / 2 * 8 + i % 2, column);
    halves[i] = from < 0 ? 0 : w[from];
  }
  packed[at] = vload4(0, halves);
}

// A design multiplies a strip in these loops:
//
//     OVER_PEERS(peer) OVER_STEPS(step) multiply_step(sums, <what INPUT_LANE(peer) has of the step>, &weights, ...)
//
// On NVIDIA there is one *peer*, the lane itself. In the portable twin, which is only for tests, a lane reads for
// itself what the lanes with its rows, and those with its two columns, hold.
#define OVER_PEERS(peer) ROLLED for (uint peer = 0; peer < PEERS; peer++)
#define LANE ((uint)get_local_id(0) % 32)

#ifdef __NV_CL_C_VERSION

// Has the compiler work out a float by this point, and not only in a later branch that uses it.
#define PIN(value) asm volatile("" : "+f"(value))

#define PEERS 1
#define INPUT_LANE(peer) LANE
#define OVER_STEPS(step) UNROLL for (int step = 0; step < STEPS; step++)

typedef struct { uint2 fragments[STEPS][NR]; } set_weights;

// The reads are volatile, or the compiler would move them past the wait for the patch.
INLINE void read_weights(set_weights *own, const global uint2 *restrict packed, int set) {
  packed += set * (STEPS * NR * 32) + LANE;
  OVER_STEPS(step) UNROLL for (int j = 0; j < NR; j++) {
    uint first, second;
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "l"(packed + (step * NR + j) * 32));
    own->fragments[step][j] = (uint2)(first, second);
  }
}

INLINE void multiply_step(float sums[4 * NR], uint4 inputs, const set_weights *weights, int step, uint peer) {
  UNROLL for (int j = 0; j < NR; j++) multiply_fragments(sums + 4 * j, inputs, weights->fragments[step][j]);

  // All lanes must multiply, so the compiler may not move this into a branch where only some of them store.
  if (step == STEPS - 1) UNROLL for (int e = 0; e < 4 * NR; e++) PIN(sums[e]);
}

#else

#include "../../common/matrix_instructions/portable_lanes.cl"

#define PIN(value) (void)0
#define PEERS 8
#define INPUT_LANE(peer) (LANE / 4 * 4 + (peer) % 4)
#define OVER_STEPS(step) ROLLED for (int step = 0; step < STEPS; step++)

typedef struct { const global uint2 *fragments; } set_weights;

INLINE void read_weights(set_weights *own, const global uint2 *restrict packed, int set) {
  own->fragments = packed + set * (STEPS * NR * 32) + LANE % 4 * 8;
}

INLINE void multiply_step(float sums[4 * NR], uint4 inputs, const set_weights *weights, int step, uint peer) {
  UNROLL for (int j = 0; j < NR; j++)
    multiply_lanes(sums + 4 * j, inputs, weights->fragments[(step * NR + j) * 32 + peer], peer / 4);
}

#endif
