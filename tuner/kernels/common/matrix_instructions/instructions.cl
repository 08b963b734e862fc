// What all kernels for NVIDIA's matrix units share: copies, signals, waits, and the layouts that the units impose.
//
// WGMMA                1: a *team* of four warps multiplies by wgmma. 0: each warp does, by ldmatrix and mma.sync
// OPERAND, OPERAND_B   the types of the two factors: f16, bf16, tf32, s8 or u8
// OPERAND_BYTES        their size
// QUANTIZED            1: the sums are integers
// KB                   the bytes in a row of an operand in local memory: 64 or 128. Longer rows are cut into *panels*
//
// Each instruction is written twice: in ptx.cl for NVIDIA's compiler, and in portable.cl for any other. The portable
// twins give each work-item the same sums from the same local memory, so the code above them can be tested on a CPU.
//
// copy_chunk, copy_present        start a copy of 16 bytes to local memory
// store_chunk                     write 16 bytes to global memory, where they are due
// PREFETCH(p)                     call a line of global memory into the L2 cache
// COMMIT_COPIES()                 close a batch of copies
// AWAIT_COPIES(pending)           wait until at most so many batches are on their way
// FINISH_COPIES()                 wait for all copies
// START_SIGNAL(signal, count)     set up a signal that so many must give
// SIGNAL_COPIED, AWAIT_COPIED     give, and wait for, the signal that a slot's copies have landed
// SIGNAL_READ, AWAIT_READ         the same, for the signal that it has been read
// AWAIT_SUMS(pending)             wait until at most so many batches of products are under way
// SETTLE(sum)                     keep the compiler from reading a sum before that wait
// OPEN_UNITS()                    let the compiler use the instructions
// GIVE_REGISTERS, TAKE_REGISTERS  the two sides of a kernel's HANDOVER of registers; only where warps may part
// uniform_value, UNIFORM_POINTER  mark a value that the whole warp shares
// in_any_lane(condition)          say whether the warp must take a path that some of its lanes need
// WARP_BARRIER()                  order one warp's accesses to local memory
// WARPS_MAY_PART                  1 where warps may reach a barrier by different paths; portable.cl leaves it undefined
//
// BEGIN_SUMS, COMMIT_SUMS, descriptor, load_fragments and multiply_fragments have no twins. A kernel makes its own
// multiplications of them, and gives those a twin.
//
// A *fragment* is 16 x 8 sums, of which each of a warp's 32 *lanes* holds four. Sum e is at the row
// lane / 4 + e / 2 * 8 and the column lane % 4 * 2 + e % 2. So a fragment's sums belong to these lanes:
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

// A 16-byte chunk's place in its row is XORed with bits of its address, so that eight rows fall on different banks.
#define SWIZZLED(at) ((at) ^ ((at) >> 3 & (KB - 16)))

#ifdef __NV_CL_C_VERSION
#include "ptx.cl"
#else
#include "portable.cl"
#endif
