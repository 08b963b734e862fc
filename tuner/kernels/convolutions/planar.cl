// A convolution in nchw with vectors along the pixels, as a CPU wants. A work-item, which is a whole work-group,
// gathers the windows of a few strips of pixels into local memory once, and then multiplies them by many output
// channels.
//
//   x, packed[GROUPS, ceil(N / MR), K, MR], and epilogue.cl's arguments -> y
//
// A transposed convolution's filter is its stride. It is then a 1×1 convolution with a row of weights for each output
// channel and phase, whose results are interleaved as they are stored.
//
// N, K          one group's rows of weights, and the length of each
// MR, NR, VEC   a step sums MR rows by a strip of NR vectors of VEC pixels
// STRIPS        the strips of a work-item. Dimension 0 runs over those, and 2 over images and groups
// BLOCKS        its blocks of MR rows. Dimension 1 runs over those
// FLAT          1: a vector may run on from one row of the plane into the next
// ../common/taps.cl and ../product/rows/implicit.cl list the problem's macros.

#include "../common/epilogue.cl"

#define DEPTH (CHANNELS / GROUPS)
#define TAPS (K / DEPTH)
#define PHASES (TRANSPOSED ? STRIDE_H * STRIDE_W : 1)
#define ROWS (TRANSPOSED ? HEIGHT : OUT_H)
#define COLUMNS (TRANSPOSED ? WIDTH : OUT_W)
#define ROW_STEP (TRANSPOSED ? 1 : STRIDE_H)
#define PIXEL_STEP (TRANSPOSED ? 1 : STRIDE_W)
#define X_SIZE (BATCH * CHANNELS * HEIGHT * WIDTH)
// A line is the pixels that vectors run along: one row, or the whole plane.
#define LINE (FLAT ? ROWS * COLUMNS : COLUMNS)
#define LINE_VECTORS CEIL_DIV(LINE, VEC)
#define VECTORS (FLAT ? LINE_VECTORS : ROWS * LINE_VECTORS)
#define IS_POINTWISE (FLAT && TAPS == 1 && ROWS == HEIGHT)
#include "../common/planes.cl"

// w -> packed. A work-item writes one weight, and rows past N are zero.
kernel void pack_weights(const global storage *restrict w, global float *restrict packed) {
  const int at = get_global_id(0);
  if (at >= GROUPS * CEIL_DIV(N, MR) * K * MR) return;
  const int k = at / MR % K;
  const int n = at / (MR * K) % CEIL_DIV(N, MR) * MR + at % MR;
  const int group = at / (MR * K * CEIL_DIV(N, MR));
  packed[at] = n < N ? READ(w + group * (N * K) + (TRANSPOSED ? k * N + n : n * K + k)) : 0.0f;
}

// Copies one vector's windows, from the group's planes at `start`, to every NR-th element of `windows`.
INLINE void gather(local floatv *restrict windows, const global storage *restrict x, int start, int vector) {
  const int first = vector % LINE_VECTORS * VEC;
  const int line = vector / LINE_VECTORS;
  const intv pixels = first + LANE_NUMBERS;
  const intv rows = (FLAT ? pixels / COLUMNS : (intv)line) * ROW_STEP - PAD_TOP;
  const intv columns = (FLAT ? pixels % COLUMNS : pixels) * PIXEL_STEP - PAD_LEFT;

  ROLLED for (int tap = 0; tap < TAPS; tap++) {
    const int down = tap / FILTER_W * DILATION_H;
    const int across = tap % FILTER_W * DILATION_W;
    const intv is_inside = lanes_inside(rows + down, HEIGHT) & lanes_inside(columns + across, WIDTH);
    const int at = start + (line * ROW_STEP - PAD_TOP + down) * WIDTH + first * PIXEL_STEP - PAD_LEFT + across;
    ROLLED for (int d = 0; d < DEPTH; d++) {
      const int from = at + d * (HEIGHT * WIDTH);
      windows[(d * TAPS + tap) * NR] =
          CAN_READ_WHOLE(from, from) ? read_whole(x + from, is_inside, 0.0f) : read_lanes(x, from, is_inside, 0.0f);
    }
  }
}

// Gathers whole strips of windows that are single pixels. It reads each plane in one run, since planes that are a
// power of two apart push each other out of the caches.
INLINE void copy_planes(local floatv *restrict windows, const global storage *restrict x, int strips) {
  ROLLED for (long d = 0; d < DEPTH; d++) ROLLED for (long strip = 0; strip < strips; strip++)
    UNROLL for (int j = 0; j < NR; j++)
      windows[(strip * K + d) * NR + j] = LOAD(VEC, x + d * (HEIGHT * WIDTH) + (strip * NR + j) * VEC, VEC, false);
}

INLINE void store_pixels(floatv sums, EPILOGUE_PARAMETERS global storage *restrict y, int channel, int at, int count) {
  sums = BIASED_ALIKE(sums, channel);
  STORE(VEC, FINISHED(VEC, sums, at, 1, count, false), y + at, count, false);
}

#if TRANSPOSED
// The widest part of a vector that never runs on into the next row.
#if OUT_W % 8 == 0 && VEC >= 8
#define PIECE 8
#elif OUT_W % 4 == 0 && VEC >= 4
#define PIECE 4
#elif OUT_W % 2 == 0 && VEC >= 2
#define PIECE 2
#else
#define PIECE 1
#endif

// Returns where output number `first` of every STRIDE_H-th row is, from the first such row.
INLINE int in_rows(uint first) { return first / OUT_W * (STRIDE_H * OUT_W) + first % OUT_W; }

// Stores VEC outputs from number `first` on, in every STRIDE_H-th row from y[top] on. Those past the last are dropped.
INLINE void store_in_rows(floatv sums, EPILOGUE_PARAMETERS global storage *restrict y, int channel, int top,
                          uint first) {
  if (LINE % VEC && first >= HEIGHT * OUT_W) return;
  if (OUT_W % VEC == 0 || first % OUT_W + VEC <= OUT_W) {
    store_pixels(sums, EPILOGUE_ARGUMENTS y, channel, top + in_rows(first), VEC);
    return;
  }

  float lanes[VEC];
  UNPACK(VEC, BIASED_ALIKE(sums, channel), lanes);
  ROLLED for (int lane = 0; lane < VEC && first + lane < HEIGHT * OUT_W; lane += PIECE) {
    const int at = top + in_rows(first + lane);
    STORE(PIECE, FINISHED(PIECE, PACK(PIECE, lanes + lane), at, 1, PIECE, false), y + at, PIECE, false);
  }
}
#endif

kernel VECTORISED(floatv) void planar(const global storage *restrict x, const global float *restrict packed,
                                      EPILOGUE_PARAMETERS global storage *restrict y) {
  local floatv windows[STRIPS * K * NR];
  const int first_vector = get_global_id(0) * (STRIPS * NR);
  const int set = get_global_id(2);
  const int group = set % GROUPS;
  const int strips = min(STRIPS, CEIL_DIV(VECTORS - first_vector, NR));

  // Gather windows[strip][k][NR]. Vectors past the last repeat it, and are never stored.
  const int start = set * (DEPTH * HEIGHT * WIDTH);
  if (IS_POINTWISE && (first_vector + strips * NR) * VEC <= LINE) {
    copy_planes(windows, x + start + first_vector * VEC, strips);
  } else {
    ROLLED for (int v = 0; v < strips * NR; v++)
      gather(windows + v / NR * (K * NR) + v % NR, x, start, min(first_vector + v, VECTORS - 1));
  }

  // Multiply each block of weights by every strip.
  const int first_block = get_global_id(1) * BLOCKS;
  ROLLED for (int block = first_block; block < min(first_block + BLOCKS, CEIL_DIV(N, MR)); block++) {
    const global float *weights = packed + (group * CEIL_DIV(N, MR) + block) * (K * MR);
    ROLLED for (int strip = 0; strip < strips; strip++) {
      floatv sums[MR][NR];
      UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++) sums[i][j] = 0.0f;
      _Pragma("unroll 2") for (long k = 0; k < K; k++)
        UNROLL for (int i = 0; i < MR; i++) UNROLL for (int j = 0; j < NR; j++)
          sums[i][j] += weights[k * MR + i] * windows[(strip * K + k) * NR + j];

      UNROLL for (int i = 0; i < MR; i += TRANSPOSED ? STRIDE_W : 1) UNROLL for (int j = 0; j < NR; j++) {
        const int n = block * MR + i;
        const int vector = first_vector + strip * NR + j;
        if ((N % MR && n >= N) || (VECTORS % NR && vector >= VECTORS)) continue;
        const int first = vector % LINE_VECTORS * VEC;
        const int channel = (group * N + n) / PHASES;
        const int plane = (set * N + n) / PHASES * (OUT_H * OUT_W);
#if TRANSPOSED
        const int top = plane + n / STRIDE_W % STRIDE_H * OUT_W;
        // Interleave STRIDE_W rows of sums, which are the phases along one row of the output.
        float phases[STRIDE_W][VEC], lanes[STRIDE_W][VEC];
        UNROLL for (int phase = 0; phase < STRIDE_W; phase++) UNPACK(VEC, sums[i + phase][j], phases[phase]);
        UNROLL for (int e = 0; e < STRIDE_W * VEC; e++)
          lanes[e / VEC][e % VEC] = phases[e % STRIDE_W][e / STRIDE_W];
        UNROLL for (int part = 0; part < STRIDE_W; part++)
          store_in_rows(PACK(VEC, lanes[part]), EPILOGUE_ARGUMENTS y, channel, top, first * STRIDE_W + part * VEC);
#else
        const int at = plane + vector / LINE_VECTORS * OUT_W + first;
        store_pixels(sums[i][j], EPILOGUE_ARGUMENTS y, channel, at, LANES(VEC, first, LINE));
#endif
      }
    }
  }
}
