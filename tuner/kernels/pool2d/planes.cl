// Pooling with channels first.
//
//   x[batch * channels, height, width] -> y[batch * channels, out_height, out_width]
//
// A work-item computes VEC neighbouring pixels of `run` rows. Work-items are numbered by plane, run and vector, the
// last fastest. The macros are in window.cl.

#include "window.cl"

#define PIXEL_STEP STRIDE_W
#define X_SIZE x_size
#include "../common/planes.cl"

// Pools one row of the lanes' windows. Their first taps are in `columns`, and the first lane's is x[at].
INLINE floatv pool_row(const global storage *restrict x, int x_size, int at, intv columns, int width) {
  const bool is_safe = CAN_READ_WHOLE(at, at + REACH_W - 1);
  floatv pooled = NEUTRAL;
  EACH_TAP for (int j = 0; j < FILTER_W; j++) {
    const int offset = j * DILATION_W;
    const intv is_inside = lanes_inside(columns + offset, width);
    const floatv values =
        is_safe ? read_whole(x + (at + offset), is_inside, NEUTRAL) : read_lanes(x, at + offset, is_inside, NEUTRAL);
    pooled = j == 0 ? values : COMBINE(pooled, values);
  }
  return pooled;
}

kernel VECTORISED(float4) void pool_planes(POOL_ARGUMENTS) {
  const uint vectors = CEIL_DIV(out_width, VEC), runs = CEIL_DIV(out_height, run);
  const uint item = get_global_id(0);
  const int column = item % vectors * VEC;
  const int first = item / vectors % runs * run;
  const int plane = item / vectors / runs;
  if (plane >= batch * channels) return;

  // Lanes past the end of the output's row get a window that is beside the image, and so read nothing.
  const int x_size = batch * channels * height * width;
  const int lanes = ALIGNED ? VEC : out_width - column;
  const int left = column * STRIDE_W - pad_left;
  const intv is_output = lanes_inside(column + LANE_NUMBERS, out_width);
  const intv columns = ((left + (LANE_NUMBERS & is_output) * STRIDE_W) & is_output) | (width & ~is_output);

  intv counted_columns = 0;
  EACH_TAP for (int j = 0; j < FILTER_W; j++)
    counted_columns -= lanes_inside(columns + j * DILATION_W - count_left, count_right - count_left);

  for (int out_row = first; out_row < min(first + run, out_height); out_row++) {
    const int top = out_row * STRIDE_H - pad_top;
    floatv pooled = NEUTRAL;
    EACH_TAP for (int i = 0; i < FILTER_H; i++) {
      const int row = top + i * DILATION_H;
      if ((uint)row < (uint)height) {
        const floatv in_row = pool_row(x, x_size, (plane * height + row) * width + left, columns, width);
        pooled = i == 0 ? in_row : COMBINE(pooled, in_row);
      }
    }

    const float counted_rows = taps_between(top, FILTER_H, DILATION_H, count_top, count_bottom);
    const floatv result = FINISH(pooled, counted_rows * WIDE(convert_float)(counted_columns));
    store_outputs(result, y + ((plane * out_height + out_row) * out_width + column), lanes);
  }
}
