// Attention in halves on NVIDIA's matrix units, with float sums. ../tensors.cl has the buffers' layouts.
//
// A *row* is one query of one head. The heads that share a key head take turns down the rows, so that they share its
// copies too. A work-group computes a *tile* of 16 * WARPS rows, and goes along the keys a *block* at a time:
//
//   global memory       local memory                    registers: each warp has 16 rows
//
//   q ----copy once---> | Q |-----------------+
//                                             v
//   k [0|1|2|3|...] --> | K 2 | K 1 | ----> Q K^T --> scores --softmax--> weights
//                        a ring of                                |          |
//                        STAGES slots                     rescale v          v
//   v [0|1|2|3|...] --> | V 2 | V 1 | ------------------------> sums += weights V
//                                                                 |
//   y <--16 bytes a lane-- | Q's place | <----- sums / totals ----+    after the last block
//
//         copying.cl, ring.cl            instructions.cl, softmax.cl        storing.cl
//
// The scores never leave registers: the units hand them out in the very layout in which they take a first factor.
//
// The softmax keeps a warp busy for about as long as the products keep the units busy, so the two should overlap. They
// do so between the work-groups of a compute unit, between a work-group's *teams* of four warps, and with LOOKAHEAD
// within a team. A *step* then starts one block's scores and the previous block's sums together:
//
//     the units   | scores 1 | sums 0 |       | scores 2 | sums 1 |
//     the team               | softmax 1      |          | softmax 2      |
//
// With TURNS, the teams start their steps in a fixed order, so that one's products fall in another's softmax.
//
// This source makes two kernels, which are named after their instructions: wgmma and mma. For mma, COPIERS, LOOKAHEAD,
// TURNS and HANDOVER are 0, and REPEATS is 1. Dimension 0 runs over the tiles of all key heads and batches, and 1 over
// parts of the keys.
//
// A config gives these macros, whose values search_space.py lists:
//
// WARPS         the warps that multiply
// BLOCK_KEYS    the keys in a block, a multiple of 16
// STAGES        the slots in each ring
// COPIERS       further warps that do all the copying; or 0, where the others do it
// Q_REGISTERS   1: Q is read from local memory only once, and stays in registers
// LOOKAHEAD     1: a block's scores start before the previous block's sums
// TURNS         1: teams take turns to start their products
// HANDOVER      1: the copiers hand the registers that they do not need to the other warps
// SPLIT         work-groups that divide the keys. Each writes its part. As a macro it is only a flag, so that another
//               number of parts needs no build
// JOIN          1: the last work-group to finish a tile joins its parts. 0: a second launch does
// REPEATS       the tiles that a work-group computes. The copiers fetch the next one while the teams finish this one.
//               As a macro it is only a flag too
//
// tiling.py and launches.py work out these, and those of ../../common/matrix_instructions/instructions.cl:
//
// PADDED_SIZE                        HEAD_SIZE, rounded up to whole panels. Zeros fill the rest in local memory
// COPIER_REGISTERS, TEAM_REGISTERS   a work-item's registers after the HANDOVER
// KEYS_AT, VALUES_AT, MASKS_AT,      the map of local memory in bytes, which MemoryMap in tiling.py draws
// SIGNALS_AT, LOCAL_BYTES
// SCORES_LIST, SUMS_LIST, ...        the text of wgmma's operands, which ptx.cl explains

#include "../tensors.cl"
#include "instructions.cl"
#include "tile.cl"
#include "copying.cl"
#include "ring.cl"
#include "softmax.cl"
#include "storing.cl"

// What a work-item carries from block to block. instructions.cl has the arrays' layouts.
typedef struct {
  uint q[Q_WORDS];
  float scores[SCORES];
  uint weights[SCORES / 2];
  float sums[SUMS];
  Softmax softmax;
} Rows;

// Starts the product of Q and a block of K, once that has landed.
INLINE void start_block_scores(Rows *rows, const Tile *tile, local uchar *memory, uint turn) {
  await_block(memory, KEYS_RING, turn);
  take_turn(tile->warp);
  start_scores(rows->scores, rows->q, memory, tile->warp, QUERIES_AT(tile->repeat), SLOT_AT(KEYS_RING, turn));
}

// Starts adding the product of the weights and a block of V to the sums, which first move to the latest peaks.
INLINE void start_block_sums(Rows *rows, local uchar *memory, uint turn) {
  UNROLL for (int e = 0; e < SUMS; e++) rows->sums[e] *= rows->softmax.corrections[ROW_OF(e)];
  await_block(memory, VALUES_RING, turn);
  start_sums(rows->sums, rows->weights, memory, SLOT_AT(VALUES_RING, turn));
}

// Runs one step: the scores and the softmax of the block `step`, and the sums of the block `step - LOOKAHEAD`.
// With LOOKAHEAD, the first step has no sums and the last no scores.
INLINE void run_step(Rows *rows, const Tile *tile, local uchar *memory, int step, bool has_scores, bool has_sums) {
  const bool has_early_sums = LOOKAHEAD && has_sums;
  const uint turn = TURN(tile, step);
  begin_step();

  // wgmma runs by itself while the copies are issued; mma.sync would hold them up.
  if (!WGMMA) copy_ahead(tile, memory, step);
  if (has_scores) start_block_scores(rows, tile, memory, turn);
  if (has_early_sums) start_block_sums(rows, memory, turn - 1);
  if (has_scores) pass_turn(tile->warp);
  if (WGMMA && has_scores) copy_ahead(tile, memory, step);

  if (has_scores) {
    stage_mask(&rows->softmax, tile, memory, step);
    if (has_early_sums) AWAIT_SUMS(1);
    else AWAIT_SUMS(0);
    SETTLE_ALL(rows->scores, SCORES);
    free_block(memory, KEYS_RING, turn);

    mask_scores(rows->scores, tile, memory, step);
    exponentiate(rows->scores, &rows->softmax, tile, memory);
    if (has_early_sums) FINISH_FIRST(rows->softmax.totals[0] + rows->softmax.totals[1], memory);
  }

  if (!LOOKAHEAD) {
    round_weights(rows->weights, rows->scores);
    start_block_sums(rows, memory, turn);
  }
  if (has_sums) {
    AWAIT_SUMS(0);
    SETTLE_ALL(rows->sums, SUMS);
    free_block(memory, VALUES_RING, turn - LOOKAHEAD);
  }
  // The units have been reading the previous block's weights up to that wait.
  if (LOOKAHEAD && has_scores) round_weights(rows->weights, rows->scores);
}

INLINE void compute_tile(const Tile *tile, local uchar *memory, OUTPUT_PARAMETERS) {
  Rows rows;
  fill_ring(tile, memory);
  start_softmax(&rows.softmax, tile);
  UNROLL for (int e = 0; e < SUMS; e++) rows.sums[e] = 0;
#if Q_REGISTERS
  await_queries(tile, memory);
  load_queries(rows.q, memory, tile->warp, QUERIES_AT(tile->repeat));
#endif

#if LOOKAHEAD
  run_step(&rows, tile, memory, 0, true, false);
  ROLLED for (int step = 1; step < tile->blocks; step++) run_step(&rows, tile, memory, step, true, true);
  run_step(&rows, tile, memory, tile->blocks, false, true);
#else
  ROLLED for (int step = 0; step < tile->blocks; step++) run_step(&rows, tile, memory, step, true, true);
#endif

  store_rows(rows.sums, &rows.softmax, tile, memory, OUTPUT_ARGUMENTS);
  if (REPEATS) end_tile(tile, memory);
}

// ptxas ignores a HANDOVER in a kernel that states its size. An option limits its registers instead.
#if HANDOVER
#define GROUP_SIZE
#else
#define GROUP_SIZE __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1)))
#endif

kernel GROUP_SIZE void attend(INPUT_PARAMETERS, OUTPUT_PARAMETERS) {
  local uint4 chunks[(LOCAL_BYTES + EXCHANGE_BYTES) / 16] __attribute__((aligned(1024)));
  local uchar *memory = UNIFORM_POINTER(chunks);
  OPEN_UNITS();

  // The twin's prefetch is a read, which would race with other work-groups' counts.
#if JOIN && defined(__NV_CL_C_VERSION)
  if (get_local_id(0) == 0) PREFETCH(arrivals + get_group_id(0));
#endif

#if SIGNALS
  start_signals(memory);
  if (uniform_value(get_local_id(0) / 32) >= WARPS) {
    GIVE_REGISTERS();
    run_copiers(INPUT_ARGUMENTS, memory);
    return;
  }
  TAKE_REGISTERS();
#endif

  open_turns(OWN_WARP);
  FOR_TILES(tile) {
    compute_tile(&tile, memory, OUTPUT_ARGUMENTS);
  }
  close_turns(OWN_WARP);
}
