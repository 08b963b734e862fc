// One expression of several inputs, each read through strides and inside a window.
//
// The output is seen as planes of rows of columns. The columns are its last axis, and the rows and planes may be any
// others. A work-item computes tiles of TILE_ROWS rows by VEC columns. Dimension 0 runs over the columns, 1 over the
// rows of tiles, and 2 over the planes. A work-group covers `row_span` rows by `column_span` columns. Its work-items
// take turns on both:
//
//     | item 0 | item 1 | item 2 | item 0 | item 1 | item 2 |  the next work-group ...
//     |<- VEC >|
//     |<-------------------- column_span ------------------>|
//
// An input that is contiguous along the rows is read as a square tile, and transposed in registers. Every access is
// then a whole vector.
//
// These macros are constants:
//
// VEC              lanes in a vector
// TILE_ROWS        1, or VEC where inputs are transposed
// UNROLLED_ROWS    how many of those rows are unrolled
// RAGGED           1: a row ends in part of a vector
// FEW_COLUMNS      1: a row is shorter than a vector, and COLUMNS is a constant
// FEW_ROWS         1: a plane is shorter than a tile, and ROWS is a constant
// JOINS_ROWS       1: with FEW_COLUMNS, a tile's rows follow each other in y, and are stored as COLUMNS whole vectors
// USES_<dtype>     defined for the type of each tensor
// PLANE_AXES       the number of axes that the planes stand for
// PARAMETERS       the buffers, and the numbers that the other macros name
// EACH_INPUT(DO)   DO(x0) DO(x1) ..., for the inputs that the expression names
// EXPRESSION       statements that define `result` from INPUT(x) and INSIDE(x), by the functions in functions.cl
//
// These may name parameters, and `at`, which is the plane's position on each of its axes:
//
// COLUMNS, ROWS    the sizes
// PLANE_SIZES      the sizes of the planes' axes, and a last 1
//
// Each input x has these, and y has the first three:
//
// x_TYPE           its dtype, which for bools is uint8
// x_START          its index at the plane's first row and column
// x_ROW_STRIDE, x_COLUMN_STRIDE
// x_TRANSPOSED     1: it is read in vectors of rows
// x_ACCESS         how the lanes of a vector lie; see tensors.cl
// x_SPLITS         1: a vector may be partly inside the window
// x_WINDOWED       1: it has a window
// x_IN_PLANE       whether the window includes this plane
// x_TOP, x_BOTTOM, x_LEFT, x_RIGHT   the window's rows and columns

#include "../common/output_slice.cl"
#include "tensors.cl"

#define OF_TYPE(dtype, name) PASTE(dtype, _##name)

// A transposed input's tile starts as a vector for each column, and ends as one for each row.
#define READ_TILE(x)                                                                                             \
  OF_TYPE(x##_TYPE, value) x##_tile[x##_TRANSPOSED ? VEC : 1];                                                   \
  if (x##_TRANSPOSED) {                                                                                          \
    UNROLL for (int i = 0; i < VEC; i++) {                                                                       \
      const bool is_read = x##_WINDOWED ? x##_IN_PLANE && column + i >= x##_LEFT && column + i < x##_RIGHT       \
                                        : !RAGGED || column + i < COLUMNS;                                       \
      const int index = x##_START + top + (column + i) * x##_COLUMN_STRIDE;                                      \
      const int first = x##_WINDOWED ? x##_TOP - top : 0;                                                        \
      const int last = x##_WINDOWED || x##_SPLITS ? x##_BOTTOM - top : VEC;                                      \
      x##_tile[i] = is_read ? OF_TYPE(x##_TYPE, load)(x, index, 1, x##_ACCESS, first, last, x##_SPLITS) : 0;     \
    }                                                                                                            \
    OF_TYPE(x##_TYPE, transpose)(x##_tile);                                                                      \
  }

// Defines the input's value in this row, and which of its lanes are inside the window.
#define READ_ROW(x)                                                                                              \
  const bool x##_in_row = !x##_WINDOWED || (x##_IN_PLANE && row >= x##_TOP && row < x##_BOTTOM);                 \
  const int x##_first = x##_WINDOWED ? x##_LEFT - column : 0;                                                    \
  const int x##_last = x##_WINDOWED || x##_SPLITS ? x##_RIGHT - column : VEC;                                    \
  const ints x##_lanes = x##_SPLITS || x##_TRANSPOSED ? LANE_NUMBERS : (ints)(0);                                \
  const bools x##_inside =                                                                                       \
      (bools)(-(int)x##_in_row) & int_le((ints)(x##_first), x##_lanes) & int_lt(x##_lanes, (ints)(x##_last));    \
  OF_TYPE(x##_TYPE, value) x##_value = 0;                                                                        \
  if (x##_TRANSPOSED) {                                                                                          \
    x##_value = x##_tile[in_tile];                                                                             \
  } else if (x##_in_row) {                                                                                       \
    const int index = x##_START + row * x##_ROW_STRIDE + column * x##_COLUMN_STRIDE;                             \
    x##_value = OF_TYPE(x##_TYPE, load)(x, index, x##_COLUMN_STRIDE, x##_ACCESS, x##_first, x##_last, x##_SPLITS); \
  }

#define INPUT(x) x##_value
#define INSIDE(x) x##_inside

kernel VECTORISED(floats) void elementwise(int column_span, int row_span, PARAMETERS) {
  // The outermost axis takes what the others leave of the plane's number, so one axis needs no division.
  const int plane_sizes[] = {PLANE_SIZES};
  int at[PLANE_AXES + 1];
  uint plane = get_global_id(2);
  UNROLL for (int axis = PLANE_AXES - 1; axis > 0; axis--) {
    at[axis] = plane % (uint)plane_sizes[axis];
    plane /= (uint)plane_sizes[axis];
  }
  at[0] = plane;
  if (at[0] >= plane_sizes[0]) return;

  // Where one tile covers an axis, its place is a constant, and so are the lanes that it uses.
  const int group_left = get_group_id(0) * column_span;
  const int first_column = FEW_COLUMNS ? 0 : group_left + get_local_id(0) * VEC;
  const int column_step = FEW_COLUMNS ? VEC : get_local_size(0) * VEC;
  const int right = FEW_COLUMNS ? COLUMNS : min(group_left + column_span, COLUMNS);

  const int group_top = get_group_id(1) * row_span;
  const int first_row = FEW_ROWS ? 0 : group_top + get_local_id(1) * TILE_ROWS;
  const int row_step = FEW_ROWS ? TILE_ROWS : get_local_size(1) * TILE_ROWS;
  const int bottom = FEW_ROWS ? ROWS : min(group_top + row_span, ROWS);

  ROLLED for (int top = first_row; top < bottom; top += row_step) {
    ROLLED for (int column = first_column; column < right; column += column_step) {
      EACH_INPUT(READ_TILE)
#if JOINS_ROWS
      OF_TYPE(y_TYPE, value) results[VEC];
#endif

      UNROLL_BY(UNROLLED_ROWS) for (int in_tile = 0; in_tile < TILE_ROWS; in_tile++) {
        const int row = top + in_tile;
        if (!JOINS_ROWS && in_tile > 0 && row >= ROWS) continue;

        EACH_INPUT(READ_ROW)
        EXPRESSION
#if JOINS_ROWS
        results[in_tile] = result;
#else
        const int index = IN_OUTPUT(y_START + row * y_ROW_STRIDE) + column;
        OF_TYPE(y_TYPE, store)(result, y + index, RAGGED ? COLUMNS - column : VEC, !RAGGED && STAYS_ALIGNED(VEC));
#endif
      }
#if JOINS_ROWS
      OF_TYPE(y_TYPE, store_joined)(results, y + (y_START + top * COLUMNS), COLUMNS);
#endif
    }
  }
}
