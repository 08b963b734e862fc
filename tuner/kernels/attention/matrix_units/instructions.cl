// Attention's own instructions, and the layouts that they impose. matrix_units.cl lists the macros.
//
// Like the shared ones that are included below, each is written twice: in ptx.cl and in portable.cl.
//
// load_queries                     read a warp's rows of Q into registers
// start_scores                     start scores = Q K^T, for a block of K
// start_sums                       start sums += weights V, for a block of V
// publish, read_published2 and 4   write and read floats that pass between work-groups
// count_in(counter, count)         return how many came before, with all that they published; the last resets it
// pack_halves                      round two floats to a word of halves
// half_value, float_value          turn bits that were read early into a float
// quick_exp2                       2 to a power, with tiny results flushed to 0
// from_lane                        get a value from the lane whose number differs in one bit
// FINISH_FIRST(total, memory)      keep the compiler from moving a wait for the units ahead of the work on a total
// MEET(barrier, count)             wait at a numbered barrier until so many work-items have reached it
// PASS_BY(barrier, count)          reach it without waiting
// EXCHANGE_BYTES                   the local memory through which the twins' lanes read each other's registers
//
// Q, K and V lie alike in local memory. A head is cut into panels of KB bytes, and a panel has all the rows, or keys:
//
//     panel 0: | key 0, columns 0 to 63 | key 1 | ... |    panel 1: | key 0, columns 64 to 127 | key 1 | ... |
//
// The units read K along those rows, and V across them.
//
// scores[4 * j + e] and sums[4 * j + e] are a lane's four values of the fragment of columns 8 * j and on. A first
// factor is laid out the same way, with two neighbours in each word. So weights[w] is scores[2 * w] and the next.

#include "../../common/matrix_instructions/instructions.cl"

#define TILE_ROWS (16 * WARPS)
#define WORK_ITEMS (32 * (WARPS + COPIERS))
#define LANE ((int)get_local_id(0) % 32)

// One instruction sums over 16 columns of Q, or 16 keys.
#define HEAD_STEPS CEIL_DIV(HEAD_SIZE, 16)
#define KEY_STEPS (BLOCK_KEYS / 16)
// The lengths of a lane's arrays.
#define Q_WORDS (4 * HEAD_STEPS)
#define SCORES (BLOCK_KEYS / 2)
#define SUMS (PADDED_SIZE / 2)

// Which of a lane's two rows has its value number e; where that row is in the warp's 16; and the value's column.
#define ROW_OF(e) ((e) / 2 % 2)
#define IN_WARP(row) (LANE / 4 + 8 * (row))
#define COLUMN_OF(e) ((e) / 4 * 8 + (e) % 2 + LANE % 4 * 2)

// Where an element is in a block of so many rows, before the swizzle.
#define PANEL_COLUMNS (KB / 2)
#define PLACE(rows, row, column) (((column) / PANEL_COLUMNS * (rows) + (row)) * KB + (column) % PANEL_COLUMNS * 2)

// With REPEATS, tiles take turns in two slots for Q.
#define QUERIES_AT(repeat) (REPEATS ? (uint)(repeat) % 2 * (TILE_ROWS * PADDED_SIZE * 2) : 0)

#define SETTLE_ALL(values, count) UNROLL for (int e = 0; e < (count); e++) SETTLE((values)[e])

#ifdef __NV_CL_C_VERSION
#include "ptx.cl"
#else
#include "portable.cl"
#endif
