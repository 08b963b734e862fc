// C = epilogue(A B) on NVIDIA's matrix units. ../product.cl has the buffers' layouts. The rows of A and B are whole
// chunks of 16 bytes, in a type that the units take; ../operands/ rewrites a tensor that is not so.
//
// A work-group sums one *tile* of C, which is TILE_M x TILE_N. It goes along K a *slab* at a time: KB bytes from each
// of the tile's rows of A and columns of B. Copies are slow, so they run several slabs ahead of the multiplications:
//
//   global memory           local memory: a ring          registers             local memory    global memory
//                           of STAGES slots
//         K -->             +-----------------+
//     A [0|1|2|3|4|...]     | slab 3: landing |           +-------------+
//                   --copy->| slab 1: in use  |-multiply->| tile's sums |--pass-->  16 rows  --epilogue-->  C
//     B [0|1|2|3|4|...]     | slab 2: landing |           +-------------+           per warp
//                           +-----------------+
//               copying.cl       slabs.cl     instructions.cl                    storing.cl
//
// Slab 4 will take the slot of slab 1, once every warp has read that. The sums stay in registers until the last slab.
// They then pass through local memory, only so that neighbouring work-items store neighbouring values.
//
// This source makes two kernels, which are named after their instructions. They divide the work in three ways:
//
//                                         who copies       who multiplies and stores   how they keep in step
//     mma, or wgmma without COPIERS       every warp       every warp                  a barrier for each slab
//     wgmma with COPIERS, in 8 bits       the last warps   the others                  a barrier for each slab
//     wgmma with COPIERS, for floats      the last warps   the others                  two signals for each slot
//
// For mma, COPIERS, OVERLAP and SIGNALS are always 0, and REPEATS is 1. In 8 bits, QUANTIZED and TRANSPOSE_B are 1, and
// SWAPPED and HALF_PASSES are 0. The *epilogue* is what turns a sum into an output, such as a bias and an activation.
//
// With signals, the warps that multiply can be two *crews*, which take a work-group's tiles in turn from the one ring.
// The matrix units then work on through each epilogue:
//
//     crew 0    multiply tile 0 | store 0         | multiply tile 2 | store 2
//     crew 1                    | multiply tile 1 | store 1         | multiply tile 3 | store 3
//
// The tile is divided among *warps* of 32 work-items, or *lanes*. A warp sums MR x NR *fragments* of 16 x 8, and each
// lane holds four sums of each fragment. A *team* is the warps that run one instruction: four for wgmma, and one for
// mma. With wgmma, WARPS_M = 4, WARPS_N = 2, MR = 2 and NR = 3, the fragments belong to these warps:
//
//     0 0 0 4 4 4       warps 0 to 3 are a team, and one instruction sums their first 64 rows
//     1 1 1 5 5 5
//     2 2 2 6 6 6
//     3 3 3 7 7 7
//     0 0 0 4 4 4       a second instruction sums the next 64
//     ...               TILE_M = 128, and TILE_N = 48
//
// In a convolution, a row is an output pixel, and K runs over the filter's positions, its *taps*, and within each over
// DEPTH channels. A transposed one has a product for each *phase*, which ../../common/taps.cl explains. TAPS, DEPTH,
// PHASES, `place` and c_row come from ../rows/, whose source precedes this one in the program.
//
// Dimension 0 runs over tiles and phases, 1 over slices of K, and 2 over the COUNT / PHASES sets of phases.
//
// A config gives these macros, whose values search_space.py lists:
//
// WARPS_M, WARPS_N     a crew's warps, down and across the tile
// MR, NR               a warp's fragments, down and across
// KB                   the bytes of K in a slab: 64 or 128
// STAGES               the slots in the ring. It has nothing to do with a plan's stages, or with ../tiled/'s STAGED
// COPIERS              further warps that do all the copying; or 0, where the others do it
// OVERLAP              1: a slab's sums go on while the next slab's begin, which holds one more slot of the ring
// REPEATS              the tiles that a work-group computes. The next one's copies begin while one is stored
// CREWS                the crews: 1 or 2
// SPLIT                work-groups that divide K. They JOIN their sums, or else write them for add_partial_sums
// TRAYS                1: the sums leave by way of trays.cl, and not in passes
// FLIPPED              1: the instructions compute the transpose of a C of halves. See instructions.cl
// TENSOR_MAPS          1: the copy engine fetches B, and A too if it can. See tensor_maps.cl
// PATCH                0: each tap's rows of A are copied for it. Otherwise, in a convolution of stride 1, the *patch*
//                      of input that a tile reads through all its taps is copied once; geometry.cl draws it.
//                      In a config, PATCH is a flag, 0 or 1. As a macro it is the patch's count of rows, by which
//                      tiling.py replaces the 1. So `#if PATCH` asks whether, and `COPIES(PATCH)` how many
//
// launches.py, tiling.py and ../operands/ work out these:
//
// COUNT                the products
// WGMMA                1: teams multiply straight from local memory. 0: each warp does, by ldmatrix and mma.sync
// OPERAND, OPERAND_B   the types of A and B: f16, bf16, tf32, s8 or u8. Only their signs may differ
// OPERAND_BYTES        their size
// SWAPPED              1: the instructions compute the transpose of C. See instructions.cl
// CODES                1: B is records of 4-bit codes, which become halves in registers. See ../codes/records.cl
// WARP_N               a warp's columns, 8 * NR, as a number that can be part of an instruction's name
// WGMMA_OPERANDS       the text of wgmma's list of registers
// WGMMA_SUMS(s)        the constraints that bind the sums s to those registers
// STEPS                the steps of 32 bytes of K that are multiplied in each slab
// SIGNALS              1: copiers and the other warps signal each other, instead of meeting at barriers. See slabs.cl
// MAPS_A               1: A has a tensor map too
// JOIN                 1: the slices of K are added up within this launch. See joining.cl
// EARLY_ADDENDS        1: the sums start from the bias and the residual. See addends.cl
// HANDOVER             1: the copiers hand registers to the crews. A work-item then has COPIER_ or TEAM_REGISTERS
// GRID_ROWS            the rows that the tiles cover: M, or those of a patch's grid
// PITCH_H, PITCH_W     the size of that grid for each image; only with a PATCH
// A_OFFSET             uint, or ulong where A has more than 4 GiB
// PASS_N               the columns of a warp's sums that pass through local memory at a time
// HALF_PASSES          1: sums become finished halves before they pass, which halves that traffic
// VEC                  the columns that a work-item stores at once
//
// Local memory is one array: B's slots, then A's, then the signals or an 8-bit layer's constants. The passes reuse
// slots where they can. MemoryMap in tiling.py draws it. These are in bytes:
//
// LOCAL_BYTES          its size
// B_BYTES              the size of B's slots, which come first. A's follow them
// SUMS_AT              where the sums pass, or the trays are
// BIAS_AT              where each warp has its tray's bias
// MAPS_AT              where the tensor maps are drafted
// SIGNALS_AT           where the signals are
// COLUMNS_AT           where an 8-bit layer keeps each column's constants
// ROW_SUMS_AT          where it keeps each row's sum

#include "../product.cl"
#include "instructions.cl"
#include "geometry.cl"
#include "parameters.cl"
#include "row_bias.cl"
#include "copying.cl"
#if TENSOR_MAPS
#include "tensor_maps.cl"
#endif
#if JOIN
#include "joining.cl"
#endif
#include "addends.cl"
#include "storing.cl"
#include "slabs.cl"

// Work-groups go in bands of this many rows of tiles, so that those which run together share rows and columns in cache.
#define BAND 8
#define TILE_OF(repeat) (get_group_id(0) + (repeat) * get_num_groups(0))

// Sums and stores one tile. Every warp runs this: `copies` and `multiplies` say which parts are its own.
INLINE void compute_tile(OWN_PARAMETERS, local uchar *memory, uint repeat, bool copies, bool multiplies) {
  // The phases of one place in C are consecutive tiles, since they read the same input.
  const uint tile = TILE_OF(repeat);
  const uint place_in_c = tile / PHASES;
  const uint product = get_group_id(2) * PHASES + tile % PHASES;

  // The tile's corner is (m0, n0). Within a band, tiles go down before they go across. `band` is the band's first row
  // of tiles, and the last band may have fewer rows.
  const uint band = place_in_c / (BAND * TILES_N) * BAND;
  const uint in_band = place_in_c % (BAND * TILES_N);
  const uint band_rows = TILES_M % BAND == 0 || band + BAND <= TILES_M ? BAND : TILES_M % BAND;
  const int m0 = (band + in_band % band_rows) * TILE_M;
  const int n0 = in_band / band_rows * TILE_N;

  // `team` is the first row and column of this warp's team, within the tile.
  const int warp = uniform_value(get_local_id(0) / 32 % WARPS);
  const int2 unswapped = (int2)(warp % WARPS_M / TEAM * (TEAM * MR * 16), warp / WARPS_M * WARP_N);
  const int2 team = SWAPPED || FLIPPED ? unswapped.yx : unswapped;

#if PREFETCHES_RESIDUAL
  if (copies) prefetch_residual(M_ARGUMENT residual, product, m0, n0);
#endif
#if TRAYS
  if (multiplies && !FETCH_SLAB) fetch_addends(M_ARGUMENT EPILOGUE_ARGUMENTS memory, product, (int2)(m0, n0), team);
#endif
#if JOIN
  // Tiles are counted through all the products here.
  const uint joined_tile = get_group_id(2) * get_num_groups(0) + tile;
  if (get_local_id(0) == 0) PREFETCH_ARRIVALS(arrivals + joined_tile * WARPS);
#endif

#if ROW_BIAS
  float2 biases[MR];
  read_row_biases(biases, bias, m0 + team.x);
#endif

  SUM sums[MR][4 * NR];
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) sums[i][e] = 0;
#if EARLY_ADDENDS
  if (multiplies && SLICE == 0) start_from_addends(sums, M_ARGUMENT EPILOGUE_ARGUMENTS product, (int2)(m0, n0), team);
#endif
#if SIGNALS
  add_slabs_with_signals(sums, OWN_ARGUMENTS, memory, repeat, product, m0, n0, SLICE * SLABS, team, copies, multiplies);
#else
  add_slabs_with_barriers(sums, OWN_ARGUMENTS, memory, repeat, product, m0, n0, SLICE * SLABS, team, copies,
                          multiplies);
#endif

#if WARPS_MAY_PART
  if (!multiplies) return;
#endif
  UNROLL for (int i = 0; i < MR; i++) UNROLL for (int e = 0; e < 4 * NR; e++) SETTLE(sums[i][e]);
#if ROW_BIAS
  add_row_biases(sums, biases);
#endif
#if JOIN
  if (!join_slices(sums, parts, arrivals, joined_tile, memory, multiplies)) return;
#endif
  store_tile(sums, OWN_ARGUMENTS, memory, repeat, product, (int2)(m0, n0), team, multiplies);
}

INLINE void compute_tiles(OWN_PARAMETERS, local uchar *memory, bool copies, bool multiplies) {
#if TENSOR_MAPS
  if (multiplies) write_maps(M_ARGUMENT a, b, maps, memory);
#endif

#if REPEATS > 1
  // The crews take the tiles in turn. Where warps cannot part, each goes idly through the other crew's tiles too.
  const uint crew = CREWS > 1 && multiplies ? uniform_value(get_local_id(0) / 32 / WARPS) : 0;
#if WARPS_MAY_PART
  ROLLED for (uint repeat = crew; TILE_OF(repeat) < TILES_M * TILES_N * PHASES; repeat += multiplies ? CREWS : 1)
    compute_tile(OWN_ARGUMENTS, memory, repeat, copies, multiplies);
#else
  ROLLED for (uint repeat = 0; TILE_OF(repeat) < TILES_M * TILES_N * PHASES; repeat++)
    compute_tile(OWN_ARGUMENTS, memory, repeat, copies, multiplies && repeat % CREWS == crew);
#endif
#else
  compute_tile(OWN_ARGUMENTS, memory, 0, copies, multiplies);
#endif

  if (SIGNALS && copies) FINISH_COPIES();
}

// ptxas ignores a HANDOVER in a kernel that states its size. An option limits its registers instead.
#if HANDOVER
#define GROUP_SIZE
#else
#define GROUP_SIZE __attribute__((reqd_work_group_size(32 * (CREWS * WARPS + COPIERS), 1, 1)))
#endif

kernel GROUP_SIZE void product(OWN_PARAMETERS) {
  local uint4 chunks[LOCAL_BYTES / 16] __attribute__((aligned(1024)));
  local uchar *memory = UNIFORM_POINTER(chunks);
  OPEN_UNITS();
#if SIGNALS
  start_signals(memory);
#endif

  // The copiers are the last warps.
  const bool multiplies = !COPIERS || get_local_id(0) / 32 < CREWS * WARPS;
#if WARPS_MAY_PART
  // Apart, each kind of warp has all the registers to itself.
  if (multiplies) {
    TAKE_REGISTERS();
    compute_tiles(OWN_ARGUMENTS, memory, !COPIERS, true);
  } else {
    GIVE_REGISTERS();
    compute_tiles(OWN_ARGUMENTS, memory, true, false);
  }
#else
  compute_tiles(OWN_ARGUMENTS, memory, !COPIERS || !multiplies, multiplies);
#endif
}

#if SECOND_LAUNCH
// partial[SPLIT, COUNT, M, N] -> c. A work-item adds up the slices of one vector of C, and applies the epilogue.
kernel void add_partial_sums(M_PARAMETER const global float *restrict partial,
                             EPILOGUE_PARAMETERS global C_TYPE *restrict c) {
  const int at = get_global_id(0), n = at % CEIL_DIV(N, VEC) * VEC;
  const int m = at / CEIL_DIV(N, VEC) % M;
  const int product = at / (CEIL_DIV(N, VEC) * M);
  if (product >= COUNT) return;

  sumv sums = 0;
  UNROLL for (int slice = 0; slice < SPLIT; slice++)
    sums += AS_VECTOR(SUM, LOAD_AS(float, VEC, partial + PARTIAL_ROW(slice, product, m) + n, LANES(VEC, n, N),
                                   N % VEC == 0));
  store_sums(sums, EPILOGUE_ARGUMENTS c, product, c_row(M_ARGUMENT product, m), n);
}
#endif
