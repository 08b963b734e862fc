// Where a product's A and C are, for matrices in memory:
//
//   a[BATCH, M, K], and row m of product p at c[p / GROUPS * C_IMAGE + p % GROUPS * C_GROUP + m * C_ROW]
//
// implicit.cl is the other source of rows. Both give a row's and a tap's `place`, whose offsets add up to that of a run
// of DEPTH elements of A, A_STEP apart.

#include "../common/storage.cl"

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

INLINE place row_place(int product, int m) { return (place){(product * M + m) * K}; }
INLINE place tap_place(int product, int tap) { return (place){0}; }
INLINE bool is_inside(place row, place tap) { return true; }
INLINE int group_of(int product) { return product % GROUPS; }
INLINE int c_row(int product, int m) { return product / GROUPS * C_IMAGE + product % GROUPS * C_GROUP + m * C_ROW; }
