// Winograd's output transform: Y = At m A, cropped to the image, and then the epilogue.
//
//   m[image * IMAGE_STEP + point * POINT_STEP + tile * CHANNELS + channel], and epilogue.cl's arguments
//     -> y[BATCH, OUT_H, OUT_W, CHANNELS], or channels first where NCHW
//
// A work-item transforms VEC channels of RUN consecutive tiles. Dimension 0 runs over channel vectors, and 1 over
// the tiles of all images.
//
// For a transposed convolution, m has CHANNELS channels for each phase, and dimension 2 runs over the phases. A phase's
// pixel q lands at q * PHASES + phase - CROP.
//
// BATCH, OUT_H, OUT_W, CHANNELS   the output
// NCHW                            1: channels first
// SPAN_H, SPAN_W                  the points that a tile has in m
// TILE_H, TILE_W                  the pixels that they become
// TILES_Y, TILES_X                tiles in an image
// POINT_TYPE                      the element type of m
// POINT_STEP, IMAGE_STEP          its steps between points and between images
// TRANSFORM_H, TRANSFORM_W        generated: the products with At along each axis, as (to, step, from, step)
// PHASES_H, PHASES_W              a transposed convolution's stride; else 1
// CROP_H, CROP_W                  the part of its pad that is no whole stride; else 0
// VEC                             channels in a vector
// RUN                             tiles for each work-item
// REDOES                          1: it also has the convolution's x and w, and redoes a tile that is not finite.
//                                 direct_row.cl lists the macros that this needs

#define RARE_TAILS
#include "../common/epilogue.cl"

#define TILES (TILES_Y * TILES_X)
#define PHASES (PHASES_H * PHASES_W)
typedef VECTOR(VEC) floatv;

// Where the sizes allow it, a channel's row of a tile is stored in vectors.
#if PHASES_W == 1 && OUT_W % 4 == 0 && TILE_W % 4 == 0
#define PIECE 4
#elif PHASES_W == 1 && OUT_W % 2 == 0 && TILE_W % 2 == 0
#define PIECE 2
#else
#define PIECE 1
#endif

// Whether a row or a column is in the image. It is a constant where whole tiles make up the extent.
#define IS_INSIDE(at, extent, tile, phases) (((phases) == 1 && (extent) % (tile) == 0) || (uint)(at) < (extent))

// Finishes and stores one row of a tile: TILE_W pixels of VEC channels, which have their bias already.
INLINE void store_row(const floatv *pixels, RESIDUAL_PARAMETER global storage *restrict y, int image, int row, int left,
                      int channel) {
  const int count = LANES(VEC, channel, CHANNELS);
#if NCHW
  float lanes[TILE_W][VEC];
  // A residual is read along the rows, as y is written. Without one, the activation has the wider vectors.
  UNROLL for (int j = 0; j < TILE_W; j++) UNPACK(VEC, RESIDUAL ? pixels[j] : ACTIVATED(VEC, pixels[j]), lanes[j]);
  for (int c = 0; c < min(count, VEC); c++) {
    const int start = ((image * CHANNELS + channel + c) * OUT_H + row) * OUT_W;
    UNROLL for (int j = 0; j < TILE_W; j += PIECE) {
      float piece[PIECE];
      UNROLL for (int i = 0; i < PIECE; i++) piece[i] = lanes[j + i][c];
      const int column = left + j * PHASES_W;
      if (!IS_INSIDE(column, OUT_W, TILE_W, PHASES_W)) continue;
      VECTOR(PIECE) result = PACK(PIECE, piece);
      if (RESIDUAL) result = FINISHED(PIECE, result, start + column, 1, PIECE, true);
      STORE(PIECE, result, y + start + column, PIECE, true);
    }
  }
#else
  const int start = ((image * OUT_H + row) * OUT_W + left) * CHANNELS + channel;
  UNROLL for (int j = 0; j < TILE_W; j++) {
    const int at = start + j * PHASES_W * CHANNELS;
    if (IS_INSIDE(left + j * PHASES_W, OUT_W, TILE_W, PHASES_W))
      STORE(VEC, FINISHED(VEC, pixels[j], at, 1, count, CHANNELS % VEC == 0), y + IN_OUTPUT(at), count,
            CHANNELS % VEC == 0 && STAYS_ALIGNED(VEC));
  }
#endif
}

#if REDOES
#include "direct_row.cl"
#define DIRECT_PARAMETERS const global storage *restrict x, const global storage *restrict w,

// Stores a tile again, from a direct convolution. Inlined, it slows a CPU's transform of the tiles that are finite.
static __attribute__((noinline)) void redo_tile(DIRECT_PARAMETERS RESIDUAL_PARAMETER global storage *restrict y,
                                                floatv offset, int image, int top, int left, int channel) {
  ROLLED for (int i = 0; i < TILE_H; i++) {
    const int row = top + i * PHASES_H;
    if (!IS_INSIDE(row, OUT_H, TILE_H, PHASES_H)) continue;
    floatv pixels[TILE_W];
    UNROLL for (int j = 0; j < TILE_W; j++) pixels[j] = offset;
    add_direct_row(pixels, x, w, image, row, left, channel);
    store_row(pixels, RESIDUAL_ARGUMENT y, image, row, left, channel);
  }
}

INLINE bool is_finite(floatv values) {
#if VEC == 1
  return isfinite(values);
#else
  return all(isfinite(values));
#endif
}
#else
#define DIRECT_PARAMETERS
#endif

kernel VECTORISED(floatv) void winograd_output(const global POINT_TYPE *restrict m,
                                               DIRECT_PARAMETERS EPILOGUE_PARAMETERS global storage *restrict y) {
  const int channel = get_global_id(0) * VEC, first = get_global_id(1) * RUN;
  const int phase = PHASES == 1 ? 0 : get_global_id(2);
  if (channel >= CHANNELS) return;
  const int count = LANES(VEC, channel, CHANNELS);
  const floatv offset = BIASED(VEC, (floatv)(0.0f), channel, count, CHANNELS % VEC == 0);

  ROLLED for (int index = first; index < min(first + RUN, BATCH * TILES); index++) {
    const int image = index / TILES, tile = index % TILES;
    const global POINT_TYPE *from = m + image * IMAGE_STEP + (tile * PHASES + phase) * CHANNELS + channel;

    // Transform each column as it is read.
    floatv rows[TILE_H * SPAN_W];
    UNROLL for (int j = 0; j < SPAN_W; j++) {
      floatv column[SPAN_H];
      UNROLL for (int i = 0; i < SPAN_H; i++)
        column[i] = LOAD_AS(POINT_TYPE, VEC, from + (i * SPAN_W + j) * POINT_STEP, count, CHANNELS % VEC == 0);
      TRANSFORM_H(rows + j, SPAN_W, column, 1);
    }
    const int top = tile / TILES_X * (TILE_H * PHASES_H) + phase / PHASES_W - CROP_H;
    const int left = tile % TILES_X * (TILE_W * PHASES_W) + phase % PHASES_W - CROP_W;

    // Transform and store each row. The total is finite only if every pixel is, and is taken before the activation,
    // which could hide an infinity.
    floatv total = 0.0f;
    UNROLL for (int i = 0; i < TILE_H; i++) {
      floatv pixels[TILE_W];
      TRANSFORM_W(pixels, 1, rows + i * SPAN_W, 1);
      UNROLL for (int j = 0; j < TILE_W; j++) total += pixels[j];
      UNROLL for (int j = 0; j < TILE_W; j++) if (BIAS) pixels[j] += offset;
      const int row = top + i * PHASES_H;
      if (IS_INSIDE(row, OUT_H, TILE_H, PHASES_H)) store_row(pixels, RESIDUAL_ARGUMENT y, image, row, left, channel);
    }
#if REDOES
    if (!is_finite(total)) redo_tile(x, w, RESIDUAL_ARGUMENT y, offset, image, top, left, channel);
#endif
  }
}
