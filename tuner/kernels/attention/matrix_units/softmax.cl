// The masks and the running softmax, on a block's scores in registers. matrix_units.cl lists the macros.
//
// A score times the tile's log2_scale is a *power*, and a row's *peak* is its largest power so far. A key's weight is
// 2 ^ (power - peak). When the peak rises, all that has been summed shrinks by a *correction*, 2 ^ (old - new).
//
// Without a mask, the scores are not scaled until one multiply-add makes `power - peak` of them.

// A mask of keys reaches a warp through its own strip of local memory. Each lane fetches this many values of it.
#define MASK_READS CEIL_DIV(BLOCK_KEYS, 32)
#define MASK_STRIP ((local float *)(memory + MASKS_AT) + get_local_id(0) / 32 * (32 * MASK_READS))

#if FLOAT_MASK
typedef uint mask_bits;
#define MASK_VALUE(bits) float_value(bits)
#else
typedef ushort mask_bits;
#define MASK_VALUE(bits) half_value(bits)
#endif

// Turns a mask's value into a power. A float as low as -3.4e38 would overflow, so it takes a gentler slope, which keeps
// the order of such values. That is all that counts, since they absorb their scores.
INLINE float mask_power(float value) {
  const float power = value * M_LOG2E_F;
  return FLOAT_MASK ? fmax(power, fma(value, 0.5f, -0x1p100f)) : power;
}

// Below this, a float is rounded by at most 1 / 32.
#define HUGE_PEAK 0x1p20f

// The state of a lane's two rows. Four lanes share a row: all know its peak, and each has a part of its total.
typedef struct {
  float peaks[2];
  float totals[2];
  float corrections[2];
  mask_bits next_mask[MASK_READS];
} Softmax;

INLINE int own_row(const Tile *tile, int row) { return tile->first_row + 16 * tile->warp + IN_WARP(row); }

// Starts reading a block's mask of keys, a whole step before it is needed.
INLINE void fetch_mask(Softmax *softmax, const Tile *tile, int block) {
#if MASK_OF_KEYS
  UNROLL for (int i = 0; i < MASK_READS; i++) {
    const int key = min(FIRST_KEY(tile, block) + 32 * i + LANE, tile->keys - 1);
    softmax->next_mask[i] = ((const global mask_bits *)tile->mask)[key];
  }
#endif
}

// Puts a block's mask of keys in the warp's strip, as powers.
INLINE void stage_mask(Softmax *softmax, const Tile *tile, local uchar *memory, int block) {
#if MASK_OF_KEYS
  WARP_BARRIER();
  UNROLL for (int i = 0; i < MASK_READS; i++) MASK_STRIP[32 * i + LANE] = mask_power(MASK_VALUE(softmax->next_mask[i]));
  WARP_BARRIER();
  fetch_mask(softmax, tile, block + 1);
#endif
}

INLINE void start_softmax(Softmax *softmax, const Tile *tile) {
  UNROLL for (int row = 0; row < 2; row++) {
    softmax->peaks[row] = NO_PEAK;
    softmax->totals[row] = 0;
  }
  fetch_mask(softmax, tile, 0);
}

// Adds any mask to a block's scores, which makes powers of them. Hides the keys that a row does not see.
INLINE void mask_scores(float *scores, const Tile *tile, local uchar *memory, int block) {
  const int first_key = FIRST_KEY(tile, block);
#if MASK_OF_KEYS
  UNROLL for (int e = 0; e < SCORES; e += 4) {
    const float2 pair = *(const local float2 *)(MASK_STRIP + COLUMN_OF(e));
    UNROLL for (int i = 0; i < 4; i++) scores[e + i] = fma(scores[e + i], tile->log2_scale, i % 2 ? pair.y : pair.x);
  }
#elif FULL_MASK
  UNROLL for (int row = 0; row < 2; row++) {
    const global mask_storage *mask = tile->mask + min(QUERY_OF(own_row(tile, row)), tile->queries - 1) * tile->keys;
    UNROLL for (int e = 0; e < SCORES; e++) {
      if (ROW_OF(e) != row) continue;
      const float added = read_mask(mask + min(first_key + COLUMN_OF(e), tile->keys - 1));
      scores[e] = fma(scores[e], tile->log2_scale, mask_power(added));
    }
  }
#endif

  // Only a block on the diagonal, or at the end of the keys, has any to hide.
  if (first_key + BLOCK_KEYS > tile->common_keys) {
    int seen[2];
    UNROLL for (int row = 0; row < 2; row++) seen[row] = keys_seen(tile, own_row(tile, row)) - first_key - COLUMN_OF(0);
    UNROLL for (int e = 0; e < SCORES; e++) scores[e] = e / 4 * 8 + e % 2 < seen[ROW_OF(e)] ? scores[e] : -INFINITY;
  }
}

// Turns a block's masked scores into its weights, and brings the rows' state up to date.
INLINE void exponentiate(float *scores, Softmax *softmax, const Tile *tile, local uchar *memory) {
  const float to_power = MASK ? 1.0f : tile->log2_scale;

  // Each row has two running values, so that an instruction seldom waits for the one before it.
  float tops[4];
  UNROLL for (int e = 0; e < SCORES; e++) tops[e % 4] = e < 4 ? scores[e] : fmax(tops[e % 4], scores[e]);
  UNROLL for (int row = 0; row < 2; row++) {
    float top = fmax(tops[2 * row], tops[2 * row + 1]);
    top = fmax(top, from_lane(top, 1, memory));
    top = fmax(top, from_lane(top, 2, memory));

    const float peak = fmax(softmax->peaks[row], top * to_power);
    softmax->corrections[row] = quick_exp2(softmax->peaks[row] - peak);
    softmax->peaks[row] = peak;
  }

  // The multiply-add does not round a power as its peak was rounded. Past HUGE_PEAK that difference could take a
  // weight out of a half's range, so there the powers are rounded first.
  float factor = to_power;
  if (!MASK && fmax(fabs(softmax->peaks[0]), fabs(softmax->peaks[1])) > HUGE_PEAK) {
    UNROLL for (int e = 0; e < SCORES; e++) scores[e] *= to_power;
    factor = 1;
  }

  float totals[4];
  UNROLL for (int e = 0; e < SCORES; e++) {
    scores[e] = quick_exp2(fma(scores[e], factor, -softmax->peaks[ROW_OF(e)]));
    totals[e % 4] = e < 4 ? scores[e] : totals[e % 4] + scores[e];
  }
  UNROLL for (int row = 0; row < 2; row++)
    softmax->totals[row] = fma(softmax->totals[row], softmax->corrections[row], totals[2 * row] + totals[2 * row + 1]);
}

INLINE void round_weights(uint *weights, const float *scores) {
  UNROLL for (int w = 0; w < SCORES / 2; w++) weights[w] = pack_halves(scores[2 * w], scores[2 * w + 1]);
}

// Returns the total of a row's weights, over the four lanes that share it.
INLINE float whole_total(const Softmax *softmax, int row, local uchar *memory) {
  const float pair = softmax->totals[row] + from_lane(softmax->totals[row], 1, memory);
  return pair + from_lane(pair, 2, memory);
}
