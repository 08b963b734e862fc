// The rings of K and V, and how the warps keep in step. matrix_units.cl lists the macros.
//
// A slot may be multiplied only once its copies have landed, and overwritten only once every warp has read it. There
// are two ways to keep that order: signals, and barriers. A step calls the functions of both, and the other way's do
// nothing.

#if COPIERS && WARPS_MAY_PART
#define SIGNALS 1
#else
#define SIGNALS 0
#endif

enum { KEYS_RING, VALUES_RING };
#define SLOT_AT(ring, turn) \
  (((ring) == KEYS_RING ? KEYS_AT : VALUES_AT) + (turn) % STAGES * (BLOCK_KEYS * PADDED_SIZE * 2))

// Each slot has two signals: that its copies have landed, and that it has been read.
#define COPIED_SIGNAL(ring, turn) ((local ulong *)(memory + SIGNALS_AT) + (ring) * STAGES + (turn) % STAGES)
#define READ_SIGNAL(ring, turn) (COPIED_SIGNAL(ring, turn) + 2 * STAGES)
// Each slot of Q has one: that its tile's rows have been stored.
#define STORED_SIGNAL(repeat) (COPIED_SIGNAL(0, 0) + 4 * STAGES + (uint)(repeat) % 2)

INLINE void fill_slot(const Tile *tile, local uchar *memory, int ring, int block) {
  if (block < 0 || block >= tile->blocks) return;
  const uint turn = TURN(tile, block);
  if (SIGNALS && turn >= STAGES) AWAIT_READ(READ_SIGNAL(ring, turn), turn / STAGES - 1);
  copy_block(tile, memory + SLOT_AT(ring, turn), ring == KEYS_RING ? tile->k : tile->v, block);
  if (SIGNALS) SIGNAL_COPIED(COPIED_SIGNAL(ring, turn));
}

// Starts the copies of what a step reads.
INLINE void copy_step(const Tile *tile, local uchar *memory, int step) {
  fill_slot(tile, memory, KEYS_RING, step);
  fill_slot(tile, memory, VALUES_RING, step - LOOKAHEAD);
}

#if SIGNALS

// The copiers and each team go at their own pace, and wait only for the slot that they need next.

INLINE void start_signals(local uchar *memory) {
  const int slot = get_local_id(0);
  if (slot < 2 * STAGES) START_SIGNAL(COPIED_SIGNAL(0, 0) + slot, THREADS);
  if (slot < 2 * STAGES + 2) START_SIGNAL(READ_SIGNAL(0, 0) + slot, WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
}

// A signal covers all of a work-item's copies so far, so that of K's first block covers Q.
INLINE void run_copiers(INPUT_PARAMETERS, local uchar *memory) {
  FOR_TILES(tile) {
    if (tile.repeat >= 2) AWAIT_READ(STORED_SIGNAL(tile.repeat), (uint)tile.repeat / 2 - 1);
    copy_queries(&tile, memory);
    ROLLED for (int step = 0; step < tile.blocks + LOOKAHEAD; step++) copy_step(&tile, memory, step);
  }
  FINISH_COPIES();
}

INLINE void await_block(local uchar *memory, int ring, uint turn) {
  AWAIT_COPIED(COPIED_SIGNAL(ring, turn), turn / STAGES, true);
}
INLINE void await_queries(const Tile *tile, local uchar *memory) { await_block(memory, KEYS_RING, TURN(tile, 0)); }
INLINE void free_block(local uchar *memory, int ring, uint turn) { SIGNAL_READ(READ_SIGNAL(ring, turn), true); }

INLINE void end_tile(const Tile *tile, local uchar *memory) {
  WARP_BARRIER();
  SIGNAL_READ(STORED_SIGNAL(tile->repeat), true);
}

#define fill_ring(tile, memory) (void)0
#define begin_step() (void)0
#define copy_ahead(tile, memory, step) (void)0

#else

// All warps meet at one barrier for each step. It says both that this step's blocks have landed and that the previous
// step's have been read, so the next copies may take their slots. Each step's copies are one batch, even if an empty
// one, so that a wait can count batches.
#define COPIES (!COPIERS || IS_DOUBLE)

INLINE void fill_ring(const Tile *tile, local uchar *memory) {
  if (COPIES) copy_queries(tile, memory);
  COMMIT_COPIES();
  ROLLED for (int step = 0; step < STAGES - 1; step++) {
    if (COPIES) copy_step(tile, memory, step);
    COMMIT_COPIES();
  }
}

INLINE void await_queries(const Tile *tile, local uchar *memory) {
  AWAIT_COPIES(STAGES - 1);
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void begin_step(void) {
  AWAIT_COPIES(STAGES - 2);
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void copy_ahead(const Tile *tile, local uchar *memory, int step) {
  if (COPIES) copy_step(tile, memory, step + STAGES - 1);
  COMMIT_COPIES();
}

INLINE void end_tile(const Tile *tile, local uchar *memory) { barrier(CLK_LOCAL_MEM_FENCE); }

#define await_block(memory, ring, turn) (void)0
#define free_block(memory, ring, turn) (void)0

#endif

// Barrier 0 is the work-group's. Each team has two more: one for its turn, and one for itself. The teams
// together have the last.
#define TEAMS (WARPS / TEAM)
#define TURN_BARRIER(team) (1 + (team) % TEAMS)
#define TEAM_BARRIER(team) (1 + TEAMS + (team))
#define JOIN_BARRIER (1 + 2 * TEAMS)

// A team's turn begins when it and the team before it have both reached its barrier. The last team gives the first its
// first turn, and the first takes one more than it uses, so that no barrier is left half full.
INLINE void take_turn(int warp) {
  if (TURNS) MEET(TURN_BARRIER(warp / TEAM), 2 * 32 * TEAM);
}
INLINE void pass_turn(int warp) {
  if (TURNS) PASS_BY(TURN_BARRIER(warp / TEAM + 1), 2 * 32 * TEAM);
}
INLINE void open_turns(int warp) {
  if (TURNS && SIGNALS && warp / TEAM == TEAMS - 1) pass_turn(warp);
}
INLINE void close_turns(int warp) {
  if (TURNS && SIGNALS && warp / TEAM == 0) take_turn(warp);
}
