// Winograd's output transform: Y = At m A, cropped to the image, plus the bias.
//
//   m[image * IMAGE_STEP + point * POINT_STEP + tile * CHANNELS + channel], bias[CHANNELS] -> y
//
// A work-item transforms VEC channels of RUN consecutive tiles. Dimension 0 runs over channel vectors, and 1 over
// the tiles of all images.
//
// OUT_H, OUT_W, CHANNELS       the output
// TRANSFORM_H, TRANSFORM_W     generated: the products with At along each axis
// NCHW                         1: channels first
// BIAS                         1: there is a bias argument
// winograd_input/transform.cl lists the other macros.

#define RARE_TAILS
#include "../storage.cl"

#define TILES (TILES_Y * TILES_X)
typedef VECTOR(VEC) floatv;

// Where tiles divide the width, a channel's row of a tile is stored in vectors.
#if OUT_W % TILE_W == 0 && TILE_W % 4 == 0
#define PIECE 4
#elif OUT_W % TILE_W == 0 && TILE_W % 2 == 0
#define PIECE 2
#else
#define PIECE 1
#endif

INLINE void store_row(const floatv *pixels, global storage *restrict y, int image, int row, int left, int channel) {
  const int count = LANES(VEC, channel, CHANNELS), inside = LANES(TILE_W, left, OUT_W);
#if NCHW
  float lanes[TILE_W][VEC];
  UNROLL for (int j = 0; j < TILE_W; j++) UNPACK(VEC, pixels[j], lanes[j]);
  for (int c = 0; c < min(count, VEC); c++) {
    global storage *to = y + ((image * CHANNELS + channel + c) * OUT_H + row) * OUT_W + left;
    UNROLL for (int j = 0; j < TILE_W; j += PIECE) {
      float piece[PIECE];
      UNROLL for (int i = 0; i < PIECE; i++) piece[i] = lanes[j + i][c];
      if (j < inside) STORE(PIECE, PACK(PIECE, piece), to + j, PIECE, true);
    }
  }
#else
  global storage *to = y + ((image * OUT_H + row) * OUT_W + left) * CHANNELS + channel;
  UNROLL for (int j = 0; j < TILE_W; j++) if (j < inside) STORE(VEC, pixels[j], to + j * CHANNELS, count, CHANNELS % VEC == 0);
#endif
}

kernel VECTORISED(floatv) void winograd_output(const global POINT_TYPE *restrict m,
#if BIAS
                                               const global storage *restrict bias,
#endif
                                               global storage *restrict y) {
  const int channel = get_global_id(0) * VEC, first = get_global_id(1) * RUN;
  if (channel >= CHANNELS) return;
  const int count = LANES(VEC, channel, CHANNELS);
#if BIAS
  const floatv offset = LOAD(VEC, bias + channel, count, CHANNELS % VEC == 0);
#endif

  ROLLED for (int index = first; index < min(first + RUN, BATCH * TILES); index++) {
    const int image = index / TILES, tile = index % TILES;
    const global POINT_TYPE *from = m + image * IMAGE_STEP + tile * CHANNELS + channel;
    floatv rows[TILE_H * SPAN_W];
    UNROLL for (int j = 0; j < SPAN_W; j++) {
      floatv column[SPAN_H];
      UNROLL for (int i = 0; i < SPAN_H; i++)
        column[i] = LOAD_AS(POINT_TYPE, VEC, from + (i * SPAN_W + j) * POINT_STEP, count, CHANNELS % VEC == 0);
      TRANSFORM_H(rows + j, SPAN_W, column, 1);
    }
    const int top = tile / TILES_X * TILE_H;
    UNROLL for (int i = 0; i < TILE_H; i++) {
      floatv pixels[TILE_W];
      TRANSFORM_W(pixels, 1, rows + i * SPAN_W, 1);
#if BIAS
      UNROLL for (int j = 0; j < TILE_W; j++) pixels[j] += offset;
#endif
      if (i < LANES(TILE_H, top, OUT_H)) store_row(pixels, y, image, top + i, tile % TILES_X * TILE_W, channel);
    }
  }
}
