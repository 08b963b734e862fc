// Winograd's input transform, channels first.
//
//   x[BATCH, CHANNELS, HEIGHT, WIDTH] -> v[BATCH, SPAN_H * SPAN_W, TILES, CHANNELS]
//
// x is contiguous along the width and v along the channels, so a work-group transposes through local memory.
// It reads the patch under BLOCK_Y x BLOCK_X tiles for LOCAL_C * VEC channels, row by row. Then each work-item
// transforms VEC channels of every LOCAL_T-th tile of the block.
//
//   patch[PATCH_H, PATCH_W, PITCH]   in local memory. Neighbouring tiles overlap in it by SPAN - TILE pixels
//
// LOCAL_C            the local size on dimension 0, which runs over channel vectors
// LOCAL_T            the local size on dimension 1, where each work-group has one block of one image
// BLOCK_Y, BLOCK_X   tiles for each work-group
// transform.cl lists the other macros.

#include "transform.cl"

#define PATCH_H ((BLOCK_Y - 1) * TILE_H + SPAN_H)
#define PATCH_W ((BLOCK_X - 1) * TILE_W + SPAN_W)
#define PATCH (PATCH_H * PATCH_W)
#define DEPTH (LOCAL_C * VEC)
// An odd pitch puts neighbouring pixels in different banks.
#define PITCH (DEPTH | 1)
#define BLOCKS_Y CEIL_DIV(TILES_Y, BLOCK_Y)
#define BLOCKS_X CEIL_DIV(TILES_X, BLOCK_X)

kernel VECTORISED(floatv) __attribute__((reqd_work_group_size(LOCAL_C, LOCAL_T, 1)))
void winograd_input_nchw(const global storage *restrict x, global POINT_TYPE *restrict v) {
  local float patch[PATCH * PITCH];
  const int block = get_group_id(1);
  const int image = block / (BLOCKS_Y * BLOCKS_X);
  const int first_y = block / BLOCKS_X % BLOCKS_Y * BLOCK_Y, first_x = block % BLOCKS_X * BLOCK_X;
  const int first_channel = get_group_id(0) * DEPTH;

  // Copy the patch, with zeros outside the image. Neighbouring work-items read neighbouring pixels.
  for (int pixel = get_local_id(1) * LOCAL_C + get_local_id(0); pixel < PATCH; pixel += LOCAL_C * LOCAL_T) {
    const int row = first_y * TILE_H - PAD_TOP + pixel / PATCH_W;
    const int column = first_x * TILE_W - PAD_LEFT + pixel % PATCH_W;
    const bool inside = (uint)row < HEIGHT && (uint)column < WIDTH;
    const int at = ((image * CHANNELS + first_channel) * HEIGHT + row) * WIDTH + column;
    _Pragma("unroll 16") for (int c = 0; c < DEPTH; c++) {
      const bool wanted = inside && c < LANES(DEPTH, first_channel, CHANNELS);
      patch[pixel * PITCH + c] = wanted ? READ(x + (at + c * HEIGHT * WIDTH)) : 0.0f;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // Transform the block's tiles, rows first. Neighbouring work-items write neighbouring channels.
  const int lane = get_local_id(0) * VEC, channel = first_channel + lane;
  ROLLED for (int index = get_local_id(1); index < BLOCK_Y * BLOCK_X; index += LOCAL_T) {
    const int down = index / BLOCK_X, across = index % BLOCK_X;
    if (channel >= CHANNELS || first_y + down >= TILES_Y || first_x + across >= TILES_X) continue;

    const local float *corner = patch + (down * TILE_H * PATCH_W + across * TILE_W) * PITCH + lane;
    floatv rows[SPAN_H * SPAN_W];
    UNROLL for (int i = 0; i < SPAN_H; i++) {
      floatv pixels[SPAN_W];
      UNROLL for (int j = 0; j < SPAN_W; j++) pixels[j] = PACK(VEC, corner + (i * PATCH_W + j) * PITCH);
      TRANSFORM_W(rows + i * SPAN_W, 1, pixels, 1);
    }
    const int tile = (first_y + down) * TILES_X + first_x + across;
    transform_columns_and_store(rows, v + image * IMAGE_STEP + tile * CHANNELS + channel,
                                LANES(VEC, channel, CHANNELS));
  }
}
