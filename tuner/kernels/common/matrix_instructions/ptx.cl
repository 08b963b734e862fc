// The instructions that instructions.cl lists, as inline PTX for NVIDIA's compiler.

// Warps may meet at a barrier from different places in the code, and go on after others have returned.
#define WARPS_MAY_PART 1

#define TEXT_(word) #word
#define TEXT(word) TEXT_(word)
#define ADDRESS(p) ((uint)(size_t)(p))

// The parts of an instruction's text.
#if OPERAND_BYTES == 1
#define STEP_NAME "k32"
#elif OPERAND_BYTES == 2
#define STEP_NAME "k16"
#else
#define STEP_NAME "k8"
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

// Returns a value that the whole warp shares. The compiler then works it out once, and keeps it in a warp's register.
INLINE uint uniform_value(uint value) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(value));
  return value;
}
#define UNIFORM_POINTER(p) ((local uchar *)(size_t)uniform_value(ADDRESS(p)))

INLINE bool in_any_lane(int condition) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; vote.sync.any.pred p, p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
               : "+r"(condition));
  return condition;
}

// Starts a chunk's copy. Where the chunk is not present, it reads nothing and writes zeros.
INLINE void copy_chunk(local uchar *to, const global void *from, bool is_present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               ::"r"(ADDRESS(to)), "l"(from), "r"(is_present ? 16 : 0) : "memory");
}

// Starts a chunk's copy only where it is present, and otherwise leaves local memory as it is.
INLINE void copy_present(local uchar *to, const global void *from, bool is_present) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16;}"
               ::"r"(ADDRESS(to)), "l"(from), "r"((int)is_present) : "memory");
}

#define PREFETCH(p) asm volatile("prefetch.global.L2 [%0];" ::"l"(p))
#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")
#define WARP_BARRIER() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

// A signal is an mbarrier. It is complete once `count` have given it, and then begins its next round. Each work-item
// that copies gives one when its copies land, and each warp that multiplies gives one when it has read them. A wait
// names the round that must be complete.
#define START_SIGNAL(signal, count) \
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(ADDRESS(signal)), "r"(count) : "memory")
#define SIGNAL_COPIED(signal) \
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(ADDRESS(signal)) : "memory")
// The condition is a predicate, since a branch between two steps of a slab makes the compiler wait after each.
#define SIGNAL_READ(signal, is_due)                                                           \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}" \
               ::"r"(ADDRESS(signal)), "r"((int)((is_due) & (get_local_id(0) % 32 == 0))) : "memory")
#define AWAIT_READ(signal, round)                                                                        \
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" \
               ::"r"(ADDRESS(signal)), "r"((round) % 2) : "memory")
// The wait is the same for either signal. The fence then lets wgmma see what the copies wrote.
#define AWAIT_COPIED(signal, round, multiplies) \
  if (multiplies) { AWAIT_READ(signal, round); asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
#define FINISH_COPIES() asm volatile("cp.async.wait_all;" ::: "memory")

#if HANDOVER
#define GIVE_REGISTERS() asm volatile("setmaxnreg.dec.sync.aligned.u32 " TEXT(COPIER_REGISTERS) ";")
#define TAKE_REGISTERS() asm volatile("setmaxnreg.inc.sync.aligned.u32 " TEXT(TEAM_REGISTERS) ";")
#else
#define GIVE_REGISTERS()
#define TAKE_REGISTERS()
#endif

// The condition is a predicate, since a branch would make each store's read of local memory wait for the one before.
INLINE void store_chunk(global half *to, uint4 chunk, bool is_due) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4};}"
               ::"l"(to), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w), "r"((int)is_due));
}

#define LOAD_MATRICES(form)                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(ADDRESS(p)) : "memory")

// Reads four 8 x 8 matrices of 16-bit values. Each lane gives the address of one row, and gets a word of each matrix.
INLINE uint4 load_fragments(const local uchar *p, bool transposes) {
  uint a, b, c, d;
  if (transposes) LOAD_MATRICES(".trans");
  else LOAD_MATRICES("");
  return (uint4)(a, b, c, d);
}

#if WGMMA

#define AWAIT_COPIES(pending) \
  asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(pending) : "memory")
#define AWAIT_SUMS(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")
// The compiler does not know that the wait writes the sums, and could read one before it.
#define SETTLE(sum) asm volatile("" : SUM_REGISTER(sum)::"memory")

// Returns wgmma's descriptor of a matrix in local memory. From the low bits up, its fields are the address, the bytes
// of a panel and those of eight rows, each in units of 16 bytes, and the swizzle.
INLINE ulong descriptor(const local uchar *p, uint panel_bytes) {
  return upsample((KB == 128 ? 1u : 2u) << 30 | 8 * KB / 16, panel_bytes / 16 << 16 | (ADDRESS(p) & 0x3FFFF) >> 4);
}

#define BEGIN_SUMS() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_SUMS() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")

#else

#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
#define AWAIT_SUMS(pending) (void)0
#define SETTLE(sum)

// Adds one step's product to a fragment's four sums.
INLINE void multiply_fragments(SUM *s, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8" STEP_NAME ".row.col" TYPES SUM_NAME
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : SUM_REGISTER(s[0]), SUM_REGISTER(s[1]), SUM_REGISTER(s[2]), SUM_REGISTER(s[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

#endif
