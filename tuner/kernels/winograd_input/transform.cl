// What both layouts of Winograd's input transform share: the second half of V = Bt d B, for one tile of VEC channels.
//
//   v[image * IMAGE_STEP + point * POINT_STEP + tile * CHANNELS + channel]
//
// BATCH, HEIGHT, WIDTH, CHANNELS   the input
// PAD_TOP, PAD_LEFT                how far outside the image tile (0, 0) starts
// TILE_H, TILE_W                   the step from one tile to the next
// SPAN_H, SPAN_W                   the pixels that a tile reads, and the points that it becomes
// TILES_Y, TILES_X                 tiles in an image
// POINT_TYPE                       the element type of v
// POINT_STEP, IMAGE_STEP           its steps between points and between images; a pipeline has the points outermost
// TRANSFORM_H, TRANSFORM_W         generated: the products with Bt along each axis, as (to, step, from, step)
// VEC                              channels in a vector

#define RARE_TAILS
#include "../common/storage.cl"

#define TILES (TILES_Y * TILES_X)
typedef VECTOR(VEC) floatv;

// `rows` holds the tile with each row already transformed. `v` points at the tile's channels in the first plane.
INLINE void transform_columns_and_store(const floatv *rows, global POINT_TYPE *restrict v, int lanes) {
  UNROLL for (int j = 0; j < SPAN_W; j++) {
    floatv column[SPAN_H];
    TRANSFORM_H(column, 1, rows + j, SPAN_W);
    UNROLL for (int i = 0; i < SPAN_H; i++)
      STORE_AS(POINT_TYPE, VEC, column[i], v + (i * SPAN_W + j) * POINT_STEP, lanes, CHANNELS % VEC == 0);
  }
}
