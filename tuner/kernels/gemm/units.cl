// The matrix units' instructions, each as PTX for NVIDIA's compiler and as a portable twin for any other. The twins
// give each work-item the same sums from the same local memory, so the code above them can be tested on a CPU.
//
// WGMMA          1: four warps multiply together, straight from local memory. 0: each warp does, by ldmatrix and mma.sync
// OPERAND        f16, bf16, tf32, s8 or u8. OPERAND_BYTES is its size, and OPERAND_B that of B, whose sign may differ
// KB             the bytes of K in a row of local memory: 64 or 128. STEPS of 32 bytes each are multiplied
// MR, NR         a warp sums MR tiles of 16 rows by NR tiles of 8 columns
// WGMMA_OPERANDS, WGMMA_SUMS(s)   generated: the instruction's registers, and their constraints
//
// A row of B in local memory is a column's slab of K. Without TRANSPOSE_B, B runs along N: each square of SLAB_K columns
// by SLAB_K of K is then stored the other way round. The instructions can transpose halves, but not tf32.
//
// SWAPPED        1: B is tf32 and runs along N, so the instructions compute the transpose of C. B is then their first
//                operand, which registers can hold in any order, and A is their second. KB is 128
//
// sums[i][4 * j + e] is the instructions' row lane / 4 + e / 2 * 8 of tile i, and their column 8 * j + lane % 4 * 2 + e % 2.

#if QUANTIZED
#define SUM uint
#define SUM_REGISTER "+r"
#else
#define SUM float
#define SUM_REGISTER "+f"
#endif
#define TEAM (WGMMA ? 4 : 1)
#define SLAB_K (KB / OPERAND_BYTES)
#define IN_SQUARES(n, k) (((n) / SLAB_K * SLAB_K + (k)) * KB + (n) % SLAB_K * OPERAND_BYTES)
// These two describe the instructions' second operand.
#define ALONG_K (TRANSPOSE_B || SWAPPED)
#define B_PLACE(n, k) (ALONG_K ? (n) * KB + (k) * OPERAND_BYTES : IN_SQUARES(n, k))
#define TILE_STEP (TEAM * 16 * KB)
// A 16-byte chunk's place in its row is XORed with bits of its address, so that eight rows fall on different banks.
#define SWIZZLED(at) ((at) ^ ((at) >> 3 & (KB - 16)))

// Where SWAPPED, a lane's two rows of the tile that starts at `first` stand for this column of B and the next. Two tiles
// share 32 columns, in an order that spreads a warp's reads over all banks.
INLINE uint paired_column(uint first) {
  const uint row = get_local_id(0) % 32 / 4;
  return first / 32 * 32 + first % 32 / 2 + row / 2 % 2 * 16 + row / 4 * 4 + row % 2 * 2;
}

#ifdef __NV_CL_C_VERSION

// Warps may meet at a barrier from different places in the code, and go on after others have returned.
#define WARPS_MAY_PART 1
#define TEXT_(word) #word
#define TEXT(word) TEXT_(word)
#define ADDRESS(p) ((uint)(size_t)(p))
#if OPERAND_BYTES == 1
#define STEP_AND_TYPES "k32"
#define WGMMA_FLAGS "1;"
#elif OPERAND_BYTES == 2
#define STEP_AND_TYPES "k16"
#define WGMMA_FLAGS "1, 1, 1, 0, 1 - " TEXT(TRANSPOSE_B) ";"
#else
#define STEP_AND_TYPES "k8"
#define WGMMA_FLAGS "1, 1, 1;"
#endif
#if QUANTIZED
#define SUM_NAME ".s32"
#else
#define SUM_NAME ".f32"
#endif
#define TYPES SUM_NAME "." TEXT(OPERAND) "." TEXT(OPERAND_B)

// No build option admits wgmma, but PTX lets a later .target directive widen the first.
#if WGMMA
#define OPEN_UNITS() asm volatile(".target sm_90a")
#else
#define OPEN_UNITS()
#endif

// Returns a value that the whole warp shares. The compiler then keeps it in a register of the warp's, and works it out once.
INLINE uint uniform_value(uint value) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(value));
  return value;
}
#define UNIFORM_POINTER(p) ((local uchar *)(size_t)uniform_value(ADDRESS(p)))

// It writes zeros, and reads nothing, where the chunk is not present.
INLINE void copy_chunk(local uchar *to, const global void *from, bool is_present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(ADDRESS(to)), "l"(from), "r"(is_present ? 16 : 0) : "memory");
}

// It leaves the chunk as it is, instead.
INLINE void copy_present(local uchar *to, const global void *from, bool is_present) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16;}"
               ::"r"(ADDRESS(to)), "l"(from), "r"((int)is_present) : "memory");
}

#define WORD_s8 s32
#define WORD_u8 u32
INLINE uint add_bytes(uint word, uint sum) {
  asm("dp4a." TEXT(PASTE(WORD_, OPERAND)) ".u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
  return sum;
}

INLINE void store_halves(float2 pair, local ushort *to) {
  uint word;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(pair.x), "f"(pair.y));
  *(local uint *)to = word;
}

#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")
#define WARP_BARRIER() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

// Where SWAPPED, it reads one step of the first operand's tile that would be `at`, were it stored along K.
INLINE uint4 load_pairs(const local uchar *memory, uint at, int step) {
  const uint place = IN_SQUARES(paired_column(at / KB), (uint)get_local_id(0) % 4);
  memory += step * 8 * KB;
  return (uint4)(*(const local uint2 *)(memory + SWIZZLED(place)), *(const local uint2 *)(memory + SWIZZLED(place + 4 * KB)));
}

// A signal is complete once `count` have given it, and then begins its next round. Each copier gives one when its copies
// land, and each warp that multiplies gives one when it has read them.
#define START_SIGNAL(signal, count) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(ADDRESS(signal)), "n"(count) : "memory")
#define SIGNAL_COPIED(signal) asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(ADDRESS(signal)) : "memory")
// It takes a condition, since a branch between two steps of a slab makes the compiler wait after each.
#define SIGNAL_READ(signal, is_due)                                                           \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}" \
               ::"r"(ADDRESS(signal)), "r"((int)((is_due) & (get_local_id(0) % 32 == 0))) : "memory")
#define AWAIT_READ(signal, round)                                                                        \
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" \
               ::"r"(ADDRESS(signal)), "r"((round) % 2) : "memory")
#define AWAIT_COPIED(signal, round, multiplies) \
  if (multiplies) { AWAIT_READ(signal, round); asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
#define FINISH_COPIES() asm volatile("cp.async.wait_all;" ::: "memory")

#if WGMMA

#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(pending) : "memory")
#define AWAIT_SUMS(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")
// The compiler does not know that the wait writes the sums, and could read one before it.
#define SETTLE(sum) asm volatile("" : SUM_REGISTER(sum)::"memory")

// The fields are the address, the bytes of a square, those of eight rows, and the swizzle.
INLINE ulong descriptor(const local uchar *p) {
  return upsample((KB == 128 ? 1u : 2u) << 30 | 8 * KB / 16, SLAB_K * KB / 16 << 16 | (ADDRESS(p) & 0x3FFFF) >> 4);
}

#define BEGIN_SUMS() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_SUMS() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define INSTRUCTION "wgmma.mma_async.sync.aligned.m64n" TEXT(WARP_N) STEP_AND_TYPES TYPES " " WGMMA_OPERANDS ", " WGMMA_FLAGS
#define COLUMNS_FOR(step) "l"(columns + B_PLACE(0, step * 32 / OPERAND_BYTES) / 16)

// `a` and `b` are where the team's first rows of the two operands would be without the swizzle. It takes the steps from
// `first` to before `stop`.
INLINE void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const ulong columns = descriptor(memory + b);
#if SWAPPED
  // Two steps are under way at a time. With more, the registers run out, and the compiler waits after each.
  UNROLL for (int step = first; step < stop; step++) {
    uint4 rows[MR];
    UNROLL for (int i = 0; i < MR; i++) rows[i] = load_pairs(memory, a + i * TILE_STEP + get_local_id(0) / 32 % TEAM * 16 * KB, step);
    BEGIN_SUMS();
    UNROLL for (int i = 0; i < MR; i++)
      asm volatile(INSTRUCTION : WGMMA_SUMS(sums[i]) : "r"(rows[i].x), "r"(rows[i].y), "r"(rows[i].z), "r"(rows[i].w), COLUMNS_FOR(step) : "memory");
    COMMIT_SUMS();
    AWAIT_SUMS(1);
  }
#else
  const ulong rows = descriptor(memory + a);
  BEGIN_SUMS();
  UNROLL for (int step = first; step < stop; step++) UNROLL for (int i = 0; i < MR; i++)
    asm volatile(INSTRUCTION : WGMMA_SUMS(sums[i]) : "l"(rows + (i * TILE_STEP + step * 32) / 16), COLUMNS_FOR(step) : "memory");
  COMMIT_SUMS();
#endif
}

#else

#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
#define AWAIT_SUMS(pending) (void)0
#define SETTLE(sum)

#define LOAD_MATRICES(form)                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(ADDRESS(p)) : "memory")

INLINE uint4 load_fragments(const local uchar *p, bool transposes) {
  uint a, b, c, d;
  if (transposes) LOAD_MATRICES(".trans");
  else LOAD_MATRICES("");
  return (uint4)(a, b, c, d);
}

INLINE void multiply_fragments(SUM *s, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8" STEP_AND_TYPES ".row.col" TYPES SUM_NAME " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : SUM_REGISTER(s[0]), SUM_REGISTER(s[1]), SUM_REGISTER(s[2]), SUM_REGISTER(s[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

INLINE void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const int lane = get_local_id(0) % 32;
  const int own = SWIZZLED(a + lane % 16 * KB + lane / 16 * 16);
  b = SWIZZLED(b + (ALONG_K ? (lane % 8 + lane / 16 * 8) * KB + lane / 8 % 2 * 16 : lane % 16 * KB + lane / 16 * 16));
  UNROLL for (int step = first; step < stop; step++) {
    uint4 rows[MR];
    UNROLL for (int i = 0; i < MR; i++)
      rows[i] = SWAPPED ? load_pairs(memory, a + i * TILE_STEP, step) : load_fragments(memory + (own ^ step * 32) + i * TILE_STEP, false);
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
#else

#define OPEN_UNITS()
#define uniform_value(value) (value)
#define UNIFORM_POINTER(p) ((local uchar *)(p))
#define COMMIT_COPIES() (void)0
#define AWAIT_COPIES(pending) (void)0
#define AWAIT_SUMS(pending) (void)0
#define SETTLE(sum)
#define WARP_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
// Here all warps keep in step, so one barrier for each slab stands for both of its signals.
#define START_SIGNAL(signal, count) *(signal) = 0
#define SIGNAL_COPIED(signal) (void)0
#define SIGNAL_READ(signal, is_due) (void)0
#define AWAIT_READ(signal, round) (void)0
#define AWAIT_COPIED(signal, round, multiplies) barrier(CLK_LOCAL_MEM_FENCE)
#define FINISH_COPIES() (void)0

INLINE void store_halves(float2 pair, local ushort *to) { vstore_half2(pair, 0, (local half *)to); }

INLINE void copy_chunk(local uchar *to, const global void *from, bool is_present) {
  *(local uint4 *)to = is_present ? *(const global uint4 *)from : (uint4)0;
}

#if QUANTIZED
INLINE void copy_present(local uchar *to, const global void *from, bool is_present) {
  if (is_present) copy_chunk(to, from, true);
}

INLINE uint add_bytes(uint word, uint sum) {
  UNROLL for (int i = 0; i < 4; i++) sum += (X_TYPE)(word >> 8 * i);
  return sum;
}
#endif

#define OPERAND_s8(p) *(const local char *)(p)
#define OPERAND_u8(p) *(p)
#define OPERAND_f16(p) vload_half(0, (const local half *)(p))
#define OPERAND_bf16(p) as_float((uint)*(const local ushort *)(p) << 16)
#define OPERAND_tf32(p) as_float(*(const local uint *)(p) & 0xFFFFE000)
#define OPERAND_AT(name, at) PASTE(OPERAND_, name)(memory + SWIZZLED(at))

static void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  ROLLED for (int i = 0; i < MR; i++) ROLLED for (int e = 0; e < 4 * NR; e++) {
    const int top = a / KB + (i * TEAM + warp % TEAM) * 16;
    const int row = SWAPPED ? paired_column(top) + e % 4 / 2 : top + lane / 4 + e % 4 / 2 * 8;
    const int column = e / 4 * 8 + lane % 4 * 2 + e % 2;
    ROLLED for (int k = 32 * first / OPERAND_BYTES; k < 32 * stop / OPERAND_BYTES; k++)
      sums[i][e] += OPERAND_AT(OPERAND, SWAPPED ? IN_SQUARES(row, k) : row * KB + k * OPERAND_BYTES) *
                    OPERAND_AT(OPERAND_B, b + B_PLACE(column, k));
  }
}

#endif
