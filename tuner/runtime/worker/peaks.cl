// Multiplies by zero, which the compiler cannot know, as fast as one kind of arithmetic goes. Every sum stays 1.
//
// totals   a float for each work-item: 0 before the launch, and 1 after it where all its sums were right
//
// One of these macros is set:
//   HALF, or one of dot.cl's   12 chains of that instruction, 8 steps in each round
//   MMA, WGMMA                 8 matrix instructions in each round
// The matrix instructions also take:
//   SHAPE      the end of the instruction's name, with its depth and types; for wgmma, its operands too
//   SUM        the type of its sums
//   REGISTER   the constraint that binds such a sum to inline PTX

#include "../../core/dot.cl"

#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
// Runs of sums, as operands of inline PTX.
#define FOUR(s, at) REGISTER(s[at]), REGISTER(s[at + 1]), REGISTER(s[at + 2]), REGISTER(s[at + 3])
#define SIXTEEN(s, at) FOUR(s, at), FOUR(s, at + 4), FOUR(s, at + 8), FOUR(s, at + 12)

// STEP is one instruction of a chain, and IS_ONE checks its sum.
#if HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define SUM half8
#define STEP(s) s * (half)(float)zero + s
#define IS_ONE(s) (s.s0 + s.s1 + s.s2 + s.s3 + s.s4 + s.s5 + s.s6 + s.s7 == (half)8)
#elif AVX2
#define SUM int8
#define STEP(s) s + multiply_pairs(as_short16(s), (short16)zero)
#define IS_ONE(s) all(s == 1)
#elif VNNI
#define SUM uint16
#define STEP(s) add_dots(s, (uint16)zero, s)
#define IS_ONE(s) all(s == 1)
#else
#define STEP(s) add_dot(s, zero, s)
#define IS_ONE(s) (s == 1)
#endif
#ifndef SUM
#define SUM uint
#endif

// The sums that a work-item keeps.
#if WGMMA
#define SUMS 64
#elif MMA
#define SUMS 32
#else
#define SUMS 12
#endif

kernel __attribute__((vec_type_hint(SUM))) void count(global float *totals, int rounds) {
  const uint zero = totals[get_global_id(0)];
  SUM s[SUMS];
  FOR(i, SUMS) s[i] = (SUM)(1 + (int)zero * i);

#if WGMMA
  // wgmma reads both matrices from local memory, which is filled with zeros.
  local uint memory[4096] __attribute__((aligned(1024)));
  asm volatile(".target sm_90a");
  for (int i = get_local_id(0); i < 4096; i += get_local_size(0)) memory[i] = zero;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  // A matrix descriptor: 128-byte swizzle and a stride of 64 * 16 bytes above, the address in units of 16 bytes below.
  const ulong matrix = upsample(1u << 30 | 64, 1 << 16 | ((uint)(size_t)memory & 0x3FFFF) >> 4);
#endif

  for (int round = 0; round < rounds; round++) {
#if WGMMA
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    FOR(step, 8) asm volatile("wgmma.mma_async.sync.aligned.m64n128" SHAPE ";"
                              : SIXTEEN(s, 0), SIXTEEN(s, 16), SIXTEEN(s, 32), SIXTEEN(s, 48) : "l"(matrix) : "memory");
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#elif MMA
    FOR(step, 8) asm volatile("mma.sync.aligned.m16n8" SHAPE " {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
                              : FOUR(s, 4 * step) : "r"(zero));
#else
    FOR(step, 8) FOR(i, SUMS) s[i] = STEP(s[i]);
#endif
  }

  int total = 1;
  FOR(i, SUMS) total &= IS_ONE(s[i]);
  totals[get_global_id(0)] = total;
}
