// The product's own instructions, and the layouts that they impose. matrix_units.cl lists the macros.
//
// Like the shared ones that are included below, each is written twice: in ptx.cl and in portable.cl.
//
// multiply                        start adding a slab's products to the sums
// add_bytes                       add a word's four bytes to a sum
// is_elected                      pick one lane of a warp
// AWAIT_SLOT                      AWAIT_COPIED, for a slot that boxes alone may have filled
// UNROLL_ON_UNITS                 unroll a loop whose twin has barriers, and would be slow to build
//
// For trays.cl:
//
// read_halves                     read two halves of local memory
// read_square, write_square       move a work-item's 8 values of a square of 16 x 16 halves
// TEAM_BARRIER(team)              order one team's accesses to local memory
//
// For tensor_maps.cl:
//
// write_map                       have a warp describe a matrix and its boxes in a map, by way of a local draft
// ACQUIRE_MAP(map)                let this work-item's copies see that map
// EXPECT_BYTES(signal, bytes)     have a signal wait for so many bytes of boxes too
// copy_box                        start a box's copy. What lies outside the matrix becomes 0
//
// For joining.cl:
//
// write_part, read_part           move sums that another work-group reads, or wrote, in the same launch
// PREFETCH_ARRIVALS               call a tile's counts into the cache
// arrives_last                    count a warp in, after its writes, and say whether all the others came before it
//
// In a slot, each row of A and each column of B is KB bytes of K. Without TRANSPOSE_B, B runs along N, and each square
// of SLAB_K columns by SLAB_K of K is stored the other way round. The instructions can transpose halves, but not tf32.
// So where B is tf32 and runs along N, the product is SWAPPED: the instructions compute the transpose of C. B is then
// their first operand, which registers can hold in any order, and A is their second. KB is 128.
// A product with CODES is SWAPPED too, and a slot of B then holds a record for each fragment.
//
// A FLIPPED product of halves computes the transpose of C as well, but with both operands in local memory. An
// instruction has 64 rows and any multiple of 8 columns, so this lets TILE_M be just what fills the device.
//
// A work-item's sums[i][4 * j + e] are the four sums that it holds of fragment (i, j).

#include "../../common/matrix_instructions/instructions.cl"

// The values of K in a slab, and the bytes in a slot from one of a warp's fragments to the one below it.
#define SLAB_K (KB / OPERAND_BYTES)
#define FRAGMENT_STEP (TEAM * 16 * KB)

// Where (n, k) is in a slot that is stored in squares.
#define IN_SQUARES(n, k) (((n) / SLAB_K * SLAB_K + (k)) * KB + (n) % SLAB_K * OPERAND_BYTES)
// Whether the instructions' second operand runs along K, and where its (n, k) is.
#define ALONG_K (TRANSPOSE_B || SWAPPED || FLIPPED)
#define B_PLACE(n, k) (ALONG_K ? (n) * KB + (k) * OPERAND_BYTES : IN_SQUARES(n, k))

// Where (row, k) of their first operand is.
#define FIRST_PLACE(row, k) \
  (SWAPPED || (FLIPPED && !TRANSPOSE_B) ? IN_SQUARES(row, k) : (row) * KB + (k) * OPERAND_BYTES)

// Where SWAPPED, a lane's two rows of the fragment that starts at `first` stand for this column of B and the next. Two
// fragments share 32 columns, in an order that spreads a warp's reads over all banks. Records need no such order.
INLINE uint paired_column(uint first) {
  const uint row = get_local_id(0) % 32 / 4;
  if (CODES) return first + row * 2;
  return first / 32 * 32 + first % 32 / 2 + row / 2 % 2 * 16 + row / 4 * 4 + row % 2 * 2;
}

#if CODES
#include "../codes/records.cl"
// The record of the fragment that would be `at` in a slot, were that stored along K.
#define RECORD_AT(slot, at) ((const local uint *)(slot) + (uint)(at) / (16 * KB) * RECORD_WORDS)
#endif

// The bytes of a tensor map.
#define MAP_BYTES 128

#ifdef __NV_CL_C_VERSION
#include "ptx.cl"
#else
#include "portable.cl"
#endif
