// What both layouts share: V = Bt d B for one tile of VEC channels.
//
// BATCH, HEIGHT, WIDTH, CHANNELS   the input
// PAD_TOP, PAD_LEFT                where tile (0, 0) starts, outside the image
// TILE_H, TILE_W                   the step from one tile to the next
// SPAN_H, SPAN_W                   the pixels that a tile reads, and the points that it becomes
// TILES_Y, TILES_X                 tiles in an image
// POINT_TYPE, POINT_STEP, IMAGE_STEP   the element type of v, and its steps between points and between images
// TRANSFORM_H, TRANSFORM_W         generated: the products with Bt along each axis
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
