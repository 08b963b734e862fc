// The loop over a tile's slabs, which keeps the copies ahead of the multiplications. matrix_units.cl lists the macros.
//
// A slot may be multiplied only once its copies have landed, and overwritten only once every warp has read it. There
// are two ways to keep that order, with a loop for each: signals, and barriers.

// Multiplies the steps of a slab from `first` to before `stop`. The warp's team starts at `team` in the tile.
INLINE void multiply_slab(SUM sums[MR][4 * NR], const local uchar *memory, int2 team, cursor at, int first, int stop) {
  const int a = A_AT(at) + (team.x + tap_rows(at.tap)) * KB;
  if (SWAPPED) multiply(sums, memory + B_AT(at), team.y * KB, a - B_AT(at), first, stop);
  else if (FLIPPED) multiply(sums, memory, B_AT(at) + team.y * KB, a, first, stop);
  else multiply(sums, memory, a, B_AT(at) + team.y * KB, first, stop);
}

// Either loop adds all of a tile's slabs to the sums. Every warp runs it, to copy, to multiply, or both.
// `first` is the first slab of this work-group's slice of K.
#define TILE_PARAMETERS                                                                                           \
  SUM sums[MR][4 * NR], OWN_PARAMETERS, local uchar *memory, uint repeat, int product, int m0, int n0, int first, \
      int2 team, bool copies, bool multiplies
#define COPY_SLAB(at, parts) copy_slab(M_ARGUMENT a, b, memory, rows, product, m0, n0, first, at, zero, parts)

#if SIGNALS

// Each slot has two signals: that its copies have landed, and that it has been read. Each crew has one more: that it
// has started the last slab of its tile.
#define COPIED_SIGNAL(slot) ((local ulong *)(memory + SIGNALS_AT) + (slot))
#define READ_SIGNAL(slot) COPIED_SIGNAL(STAGES + (slot))
#define CREW_SIGNAL(repeat) COPIED_SIGNAL(2 * STAGES + (repeat) % CREWS)

// A warp sets up one signal at a time, however many of its lanes take part. So all warps share the work.
INLINE void start_signals(local uchar *memory) {
  const uint warp = uniform_value(get_local_id(0) / 32);
  const uint count = 2 * STAGES + (CREWS > 1 ? CREWS : 0);
  if (is_elected()) UNROLL for (uint first = 0; first < count; first += CREWS * WARPS + COPIERS) {
    const uint signal = first + warp;
    if (signal < count) START_SIGNAL(COPIED_SIGNAL(signal), signal < STAGES ? THREADS : WARPS);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Waits until a slab's slots are free, and starts its copies.
INLINE void fill_slots(OWN_PARAMETERS, local uchar *memory, const place *rows, int product, int m0, int n0, int first,
                       cursor at, bool is_first_warp) {
  // A copy overwrites the slab of the round before. Crews may free slots out of order, so no slot's wait is left out.
  if (at.round > 0) AWAIT_READ(READ_SIGNAL(at.slot), at.round - 1);

  // A patch overwrites the last but one, whose last reader is TAPS + 1 turns older. That may be later still.
  const int reader = at.round * STAGES + at.slot - (TAPS + 1);
  if (PATCH && TAPS + 1 < STAGES && at.tap == 0 && reader >= 0)
    AWAIT_READ(READ_SIGNAL((uint)reader % STAGES), (uint)reader / STAGES);

  const uint zero = 0;
#if TENSOR_MAPS
  const bool has_maps = at.round > 0;
  if (has_maps && is_first_warp && is_elected())
    copy_boxes(M_ARGUMENT a, b, maps, memory, COPIED_SIGNAL(at.slot), product, m0, n0, first, at);
  if (!has_maps || !MAPS_A) COPY_SLAB(at, has_maps ? COPYING | ONLY_A : COPYING);
#else
  COPY_SLAB(at, COPYING);
#endif
  SIGNAL_COPIED(COPIED_SIGNAL(at.slot));
}

// The slabs in one turn of the loop. Where they are a patch's taps, each one's offsets are constants.
#define RUN (PATCH && TAPS <= 9 ? TAPS : 1)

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
  const uint copier = TENSOR_MAPS && copies ? uniform_value(get_local_id(0) / 32 % COPIERS) : 0;

  // A wait can only tell a signal's round from the one before, so a crew must not look at the ring too early.
  if (CREWS > 1 && multiplies && repeat > 0) AWAIT_READ(CREW_SIGNAL(repeat - 1), (repeat - 1) / CREWS);

  cursor at = cursor_at(0, repeat);
  uint previous_slot = 0;
  ROLLED for (uint run = 0; run < SLABS / RUN; run++) {
    UNROLL_ON_UNITS for (uint tap = 0; tap < RUN; tap++) {
      if (RUN > 1) at.tap = tap;
      if (copies) fill_slots(OWN_ARGUMENTS, memory, rows, product, m0, n0, first, at, copier == 0);

      // What the copy engine has written needs no fence.
      AWAIT_SLOT(COPIED_SIGNAL(at.slot), at.round, multiplies, !(MAPS_A && at.round > 0));
      if (multiplies) {
        // Without OVERLAP, wait for this slab's sums, and free its slot. With it, leave them running, and free the
        // previous slab's slot. SWAPPED steps each wait for the one before, so one step is enough to free that slot.
        const int early_steps = SWAPPED && OVERLAP ? 1 : STEPS;
        multiply_slab(sums, memory, team, at, 0, early_steps);
        if (CREWS > 1) SIGNAL_READ(CREW_SIGNAL(repeat), at.slab == SLABS - 1);
        AWAIT_SUMS(OVERLAP);
        SIGNAL_READ(READ_SIGNAL(OVERLAP ? previous_slot : at.slot), at.slab >= OVERLAP);
        if (early_steps < STEPS) multiply_slab(sums, memory, team, at, early_steps, STEPS);
      }
      previous_slot = at.slot;
      at = next_cursor(at);
    }

#if TRAYS
    if (multiplies && FETCH_SLAB && run == FETCH_SLAB)
      fetch_addends(M_ARGUMENT EPILOGUE_ARGUMENTS memory, product, (int2)(m0, n0), team);
#endif
  }

  if (multiplies) AWAIT_SUMS(0);
  if (multiplies && OVERLAP) SIGNAL_READ(READ_SIGNAL(previous_slot), true);
  // After a work-group's only tile, the sums may go out through the ring's memory.
  if (REPEATS == 1 && SUMS_AT == 0 && !SWAPPED) barrier(CLK_LOCAL_MEM_FENCE);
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
    if (copies && slab < SLABS) COPY_SLAB(cursor_at(slab, 0), COPYING);
    if (copies) COMMIT_COPIES();
  }
#if QUANTIZED
  if (copies) fetch_columns(EPILOGUE_ARGUMENTS COLUMNS_OF(repeat), product, n0);
  UNROLL for (int slab = 0; slab < AHEAD; slab++) if (copies && slab < SLABS) COPY_SLAB(cursor_at(slab, 0), PADDING);
#endif

  ROLLED for (uint slab = 0; slab < SLABS; slab++) {
    const cursor at = cursor_at(slab, 0);
    if (copies) AWAIT_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);

    // wgmma runs by itself while the copies are issued; mma.sync would hold them up.
    if (multiplies && WGMMA) multiply_slab(sums, memory, team, at, 0, STEPS);
    if (copies && slab + AHEAD < SLABS) COPY_SLAB(cursor_at(slab + AHEAD, 0), COPYING | PADDING);
    if (copies) COMMIT_COPIES();
#if QUANTIZED
    if (copies && at.tap == 0) add_rows(row_sums, memory + A_AT(at), zero);
#endif
    if (multiplies && !WGMMA) multiply_slab(sums, memory, team, at, 0, STEPS);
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
