// The loop over a tile's slabs, which keeps the copies ahead of the multiplications. matrix_units.cl lists the macros.
//
// A slot may be multiplied only once its copies have landed, and overwritten only once every warp has read it. There
// are two ways to keep that order, with a loop for each: signals, and barriers.

// Multiplies the steps of a slab from `first` to before `stop`. The warp's team starts at `team` in the tile.
INLINE void multiply_slab(SUM sums[MR][4 * NR], const local uchar *memory, int2 team, uint slab, uint turn, int first,
                          int stop) {
  const int a = A_AT(turn) + (team.x + tap_rows(slab % TAPS)) * KB;
  if (SWAPPED) multiply(sums, memory + B_AT(turn), team.y * KB, a - B_AT(turn), first, stop);
  else multiply(sums, memory, a, B_AT(turn) + team.y * KB, first, stop);
}

// Each slot has two signals: that its copies have landed, and that it has been read.
#define COPIED_SIGNAL(turn) ((local ulong *)(memory + SIGNALS_AT) + (turn) % STAGES)
#define READ_SIGNAL(turn) (COPIED_SIGNAL(turn) + STAGES)

INLINE void start_signals(local uchar *memory) {
  const int stage = get_local_id(0);
  if (stage < STAGES) START_SIGNAL(COPIED_SIGNAL(stage), THREADS);
  if (stage < STAGES) START_SIGNAL(READ_SIGNAL(stage), WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Either loop adds all of a tile's slabs to the sums. Every warp runs it, to copy, to multiply, or both.
// `first` is the first slab of this work-group's slice of K.
#define TILE_PARAMETERS                                                                                        \
  SUM sums[MR][4 * NR], M_PARAMETER const global A_TYPE *restrict a, const global B_TYPE *restrict b,          \
      EPILOGUE_PARAMETERS local uchar *memory, uint repeat, int product, int m0, int n0, int first, int2 team, \
      bool copies, bool multiplies
#define COPY_SLAB(slab, turn, parts) copy_slab(a, b, memory, rows, product, m0, n0, first, slab, turn, zero, parts)

#if SIGNALS

// Copiers and multiplying warps each go at their own pace, and wait only for the slot that they need next. The ring
// runs on from one tile to the next, so the copiers fill it while the others store their sums. With STAGES = 3:
//
//     copiers   copy 0   copy 1   copy 2   (wait)   copy 3   (wait)   copy 4
//                       | copied                   ^ read            ^ read
//                       v                          |                 |
//     others    (wait)   multiply 0 ---------------+ multiply 1 -----+ multiply 2
INLINE void add_slabs_with_signals(TILE_PARAMETERS) {
  place rows[KEPT_ROWS];
  PLACE_COPIED_ROWS(rows)
  const uint zero = X_ZERO;

  ROLLED for (uint slab = 0; slab < SLABS; slab++) {
    const uint turn = repeat * SLABS + slab;
    // A copy overwrites the slab that is `behind` turns older, and a patch overwrites the last but one.
    // That patch's last reader is TAPS + 1 turns older.
    const uint behind = PATCH && slab % TAPS == 0 ? min(STAGES, TAPS + 1) : STAGES;
    if (copies) {
      if (turn >= behind) AWAIT_READ(READ_SIGNAL(turn - behind), (turn - behind) / STAGES);
      COPY_SLAB(slab, turn, COPYING);
      SIGNAL_COPIED(COPIED_SIGNAL(turn));
    }

    AWAIT_COPIED(COPIED_SIGNAL(turn), turn / STAGES, multiplies);
    if (multiplies) {
      // Without OVERLAP, wait for this slab's sums, and free its slot. With it, leave them running, and free the
      // previous slab's slot. SWAPPED steps each wait for the one before, so one step is enough to free that slot.
      const int early_steps = SWAPPED && OVERLAP ? 1 : STEPS;
      multiply_slab(sums, memory, team, slab, turn, 0, early_steps);
      AWAIT_SUMS(OVERLAP);
      SIGNAL_READ(READ_SIGNAL(turn - OVERLAP), slab >= OVERLAP);
      if (early_steps < STEPS) multiply_slab(sums, memory, team, slab, turn, early_steps, STEPS);
    }
  }

  if (multiplies) AWAIT_SUMS(0);
  if (multiplies && OVERLAP) SIGNAL_READ(READ_SIGNAL((repeat + 1) * SLABS - 1), true);
  // After a work-group's only tile, the sums go out through the ring's memory.
  if (REPEATS == 1) barrier(CLK_LOCAL_MEM_FENCE);
}

#else

// The slabs that are on their way while one is multiplied.
#define AHEAD (STAGES - 1 - OVERLAP)

// All warps meet at one barrier for each slab. It says both that this slab has landed and that the oldest has been
// read, so the next copy may take that one's slot. Each tile starts the ring afresh. With STAGES = 3 and no OVERLAP,
// and with each | for a barrier:
//
//     copy 0, copy 1 | copy 2       | copy 3       | copy 4       | ...
//                    | multiply 0   | multiply 1   | multiply 2   |
INLINE void add_slabs_with_barriers(TILE_PARAMETERS) {
  place rows[KEPT_ROWS];
  PLACE_COPIED_ROWS(rows)
  const uint zero = X_ZERO;
#if QUANTIZED
  uint row_sums[SUMMED_ROWS] = {0};
#endif

  // Fill the ring. Each slab's copies are one batch, even if an empty one, so that a wait can count batches.
  UNROLL for (int slab = 0; slab < AHEAD; slab++) {
    if (copies && slab < SLABS) COPY_SLAB(slab, slab, COPYING);
    if (copies) COMMIT_COPIES();
  }
#if QUANTIZED
  if (copies) fetch_columns(EPILOGUE_ARGUMENTS COLUMNS_OF(repeat), product, n0);
  UNROLL for (int slab = 0; slab < AHEAD; slab++) if (copies && slab < SLABS) COPY_SLAB(slab, slab, PADDING);
#endif

  ROLLED for (uint slab = 0; slab < SLABS; slab++) {
    if (copies) AWAIT_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);

    // wgmma runs by itself while the copies are issued; mma.sync would hold them up.
    if (multiplies && WGMMA) multiply_slab(sums, memory, team, slab, slab, 0, STEPS);
    if (copies && slab + AHEAD < SLABS) COPY_SLAB(slab + AHEAD, slab + AHEAD, COPYING | PADDING);
    if (copies) COMMIT_COPIES();
#if QUANTIZED
    if (copies && (!PATCH || slab % TAPS == 0)) add_rows(row_sums, memory + A_AT(slab), zero);
#endif
    if (multiplies && !WGMMA) multiply_slab(sums, memory, team, slab, slab, 0, STEPS);
    if (multiplies) AWAIT_SUMS(OVERLAP);
  }

#if QUANTIZED
  UNROLL for (int i = 0; i < SUMMED_ROWS; i++)
    if (copies && COPIER_ID + i * THREADS < A_ROWS)
      ((local uint *)(memory + ROW_SUMS_AT))[COPIER_ID + i * THREADS] = row_sums[i];
#endif
  // The sums go out through the ring's memory, so every warp must have finished with it.
  if (multiplies) AWAIT_SUMS(0);
  barrier(CLK_LOCAL_MEM_FENCE);
}

#endif
