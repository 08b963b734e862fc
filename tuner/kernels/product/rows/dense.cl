// Where a product's A and C are, for matrices in memory:
//
//   a[products, M, K], and row m of product p at c[p / GROUPS * C_IMAGE + p % GROUPS * C_GROUP + m * C_ROW]
//
// GROUPS                    the products for each image, which have a bias each
// C_IMAGE, C_GROUP, C_ROW   the steps in c, as above
// SHARES_A                  1: a is [M, K], and every product reads it
//
// Every source of rows gives the designs the same things. A row of A is TAPS runs of DEPTH elements, and a run starts
// at the sum of its row's offset and its tap's.
//
// row_place(product, m)     a row's `place` in A. Like c_row, it takes dynamic_m.cl's M_ARGUMENT first
// tap_place(product, tap)   a tap's
// is_inside(row, tap)       whether their run exists, or is padding
// c_row(product, m)         the offset of a row of C; negative where it is not stored
// group_of(product)         the product's row of `bias`
// A_STEP, C_STEP            the steps between the elements of a run of A, and between the columns of C
// TAPS_ACROSS, TAP_PITCH    the taps in one row of the filter, and the step in A between them
// PHASES                    how many consecutive products read the same input
// HAS_BORDER                whether any run is padding
// ROWS_ARE_PIXELS           whether consecutive rows are consecutive pixels of an output image

#include "../../common/dynamic_m.cl"
#include "../../common/storage.cl"

#define PHASES 1
#define TAPS 1
#define TAPS_ACROSS 1
#define TAP_PITCH 0
#define DEPTH K
#define A_STEP 1
#define C_STEP 1
#define HAS_BORDER 0
#define ROWS_ARE_PIXELS 0

typedef struct { int offset; } place;

INLINE place row_place(M_PARAMETER int product, int m) { return (place){((SHARES_A ? 0 : product) * M + m) * K}; }
INLINE place tap_place(int product, int tap) { return (place){0}; }
INLINE bool is_inside(place row, place tap) { return true; }
INLINE int group_of(int product) { return product % GROUPS; }
INLINE int c_row(M_PARAMETER int product, int m) {
  return product / GROUPS * C_IMAGE + product % GROUPS * C_GROUP + m * C_ROW;
}
