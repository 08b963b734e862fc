// A convolution of halves with a few input channels, such as a network's first layer. tiles.cl has the design.
//
//   x, packed, and epilogue.cl's arguments -> y, in either layout
//
// The patch has its channels last, so what one row of the filter covers is one *run* of halves. K is those runs, one
// after the other, each in whole words. For a filter of 3 x 3 on the channels r, g and b, with a stride of 2:
//
//     a row of the patch   |. r|g b|r g|b r|g b|r g|b r|g b|...      | parts the words
//     pixel 0's run        |. r|g b|r g|b r|g b|                     . is no part of the window, and is masked,
//     pixel 1's run                    |. r|g b|r g|b r|g b|           since 0 times a NaN there would be NaN
//
// So K is 30, where a product that pads each tap's channels to a chunk has 72.
//
// PIXEL_HALVES   the halves of a pixel in the patch: CHANNELS, or one more where the runs would not start alike
// COPIES_CHUNKS  1: the patch's rows are x's own, in whole chunks of 16 bytes. 0: they are gathered half by half
// LEAD           1 where a run starts in the second half of a word, as above
// RUN_WORDS      the words of a run
// ROW_WORDS      those that are filled in each row of the patch
// PITCH          those from one row to the next
// VEC            the neighbouring channels that a lane stores at once: 2, 4 or 8

#include "tiles.cl"

#define WORDS (FILTER_H * RUN_WORDS)
#define RUN_END (LEAD + FILTER_W * PIXEL_HALVES)

// The columns of VEC / 2 fragments take their channels in turn, which gives each lane VEC neighbours.
INLINE int channel_of(int set, int column) {
  const int fragment = column / 8;
  const int vector = fragment / (VEC / 2) * 4 + column % 8 / 2;
  return set * (8 * NR) + vector * VEC + fragment % (VEC / 2) * 2 + column % 2;
}

INLINE int weight_at(int set, int k, int column) {
  const int channel = channel_of(set, column);
  const int down = k / (2 * RUN_WORDS);
  const int in_run = k % (2 * RUN_WORDS) - LEAD;
  const int across = in_run / PIXEL_HALVES;
  const int depth = in_run % PIXEL_HALVES;
  if (channel >= OUT_CHANNELS || down >= FILTER_H || in_run < 0 || across >= FILTER_W || depth >= CHANNELS) return -1;
  return channel * W_OUT + (down * FILTER_W + across) * W_TAP + depth * W_DEPTH;
}

#define PATCH_TOP (OWN_TOP * STRIDE_H - PAD_TOP)
#define PATCH_LEFT (OWN_LEFT * STRIDE_W - PAD_LEFT)

#if COPIES_CHUNKS

// A row of the patch starts with the chunk that holds its first pixel, whose run starts in this word.
#define FIRST_WORD ((PATCH_LEFT * CHANNELS & 7) / 2)
#define ROW_CHUNKS (ROW_WORDS / 4)

INLINE void fill_patch(local uint *patch, const global ushort *restrict x) {
  UNROLL_BY(4) for (uint chunk = get_local_id(0); chunk < PATCH_H * ROW_CHUNKS; chunk += THREADS) {
    const int row = PATCH_TOP + chunk / ROW_CHUNKS;
    const int in_row = (PATCH_LEFT * CHANNELS & ~7) + chunk % ROW_CHUNKS * 8;
    const bool is_inside = (uint)row < HEIGHT && (uint)in_row < WIDTH * CHANNELS;
    const int from = is_inside ? (OWN_IMAGE * HEIGHT + row) * (WIDTH * CHANNELS) + in_row : 0;
    copy_chunk((local uchar *)(patch + chunk / ROW_CHUNKS * PITCH + chunk % ROW_CHUNKS * 4), x + from, is_inside);
  }
}

#else

#define FIRST_WORD 0
#define PATCH_W (2 * ROW_WORDS / PIXEL_HALVES)
// The pixels whose reads a work-item has under way at once.
#define AHEAD 8

INLINE void fill_patch(local uint *patch, const global ushort *restrict x) {
  ROLLED for (uint first = get_local_id(0); first < PATCH_H * PATCH_W; first += AHEAD * THREADS) {
    ushort halves[AHEAD][PIXEL_HALVES];
    UNROLL for (int i = 0; i < AHEAD; i++) {
      const uint pixel = first + i * THREADS;
      const int row = PATCH_TOP + pixel / PATCH_W;
      const int column = PATCH_LEFT + pixel % PATCH_W;
      const bool is_inside = pixel < PATCH_H * PATCH_W && (uint)row < HEIGHT && (uint)column < WIDTH;

      // A pixel outside reads one that exists, since a branch would make each read wait for the one before.
      const int in_image = is_inside ? row * WIDTH + column : 0;
      const global ushort *from = x + OWN_IMAGE * (HEIGHT * WIDTH * CHANNELS) + in_image * (NCHW ? 1 : CHANNELS);
      UNROLL for (int c = 0; c < PIXEL_HALVES; c++)
        halves[i][c] = c < CHANNELS ? from[c * (NCHW ? HEIGHT * WIDTH : 1)] & -(int)is_inside : 0;
    }

    UNROLL for (int i = 0; i < AHEAD; i++) {
      const uint pixel = first + i * THREADS;
      if (pixel >= PATCH_H * PATCH_W) continue;
      local uint *row = patch + pixel / PATCH_W * PITCH;
      const uint at = pixel % PATCH_W * PIXEL_HALVES;
#if PIXEL_HALVES % 2 == 0
      UNROLL for (int c = 0; c < PIXEL_HALVES; c += 2) row[(at + c) / 2] = upsample(halves[i][c + 1], halves[i][c]);
#else
      UNROLL for (int c = 0; c < PIXEL_HALVES; c++) ((local ushort *)row)[at + c] = halves[i][c];
#endif
    }
  }
}

#endif

// Returns the pixel of a strip that is in a lane's upper (0) or lower (1) row. In nchw those two are neighbours.
INLINE uint pixel_of(uint strip, int is_lower) {
  return strip * 16 + (NCHW ? LANE / 4 * 2 + is_lower : LANE / 4 + is_lower * 8);
}

// Returns where a pixel's window starts in the patch. Pixels past the tile repeat its last one, and are never stored.
INLINE const local uint *window_of(const local uint *patch, uint pixel) {
  if (PIXELS % 16) pixel = min(pixel, PIXELS - 1u);
  return patch + FIRST_WORD + pixel / TILE_W * (STRIDE_H * PITCH) + pixel % TILE_W * (STRIDE_W * PIXEL_HALVES / 2);
}

// Returns one of four words of a window, which are those of K from `first` on.
INLINE uint read_word(const local uint *window, uint first, uint which) {
  if (first >= WORDS) return 0;

  // Most fours lie within one run, and then their place and their mask need no register.
  const bool has_two_runs = first % RUN_WORDS + 3 >= RUN_WORDS;
  const uint from_run = first % RUN_WORDS + which;
  const uint in_run = has_two_runs ? from_run % RUN_WORDS : from_run;
  const uint more_runs = has_two_runs ? from_run / RUN_WORDS : 0;
  const bool is_in_window = first + 3 < WORDS || first + which < WORDS;

  uint mask = is_in_window ? ~0u : 0;
  if (LEAD && in_run == 0) mask &= 0xFFFF0000;
  if (RUN_END % 2 && in_run == RUN_WORDS - 1) mask &= 0x0000FFFF;
  return window[first / RUN_WORDS * PITCH + (is_in_window ? more_runs * PITCH + in_run : 0)] & mask;
}

#if NCHW

INLINE void store_strip(const float sums[4 * NR], EPILOGUE_PARAMETERS global half *restrict y, int set, uint strip) {
  // TILE_W is even, so a lane's two pixels are in one row.
  const uint pixel = pixel_of(strip, 0);
  if (!is_output(pixel)) return;
  const int count = LANES(2, OWN_LEFT + (int)(pixel % TILE_W), OUT_W);

  UNROLL for (int j = 0; j < NR; j++) UNROLL for (int e = 0; e < 2; e++) {
    const int channel = channel_of(set, j * 8 + LANE % 4 * 2 + e);
    if (OUT_CHANNELS % (8 * NR) && channel >= OUT_CHANNELS) continue;
    const int at = output_at(pixel, channel);
    const float2 pair = (float2)(sums[4 * j + e], sums[4 * j + e + 2]);
    STORE(2, FINISHED(2, pair, at, 1, count, OUT_W % 2 == 0), y + at, count, OUT_W % 2 == 0);
  }
}

#else

#define IS_WHOLE (OUT_CHANNELS % VEC == 0)

INLINE void store_strip(const float sums[4 * NR], EPILOGUE_PARAMETERS global half *restrict y, int set, uint strip) {
  UNROLL for (int is_lower = 0; is_lower < 2; is_lower++) UNROLL for (int j = 0; j < NR; j += VEC / 2) {
    const uint pixel = pixel_of(strip, is_lower);
    const int channel = channel_of(set, j * 8 + LANE % 4 * 2);
    if (!is_output(pixel) || (OUT_CHANNELS % (8 * NR) && channel >= OUT_CHANNELS)) continue;

    float lanes[VEC];
    UNROLL for (int i = 0; i < VEC; i++) lanes[i] = sums[4 * (j + i / 2) + 2 * is_lower + i % 2];
    const int at = output_at(pixel, channel);
    const int count = LANES(VEC, channel, OUT_CHANNELS);
    STORE(VEC, FINISHED(VEC, PACK(VEC, lanes), at, 1, count, IS_WHOLE), y + IN_OUTPUT(at), count,
          IS_WHOLE && STAYS_ALIGNED(VEC));
  }
}

#endif

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void few_channels(const global ushort *restrict x, const global uint2 *restrict packed,
                  EPILOGUE_PARAMETERS global half *restrict y) {
  local uint patch[PATCH_H * PITCH] __attribute__((aligned(16)));

  // The weights, the patch and the bias are all on their way at once.
  const uint warp = (uint)get_local_id(0) / 32;
  const int set = OWN_BLOCK * WARPS_N + warp % WARPS_N;
  set_weights weights;
  read_weights(&weights, packed, min(set, SETS - 1));
  fill_patch(patch, x);
  COMMIT_COPIES();
  float starts[NR][2];
  UNROLL for (int j = 0; j < NR; j++) UNROLL for (int e = 0; e < 2; e++)
    starts[j][e] = BIASED_ALIKE(0.0f, min(channel_of(set, j * 8 + LANE % 4 * 2 + e), OUT_CHANNELS - 1));
  if (BIAS) UNROLL for (int j = 0; j < NR; j++) UNROLL for (int e = 0; e < 2; e++) PIN(starts[j][e]);

  AWAIT_COPIES(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (SETS % WARPS_N && set >= SETS) return;

  ROLLED for (uint strip = warp / WARPS_N; strip < STRIPS; strip += WARPS_M) {
    float sums[4 * NR];
    UNROLL for (int e = 0; e < 4 * NR; e++) sums[e] = starts[e / 4][e % 2];

    const local uint *upper = window_of(patch, pixel_of(strip, 0));
    const local uint *lower = window_of(patch, pixel_of(strip, 1));
    OVER_PEERS(peer) OVER_STEPS(step) {
      const uint which = INPUT_LANE(peer) % 4;
      const uint4 inputs = (uint4)(read_word(upper, 8 * step, which), read_word(lower, 8 * step, which),
                                   read_word(upper, 8 * step + 4, which), read_word(lower, 8 * step + 4, which));
      multiply_step(sums, inputs, &weights, step, peer);
    }
    store_strip(sums, EPILOGUE_ARGUMENTS y, set, strip);
  }
}
