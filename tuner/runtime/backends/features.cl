// The kernel does a sum with one feature's instructions, so that every float that it writes is 16.
//
// sums   four floats for each of 128 work-items, which are zero before the launch
//
// One macro names the feature: WGMMA, MMA, HALF, AVX2, VNNI, or one of dot.cl's dot products.

#include "../../core/dot.cl"

#if HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

// Two halves of 1.0. Matrices of ones, 16 deep, multiply to 16.
#define ONES 0x3C003C00u

kernel void probe(global float *sums) {
  // Zero, which the compiler cannot know.
  const uint zero = sums[4 * get_global_id(0)];
  float a = 0.0f, b = 0.0f, c = 0.0f, d = 0.0f;

#if WGMMA
  // The matrix is in the last 8 KiB of the 224 KiB of local memory that the wgmma kernels may declare.
  local uint memory[224 * 256] __attribute__((aligned(1024)));
  local uint *last = memory + 216 * 256;
  asm volatile(".target sm_90a");
  for (int i = get_local_id(0); i < 8 * 256; i += 128) last[i] = ONES;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);

  // A matrix descriptor: 128-byte swizzle and a stride of 64 * 16 bytes above, the address in units of 16 bytes below.
  const ulong matrix = upsample(1u << 30 | 64, 1 << 16 | ((uint)(size_t)last & 0x3FFFF) >> 4);
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(matrix) : "memory");
#elif MMA
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "r"(ONES));
#elif HALF
  const half4 threes = (half)(3.0f + zero);
  a = b = c = d = (threes * threes + (half)7).w;
#elif AVX2
  // Two products of -255 and 200 show whether the signs are kept.
  a = b = c = d = multiply_pairs((short16)(zero - 255), (short16)(zero + 200)).s7 + 2 * 255 * 200 + 16;
#elif VNNI && IMITATES_VNNI
#error "this compiler has no way to the instruction"
#elif VNNI
  // Bytes past 127 show which side is signed.
  const uint16 dots = add_dots((uint16)(0xFF810203u + zero), (uint16)(0xFE05F007u + zero), (uint16)(9 + zero));
  const uint16 pairs = add_pairs((uint16)(0xFFFE0003u + zero), (uint16)(0x00070100u + zero), dots);
  a = b = c = d = pairs.sf - (255 * -2 + 129 * 5 + 2 * -16 + 3 * 7 - 2 * 7 + 3 * 256 - 7);
#else
  // Bytes past 127 show whether both sides are unsigned.
  a = b = c = d = add_dot(0xFF810203u + zero, 0xFE05F007u + zero, 9 + zero) - (255 * 254 + 129 * 5 + 2 * 240 + 3 * 7 - 7);
#endif

  vstore4((float4)(a, b, c, d), get_global_id(0), sums);
}
