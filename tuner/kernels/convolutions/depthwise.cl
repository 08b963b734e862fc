// Depthwise convolution: each channel has a filter of its own, so there is no product to share.
//
//   x, packed[ceil(CHANNELS / 16), FILTER_H * FILTER_W, 16], and epilogue.cl's arguments -> y
//
// Vectors run along the axis that is contiguous: channels in nhwc, and the width in nchw. A work-item computes one
// vector in each of RUN x COLUMNS pixels. Dimension 0 runs over the vectors of a row, and 1 over the rest.
//
// VEC                                            the width of a vector
// RUN                                            a work-item's rows
// COLUMNS                                        its columns, which share their reads; 1 in nchw
// BATCH, HEIGHT, WIDTH, CHANNELS, OUT_H, OUT_W   the sizes of x and y
// NCHW                                           1: they have their channels first
// Y_TYPE                                         y's element
// ../common/taps.cl lists the filter's macros.
//
// An 8-bit layer is summed in float too. That is exact for up to 258 taps, which keep a sum under 2^24.

#include "../common/epilogue.cl"

#define TAPS (FILTER_H * FILTER_W)
#define RUNS CEIL_DIV(OUT_H, RUN)
#define EXTENT (NCHW ? OUT_W : CHANNELS)
#define VECTORS CEIL_DIV(EXTENT, VEC)
#define IS_Y_ALIGNED (EXTENT % VEC == 0 && STAYS_ALIGNED(VEC))
// An 8-bit sum that stays within 2^22 starts from ROUNDER. Its low bits then hold it, with no conversion.
#define ARE_SUMS_IN_BITS (TAPS <= 64)
#define VEC_BYTES (VEC * (HALF ? 2 : 4))
#define PIXEL_STEP STRIDE_W
#define X_SIZE (BATCH * CHANNELS * HEIGHT * WIDTH)
#define X_ROW (NCHW ? WIDTH : WIDTH * CHANNELS)
#include "../common/planes.cl"

#if defined(__NV_CL_C_VERSION) && !NCHW && !QUANTIZED && CHANNELS % VEC == 0 && VEC_BYTES >= 4 && VEC_BYTES <= 16
#define HAS_PREDICATED_READS 1
#endif

// Unrolled, the taps' reads are all in flight at once, and pixels that several outputs need are read once.
#if TAPS <= (HAS_PREDICATED_READS ? 49 : 25)
#define OVER_TAPS UNROLL
#else
#define OVER_TAPS ROLLED
#endif

// read_pixel returns the vector at x[at + distance] in nhwc, or `padding` where that is not inside the image.
#if HAS_PREDICATED_READS

// Under a predicate, a read needs no choice of address or of value, and all are constant distances from one register.
// The compiler still merges reads that are alike.
#define READ_IF(inside, form, registers, address) \
  "{.reg .pred p; setp.ne.b32 p, " inside ", 0; @p ld.global.nc" form ".b32 " registers ", [" address "];}"

INLINE floatv read_pixel(const global storage *restrict x, int at, int distance, int count, bool is_inside,
                         float padding) {
  const global storage *from = x + at + distance;
  uint a = 0, b = 0, c = 0, d = 0;
#if VEC_BYTES == 4
  asm(READ_IF("%1", "", "%0", "%2") : "+r"(a) : "r"((int)is_inside), "l"(from));
  const uint words = a;
#elif VEC_BYTES == 8
  asm(READ_IF("%2", ".v2", "{%0, %1}", "%3") : "+r"(a), "+r"(b) : "r"((int)is_inside), "l"(from));
  const uint2 words = (uint2)(a, b);
#else
  asm(READ_IF("%4", ".v4", "{%0, %1, %2, %3}", "%5") : "+r"(a), "+r"(b), "+r"(c), "+r"(d)
      : "r"((int)is_inside), "l"(from));
  const uint4 words = (uint4)(a, b, c, d);
#endif
#if HALF
  return PASTE(from_words, VEC)(words);
#else
  return WIDE(as_float)(words);
#endif
}

#else

INLINE floatv read_pixel(const global storage *restrict x, int at, int distance, int count, bool is_inside,
                         float padding) {
  const floatv pixel = LOAD(VEC, x + (is_inside ? at + distance : 0), count, CHANNELS % VEC == 0);
  return is_inside ? pixel : (floatv)padding;
}

#endif

// Adds every tap to a work-item's outputs. The first output's first tap is at x[at], in `row` and `column`, and may be
// padding. `count` lanes of each vector exist, and `is_whole` allows read_whole.
INLINE void add_taps(floatv sums[RUN][COLUMNS], const global storage *restrict x, const global float *restrict packed,
                     int at, int row, int column, int count, bool is_whole, float padding) {
  OVER_TAPS for (int tap_x = 0; tap_x < FILTER_W; tap_x++) OVER_TAPS for (int tap_y = 0; tap_y < FILTER_H; tap_y++) {
    const global float *tap = packed + (tap_y * FILTER_W + tap_x) * 16;
    const floatv weights = NCHW ? (floatv)(*tap) : LOAD_AS(float, VEC, tap, VEC, true);
    UNROLL for (int r = 0; r < RUN; r++) UNROLL for (int c = 0; c < COLUMNS; c++) {
      const int down = r * STRIDE_H + tap_y * DILATION_H;
      const int across = c * STRIDE_W + tap_x * DILATION_W;
      const bool has_row = (uint)(row + down) < HEIGHT;
#if NCHW
      const intv is_inside = lanes_inside(column + across + LANE_NUMBERS * STRIDE_W, WIDTH) & -(int)has_row;
      const int from = at + down * X_ROW + across;
      sums[r][c] += weights * (is_whole ? read_whole(x + from, is_inside, padding)
                                        : read_lanes(x, from, is_inside, padding));
#else
      const bool is_inside = has_row & ((uint)(column + across) < WIDTH);
      sums[r][c] += weights * read_pixel(x, at, down * X_ROW + across * CHANNELS, count, is_inside, padding);
#endif
    }
  }
}

kernel VECTORISED(floatv) void depthwise(const global storage *restrict x, const global float *restrict packed,
                                         EPILOGUE_PARAMETERS global Y_TYPE *restrict y) {
  // In nhwc, `along` is (column, vector) and `rest` is (image, run). In nchw they are (vector) and (image, channel,
  // run).
  const uint along = get_global_id(0), rest = get_global_id(1);
  const int start = (NCHW ? along : along % VECTORS) * VEC;
  const int image = rest / (NCHW ? RUNS * CHANNELS : RUNS);
  const int channel = NCHW ? rest / RUNS % CHANNELS : start;
  const int column = NCHW ? start : along / VECTORS * COLUMNS;
  if (column >= OUT_W || image >= BATCH) return;
  const int top = rest % RUNS * RUN;
  const int count = LANES(VEC, start, EXTENT);

  floatv sums[RUN][COLUMNS];
#if QUANTIZED
  const float padding = *x_zero;
  const floatv start_sum = ARE_SUMS_IN_BITS ? ROUNDER : 0.0f;
#else
  const float padding = 0.0f;
  const floatv start_sum = NCHW ? BIASED_ALIKE((floatv)0.0f, channel)
                                : BIASED(VEC, (floatv)0.0f, channel, count, CHANNELS % VEC == 0);
#endif
  UNROLL for (int r = 0; r < RUN; r++) UNROLL for (int c = 0; c < COLUMNS; c++) sums[r][c] = start_sum;

  // The taps read from x[first] to x[first + reach].
  packed += channel / 16 * (TAPS * 16) + channel % 16;
  const int row = top * STRIDE_H - PAD_TOP;
  const int left = column * STRIDE_W - PAD_LEFT;
  const int first = NCHW ? ((image * CHANNELS + channel) * HEIGHT + row) * WIDTH + left
                         : ((image * HEIGHT + row) * WIDTH + left) * CHANNELS + channel;
  const long reach = ((RUN - 1L) * STRIDE_H + (FILTER_H - 1) * DILATION_H) * X_ROW + (FILTER_W - 1) * DILATION_W;
  if (NCHW && CAN_READ_WHOLE(first, first + reach)) add_taps(sums, x, packed, first, row, left, count, true, padding);
  else add_taps(sums, x, packed, first, row, left, count, false, padding);

#if QUANTIZED
  channels own = read_channels(EPILOGUE_ARGUMENTS channel, !NCHW, count, CHANNELS % VEC == 0);
  own.offset -= (uint)*x_zero * lanes_int(weight_sums + channel, !NCHW, count, CHANNELS % VEC == 0);
  if (ARE_SUMS_IN_BITS) own.offset -= as_uint(ROUNDER);
#endif
  UNROLL for (int r = 0; r < RUN; r++) UNROLL for (int c = 0; c < COLUMNS; c++) {
    const int at = NCHW ? ((image * CHANNELS + channel) * OUT_H + top + r) * OUT_W + column
                        : ((image * OUT_H + top + r) * OUT_W + column + c) * CHANNELS + channel;
    if (r >= LANES(RUN, top, OUT_H) || c >= LANES(COLUMNS, column, OUT_W)) continue;
#if QUANTIZED
    const floatv sum = sums[r][c];
    const uintv whole = ARE_SUMS_IN_BITS ? WIDE(as_uint)(sum) : WIDE(as_uint)(WIDE(convert_int)(sum));
    store_quantized(whole, own, y + IN_OUTPUT(at), 1, count, IS_Y_ALIGNED);
#else
    STORE(VEC, FINISHED(VEC, sums[r][c], at, 1, count, EXTENT % VEC == 0), y + IN_OUTPUT(at), count, IS_Y_ALIGNED);
#endif
  }
}
