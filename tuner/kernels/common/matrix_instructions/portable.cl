// The instructions that instructions.cl lists, in plain OpenCL C. They are for tests, and are not meant to be fast.
//
// Copies and multiplications have finished when they return, so there is nothing to wait for.

#define OPEN_UNITS()
#define uniform_value(value) (value)
// Here no lane's sums need another lane, so each may decide alone.
#define in_any_lane(condition) (condition)
#define UNIFORM_POINTER(p) ((local uchar *)(p))
// A read, so that a simulator checks its address.
#define PREFETCH(p) (void)*(const volatile global uchar *)(p)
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

INLINE void copy_chunk(local uchar *to, const global void *from, bool is_present) {
  *(local uint4 *)to = is_present ? *(const global uint4 *)from : (uint4)0;
}

INLINE void copy_present(local uchar *to, const global void *from, bool is_present) {
  if (is_present) copy_chunk(to, from, true);
}

INLINE void store_chunk(global half *to, uint4 chunk, bool is_due) {
  if (is_due) *(global uint4 *)to = chunk;
}

// The value at an address, as the units see each type.
#define OPERAND_s8(p) *(const local char *)(p)
#define OPERAND_u8(p) *(p)
#define OPERAND_f16(p) vload_half(0, (const local half *)(p))
#define OPERAND_bf16(p) as_float((uint)*(const local ushort *)(p) << 16)
#define OPERAND_tf32(p) as_float(*(const local uint *)(p) & 0xFFFFE000)
#define OPERAND_AT(name, at) PASTE(OPERAND_, name)(memory + SWIZZLED(at))
