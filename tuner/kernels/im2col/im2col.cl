// Lays each output pixel's window out as a row of a matrix.
//
//   x[BATCH, HEIGHT, WIDTH, CHANNELS], or channels first where NCHW -> columns[BATCH, GROUPS, OUT_H * OUT_W, K]
//
// K is ordered like the weights: (tap, channel) for nhwc, (channel, tap) for nchw. A work-item writes VEC
// neighbours in each of RUN rows. Dimension 0 runs along K, 1 over pixels, and 2 over images and groups.
//
// HEIGHT, WIDTH, CHANNELS   the input
// GROUPS                    the groups that its channels fall into
// OUT_H, OUT_W              the places of the window
// FILTER_H, FILTER_W        its taps
// STRIDE_H, STRIDE_W        its step from one place to the next
// DILATION_H, DILATION_W    the step from one tap to the next
// PAD_TOP, PAD_LEFT         how far outside the image its first place starts
// NCHW                      1: channels first
// VEC                       elements in a vector
// RUN                       rows for each work-item

#include "../common/storage.cl"

#define DEPTH (CHANNELS / GROUPS)
#define TAPS (FILTER_H * FILTER_W)
#define K (TAPS * DEPTH)
#define PIXELS (OUT_H * OUT_W)
// A segment is the part of a row that a vector stays within. In nhwc it is one tap's channels, so that a vector is one
// load. In nchw it is the whole row, and a vector is gathered.
#define SEGMENT (NCHW ? K : DEPTH)
#define VECTORS CEIL_DIV(SEGMENT, VEC)

typedef VECTOR(VEC) floatv;

// The offset of a tap's pixel within its plane, or -1 outside the image.
INLINE int pixel_under(int pixel, int tap) {
  const int row = pixel / OUT_W * STRIDE_H + tap / FILTER_W * DILATION_H - PAD_TOP;
  const int column = pixel % OUT_W * STRIDE_W + tap % FILTER_W * DILATION_W - PAD_LEFT;
  return (uint)row < HEIGHT && (uint)column < WIDTH ? row * WIDTH + column : -1;
}

kernel VECTORISED(floatv) void im2col(const global storage *restrict x, global storage *restrict columns) {
  const int segment = (int)get_global_id(0) / VECTORS, start = (int)get_global_id(0) % VECTORS * VEC;
  const int first = get_global_id(1) * RUN, matrix = get_global_id(2);
  if (segment >= K / SEGMENT) return;
  const int count = LANES(VEC, start, SEGMENT);

  ROLLED for (int pixel = first; pixel < min(first + RUN, PIXELS); pixel++) {
#if NCHW
    float lanes[VEC];
    UNROLL for (int i = 0; i < VEC; i++) {
      const int under = i < count ? pixel_under(pixel, (start + i) % TAPS) : -1;
      lanes[i] = under < 0 ? 0.0f : READ(x + (matrix * DEPTH + (start + i) / TAPS) * (HEIGHT * WIDTH) + under);
    }
    const floatv value = PACK(VEC, lanes);
#else
    const int under = pixel_under(pixel, segment);
    const int at = (matrix / GROUPS * (HEIGHT * WIDTH) + under) * CHANNELS + matrix % GROUPS * DEPTH + start;
    const floatv value = under < 0 ? (floatv)(0.0f) : LOAD(VEC, x + at, count, DEPTH % VEC == 0);
#endif
    STORE(VEC, value, columns + (matrix * PIXELS + pixel) * K + segment * SEGMENT + start, count, SEGMENT % VEC == 0);
  }
}
