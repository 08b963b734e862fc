// The product's own instructions, and the layouts that they impose. matrix_units.cl lists the macros.
//
// Like the shared ones that are included below, each is written twice: in ptx.cl and in portable.cl.
//
// multiply                        start adding a slab's products to the sums
// add_bytes                       add a word's four bytes to a sum
//
// In a slot, each row of A and each column of B is KB bytes of K. Without TRANSPOSE_B, B runs along N, and each square
// of SLAB_K columns by SLAB_K of K is stored the other way round. The instructions can transpose halves, but not tf32.
// So where B is tf32 and runs along N, the product is SWAPPED: the instructions compute the transpose of C. B is then
// their first operand, which registers can hold in any order, and A is their second. KB is 128.
// A product with CODES is SWAPPED too, and a slot of B then holds a record for each fragment.
//
// A work-item's sums[i][4 * j + e] are the four sums that it holds of fragment (i, j).

#include "../../common/matrix_instructions/instructions.cl"

// The values of K in a slab, and the bytes in a slot from one of a warp's fragments to the one below it.
#define SLAB_K (KB / OPERAND_BYTES)
#define FRAGMENT_STEP (TEAM * 16 * KB)

// Where (n, k) is in a slot that is stored in squares.
#define IN_SQUARES(n, k) (((n) / SLAB_K * SLAB_K + (k)) * KB + (n) % SLAB_K * OPERAND_BYTES)
// Whether the instructions' second operand runs along K, and where its (n, k) is.
#define ALONG_K (TRANSPOSE_B || SWAPPED)
#define B_PLACE(n, k) (ALONG_K ? (n) * KB + (k) * OPERAND_BYTES : IN_SQUARES(n, k))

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

#ifdef __NV_CL_C_VERSION
#include "ptx.cl"
#else
#include "portable.cl"
#endif
