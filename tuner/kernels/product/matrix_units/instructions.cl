// The matrix units' instructions, and the layouts that they impose. matrix_units.cl lists the macros.
//
// Each is written twice: in ptx.cl for NVIDIA's compiler, and in portable.cl for any other. The portable twins give
// each work-item the same sums from the same local memory, so all the code above them can be tested on a CPU.
//
// copy_chunk, copy_present        start a copy of 16 bytes to local memory
// PREFETCH(p)                     call a line of global memory into the L2 cache
// COMMIT_COPIES()                 close a batch of copies
// AWAIT_COPIES(pending)           wait until at most so many batches are on their way
// FINISH_COPIES()                 wait for all copies
// START_SIGNAL(signal, count)     set up a signal that so many must give
// SIGNAL_COPIED, AWAIT_COPIED     give, and wait for, the signal that a slot's copies have landed
// SIGNAL_READ, AWAIT_READ         the same, for the signal that it has been read
// multiply                        start adding a slab's products to the sums
// AWAIT_SUMS(pending)             wait until at most so many batches of those are under way
// SETTLE(sum)                     keep the compiler from reading a sum before that wait
// add_bytes                       add a word's four bytes to a sum
// OPEN_UNITS()                    let the compiler use the instructions
// uniform_value, UNIFORM_POINTER  mark a value that the whole warp shares
// WARP_BARRIER()                  order one warp's accesses to local memory
// WARPS_MAY_PART                  1 where warps may reach a barrier by different paths; portable.cl leaves it undefined
//
// In a slot, each row of A and each column of B is KB bytes of K. Without TRANSPOSE_B, B runs along N, and each square
// of SLAB_K columns by SLAB_K of K is stored the other way round. The instructions can transpose halves, but not tf32.
// So where B is tf32 and runs along N, the product is SWAPPED: the instructions compute the transpose of C. B is then
// their first operand, which registers can hold in any order, and A is their second. KB is 128.
//
// A work-item's sums[i][4 * j + e] are in fragment (i, j), at the row lane / 4 + e / 2 * 8 and the column
// lane % 4 * 2 + e % 2. A fragment's sums belong to these lanes:
//
//     column   0  1  2  3  4  5  6  7
//     row 0    0  0  1  1  2  2  3  3      e = 0 and 1
//     row 1    4  4  5  5  6  6  7  7
//     ...
//     row 8    0  0  1  1  2  2  3  3      e = 2 and 3

#if QUANTIZED
#define SUM uint
#define SUM_REGISTER "+r"
#else
#define SUM float
#define SUM_REGISTER "+f"
#endif

#define TEAM (WGMMA ? 4 : 1)
// The values of K in a slab, and the bytes in a slot from one of a warp's fragments to the one below it.
#define SLAB_K (KB / OPERAND_BYTES)
#define FRAGMENT_STEP (TEAM * 16 * KB)

// Where (n, k) is in a slot that is stored in squares.
#define IN_SQUARES(n, k) (((n) / SLAB_K * SLAB_K + (k)) * KB + (n) % SLAB_K * OPERAND_BYTES)
// Whether the instructions' second operand runs along K, and where its (n, k) is.
#define ALONG_K (TRANSPOSE_B || SWAPPED)
#define B_PLACE(n, k) (ALONG_K ? (n) * KB + (k) * OPERAND_BYTES : IN_SQUARES(n, k))

// A 16-byte chunk's place in its row is XORed with bits of its address, so that eight rows fall on different banks.
#define SWIZZLED(at) ((at) ^ ((at) >> 3 & (KB - 16)))

// Where SWAPPED, a lane's two rows of the fragment that starts at `first` stand for this column of B and the next. Two
// fragments share 32 columns, in an order that spreads a warp's reads over all banks.
INLINE uint paired_column(uint first) {
  const uint row = get_local_id(0) % 32 / 4;
  return first / 32 * 32 + first % 32 / 2 + row / 2 % 2 * 16 + row / 4 * 4 + row % 2 * 2;
}

#ifdef __NV_CL_C_VERSION
#include "ptx.cl"
#else
#include "portable.cl"
#endif
