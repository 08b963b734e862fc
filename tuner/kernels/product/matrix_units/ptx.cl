// The instructions that instructions.cl lists, as inline PTX for NVIDIA's compiler.

#define WORD_s8 s32
#define WORD_u8 u32
INLINE uint add_bytes(uint word, uint sum) {
  asm("dp4a." TEXT(PASTE(WORD_, OPERAND)) ".u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
  return sum;
}

// Reads one step of a SWAPPED first operand's fragment, which would be `at` were it stored along K.
INLINE uint4 load_pairs(const local uchar *memory, uint at, int step) {
#if CODES
  return load_codes(RECORD_AT(memory, at), get_local_id(0) % 32, step);
#else
  const uint place = IN_SQUARES(paired_column(at / KB), (uint)get_local_id(0) % 4);
  memory += step * 8 * KB;
  return (uint4)(*(const local uint2 *)(memory + SWIZZLED(place)),
                 *(const local uint2 *)(memory + SWIZZLED(place + 4 * KB)));
#endif
}

#if WGMMA

// wgmma's flags say to add to the sums, then not to negate either operand, and then whether to transpose each. A type
// has only those that apply to it, and an operand in registers cannot be transposed.
#if CODES
#define WGMMA_FLAGS "1, 1, 1, 0;"
#elif OPERAND_BYTES == 1
#define WGMMA_FLAGS "1;"
#elif OPERAND_BYTES == 2
#define WGMMA_FLAGS "1, 1, 1, 0, 1 - " TEXT(TRANSPOSE_B) ";"
#else
#define WGMMA_FLAGS "1, 1, 1;"
#endif
#define INSTRUCTION \
  "wgmma.mma_async.sync.aligned.m64n" TEXT(WARP_N) STEP_NAME TYPES " " WGMMA_OPERANDS ", " WGMMA_FLAGS
#define COLUMNS_FOR(step) "l"(columns + B_PLACE(0, step * 32 / OPERAND_BYTES) / 16)

// Starts a slab's steps from `first` to before `stop`. `a` and `b` are where the team's first rows of the two operands
// would be without the swizzle.
INLINE void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const ulong columns = descriptor(memory + b, SLAB_K * KB);
#if SWAPPED
  // Two steps are under way at a time. With more, the registers run out, and the compiler waits after each.
  UNROLL for (int step = first; step < stop; step++) {
    uint4 rows[MR];
    UNROLL for (int i = 0; i < MR; i++)
      rows[i] = load_pairs(memory, a + i * FRAGMENT_STEP + get_local_id(0) / 32 % TEAM * 16 * KB, step);
    BEGIN_SUMS();
    UNROLL for (int i = 0; i < MR; i++)
      asm volatile(INSTRUCTION : WGMMA_SUMS(sums[i])
                   : "r"(rows[i].x), "r"(rows[i].y), "r"(rows[i].z), "r"(rows[i].w), COLUMNS_FOR(step) : "memory");
    COMMIT_SUMS();
    AWAIT_SUMS(1);
  }
#else
  const ulong rows = descriptor(memory + a, SLAB_K * KB);
  BEGIN_SUMS();
  UNROLL for (int step = first; step < stop; step++) UNROLL for (int i = 0; i < MR; i++)
    asm volatile(INSTRUCTION : WGMMA_SUMS(sums[i])
                   : "l"(rows + (i * FRAGMENT_STEP + step * 32) / 16), COLUMNS_FOR(step) : "memory");
  COMMIT_SUMS();
#endif
}

#else

// Does what wgmma's form above does, through registers, and has finished when it returns.
INLINE void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  // The rows of each operand whose addresses this lane gives to ldmatrix. Under the swizzle, a step along one is an
  // XOR.
  const int lane = get_local_id(0) % 32;
  const int own = SWIZZLED(a + lane % 16 * KB + lane / 16 * 16);
  b = SWIZZLED(b + (ALONG_K ? (lane % 8 + lane / 16 * 8) * KB + lane / 8 % 2 * 16
                            : lane % 16 * KB + lane / 16 * 16));

  UNROLL for (int step = first; step < stop; step++) {
    uint4 rows[MR];
    UNROLL for (int i = 0; i < MR; i++)
      rows[i] = SWAPPED ? load_pairs(memory, a + i * FRAGMENT_STEP, step)
                        : load_fragments(memory + (own ^ step * 32) + i * FRAGMENT_STEP, false);

    // One read gives the columns of two fragments.
    UNROLL for (int j = 0; j < NR; j += 2) {
      const int at = B_PLACE(j * 8, step * 32 / OPERAND_BYTES);
      const uint4 columns = load_fragments(memory + (b ^ at % KB) + at / KB * KB, !ALONG_K);
      UNROLL for (int i = 0; i < MR; i++) {
        multiply_fragments(sums[i] + 4 * j, rows[i], columns.lo);
        multiply_fragments(sums[i] + 4 * j + 4, rows[i], columns.hi);
      }
    }
  }
}

#endif
