// Resampling through tables.
//
//   x[batch, height, width, channels] -> y[batch, out_height, out_width, channels]
//   rows, row_weights[out_height, TAPS_H]      the input rows that an output row reads, and their weights
//   columns, column_weights[out_width, TAPS_W]   likewise across
//
// With one tap on both axes there are no weights, and elements are copied bit for bit.
//
// A work-item computes VEC neighbouring elements of `run` output rows. It resamples an input row across, and then
// sums such rows down. Neighbouring output rows mostly read the same input rows, so it keeps the latest. Work-items are
// numbered by image, run and vector, the last fastest.
//
// BITS, VEC, ALIGNED   as in bit_vectors.cl, for the output's vectors
// HALF                 1: halves are interpolated
// TAPS_H, TAPS_W       the positions that an output reads, down and across
// FEW_TAPS             1: the column taps and the latest rows are kept in registers
// IN_ONE_PIXEL         1: VEC divides the channels, so a tap is one vector of x. Otherwise each lane is read by itself
// ONE_CHANNEL          1: there is one channel, as where the image is a plane of nchw

#include "../common/bit_vectors.cl"
#include "../common/output_slice.cl"

#define WEIGHTED (TAPS_H * TAPS_W > 1)

#if WEIGHTED
#define element storage
typedef float lane;
#define READ_LANE(p) READ(p)
#define READ_VECTOR(p) LOAD(VEC, p, VEC, true)
#define WRITE_VECTOR(value, p, count) STORE(VEC, value, p, count, ALIGNED)
typedef VECTOR(VEC) vector_t;
#else
#define element BITS
typedef BITS lane;
#define READ_LANE(p) (*(p))
#define READ_VECTOR(p) load_bits(p, VEC)
#define WRITE_VECTOR(value, p, count) store_bits(value, p, count)
typedef bit_vector vector_t;
#endif

// The lanes that have places of their own in the column tables.
#define PLACES (IN_ONE_PIXEL ? 1 : VEC)

// One column tap of a vector: where its lanes lie in a row of x, and their weights.
typedef struct {
  VECTOR(VEC) weights;
  int offsets[PLACES];
} Tap;

// Looks up a tap of the vector that starts at element `start` of an output row. Lanes past the row's end take its
// last column.
INLINE Tap find_tap(const global int *restrict columns, const global float *restrict column_weights, int tap,
                    int start, int width, int channels, int out_width) {
  int column = start / channels;
  int channel = start - column * channels;

  Tap found;
  float weights[VEC];
  UNROLL for (int i = 0; i < PLACES; i++) {
    const int entry = (ALIGNED ? column : min(column, out_width - 1)) * TAPS_W + tap;
    found.offsets[i] = clamp(columns[entry], 0, width - 1) * channels + channel;
    weights[i] = WEIGHTED ? column_weights[entry] : 1.0f;

    const bool ends_pixel = channel + 1 == channels;
    column += ends_pixel;
    channel = ends_pixel ? 0 : channel + 1;
  }
  found.weights = IN_ONE_PIXEL ? (VECTOR(VEC))weights[0] : PACK(VEC, weights);
  return found;
}

INLINE vector_t read_tap(const global element *restrict row, const Tap *tap) {
#if IN_ONE_PIXEL
  return READ_VECTOR(row + tap->offsets[0]);
#else
  lane lanes[VEC];
  UNROLL for (int i = 0; i < VEC; i++) lanes[i] = READ_LANE(row + tap->offsets[i]);
  return PACK(VEC, lanes);
#endif
}

// Adds a tap to a sum. One of weight 0 adds nothing, even where its value is NaN or infinite.
#if WEIGHTED
INLINE vector_t add_tap(vector_t sum, VECTOR(VEC) weights, vector_t values) {
  return weights == 0.0f ? sum : sum + weights * values;
}
#else
#define add_tap(sum, weights, values) (values)
#endif

kernel VECTORISED(float4) void resize(const global element *restrict x, const global int *restrict rows,
                                      const global int *restrict columns,
#if WEIGHTED
                                      const global float *restrict row_weights,
                                      const global float *restrict column_weights,
#endif
                                      global element *restrict y, int batch, int height, int width, int channels,
                                      int out_height, int out_width, int run) {
#if !WEIGHTED
  const global float *column_weights = 0;
#endif
  if (ONE_CHANNEL) channels = 1;

  const int row_length = out_width * channels;
  const uint vectors = CEIL_DIV(row_length, VEC), runs = CEIL_DIV(out_height, run);
  const uint item = get_global_id(0);
  const int start = item % vectors * VEC;
  const int first = item / vectors % runs * run;
  const int image = item / vectors / runs;
  if (image >= batch) return;

#if FEW_TAPS
  Tap taps[TAPS_W];
  UNROLL for (int j = 0; j < TAPS_W; j++)
    taps[j] = find_tap(columns, column_weights, j, start, width, channels, out_width);

  // The input rows that the previous output row read, and their resampled values.
  int kept_rows[TAPS_H];
  vector_t kept[TAPS_H];
  UNROLL for (int i = 0; i < TAPS_H; i++) {
    kept_rows[i] = -1;
    kept[i] = 0;
  }
#endif

  for (int out_row = first; out_row < min(first + run, out_height); out_row++) {
    vector_t sum = 0;
#if FEW_TAPS
    UNROLL
#endif
    for (int i = 0; i < TAPS_H; i++) {
      const int row = clamp(rows[out_row * TAPS_H + i], 0, height - 1);
      const global element *pixels = x + (image * height + row) * width * channels;

      vector_t across = 0;
#if FEW_TAPS
      const int next = min(i + 1, TAPS_H - 1);
      if (row == kept_rows[i]) {
        across = kept[i];
      } else if (row == kept_rows[next]) {
        across = kept[next];
      } else {
        UNROLL for (int j = 0; j < TAPS_W; j++) across = add_tap(across, taps[j].weights, read_tap(pixels, &taps[j]));
      }
      kept_rows[i] = row;
      kept[i] = across;
#else
      for (int j = 0; j < TAPS_W; j++) {
        const Tap tap = find_tap(columns, column_weights, j, start, width, channels, out_width);
        across = add_tap(across, tap.weights, read_tap(pixels, &tap));
      }
#endif
      sum = add_tap(sum, (VECTOR(VEC))row_weights[out_row * TAPS_H + i], across);
    }
    WRITE_VECTOR(sum, y + IN_OUTPUT((image * out_height + out_row) * row_length + start),
                 ALIGNED ? VEC : row_length - start);
  }
}
