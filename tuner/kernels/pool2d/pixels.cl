// Pooling with channels last.
//
//   x[batch, height, width, channels] -> y[batch, out_height, out_width, channels]
//
// A work-item computes VEC channels of `run` neighbouring pixels in a row. Work-items are numbered by image, row, run
// and vector, the last fastest. The macros are in window.cl.

#include "window.cl"

typedef VECTOR(VEC) floatv;

// Pools the window whose first tap is at (top, left). `is_whole` promises that all its taps are on the image.
INLINE floatv pool_window(const global storage *restrict image, int height, int width, int channels, int top, int left,
                          int lanes, bool is_whole) {
  floatv pooled = NEUTRAL;
  EACH_TAP for (int i = 0; i < FILTER_H; i++) {
    const int row = top + i * DILATION_H;

    // Each row has a chain of its own, so that a CPU can work on several at once.
    floatv in_row = NEUTRAL;
    EACH_TAP for (int j = 0; j < FILTER_W; j++) {
      const int column = left + j * DILATION_W;
      if (is_whole || ((uint)row < (uint)height && (uint)column < (uint)width)) {
        const floatv values = LOAD(VEC, image + (row * width + column) * channels, lanes, ALIGNED);
        in_row = j == 0 ? values : COMBINE(in_row, values);
      }
    }
    pooled = i == 0 ? in_row : COMBINE(pooled, in_row);
  }
  return pooled;
}

kernel VECTORISED(float4) void pool_pixels(POOL_ARGUMENTS) {
  const uint vectors = CEIL_DIV(channels, VEC), runs = CEIL_DIV(out_width, run);
  const uint item = get_global_id(0);
  const int channel = item % vectors * VEC;
  const int first = item / vectors % runs * run;
  const int line = item / vectors / runs;  // The row of y, counted through all images.
  if (line >= batch * out_height) return;

  const global storage *image = x + (line / out_height * height * width * channels + channel);
  const int lanes = ALIGNED ? VEC : channels - channel;
  const int top = line % out_height * STRIDE_H - pad_top;
  const bool has_whole_rows = top >= 0 && top + REACH_H <= height;
  const int counted_rows = taps_between(top, FILTER_H, DILATION_H, count_top, count_bottom);

  for (int column = first; column < min(first + run, out_width); column++) {
    const int left = column * STRIDE_W - pad_left;
    floatv result;
    if (has_whole_rows && left >= 0 && left + REACH_W <= width && lanes >= VEC) {
      const floatv pooled = pool_window(image, height, width, channels, top, left, VEC, true);
      result = FINISH(pooled, (float)FILTER_H * FILTER_W);
    } else {
      const floatv pooled = pool_window(image, height, width, channels, top, left, lanes, false);
      result = FINISH(pooled, (float)counted_rows * taps_between(left, FILTER_W, DILATION_W, count_left, count_right));
    }
    store_outputs(result, y + IN_OUTPUT((line * out_width + column) * channels + channel), lanes);
  }
}
