// Winograd's input transform, channels last.
//
//   x[BATCH, HEIGHT, WIDTH, CHANNELS] -> v[BATCH, SPAN_H * SPAN_W, TILES, CHANNELS]
//
// A work-item transforms VEC channels of RUN consecutive tiles, in registers. Dimension 0 runs over channel
// vectors and dimension 1 over the tiles of all images, so neighbours read and write neighbouring addresses.
//
// RUN   tiles for each work-item
// transform.cl lists the other macros.

#include "transform.cl"

kernel VECTORISED(floatv) void winograd_input_nhwc(const global storage *restrict x, global POINT_TYPE *restrict v) {
  const int channel = get_global_id(0) * VEC;
  const int first = get_global_id(1) * RUN;
  if (channel >= CHANNELS) return;
  const int lanes = LANES(VEC, channel, CHANNELS);

  ROLLED for (int index = first; index < min(first + RUN, BATCH * TILES); index++) {
    const int image = index / TILES, tile = index % TILES;
    const int top = tile / TILES_X * TILE_H - PAD_TOP, left = tile % TILES_X * TILE_W - PAD_LEFT;

    // Transform each row as it is read, with zeros outside the image.
    floatv rows[SPAN_H * SPAN_W];
    UNROLL for (int i = 0; i < SPAN_H; i++) {
      floatv pixels[SPAN_W];
      UNROLL for (int j = 0; j < SPAN_W; j++) {
        const bool inside = (uint)(top + i) < HEIGHT && (uint)(left + j) < WIDTH;
        const int at = ((image * HEIGHT + top + i) * WIDTH + left + j) * CHANNELS + channel;
        pixels[j] = inside ? LOAD(VEC, x + at, lanes, CHANNELS % VEC == 0) : (floatv)(0.0f);
      }
      TRANSFORM_W(rows + i * SPAN_W, 1, pixels, 1);
    }
    transform_columns_and_store(rows, v + image * IMAGE_STEP + tile * CHANNELS + channel, lanes);
  }
}
