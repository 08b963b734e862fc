// The kernel does a sum with one feature's instructions, so that every float that it writes is 16.
//
// sums   four floats for each of 128 work-items, which are zero before the launch
//
// One macro names the feature: WGMMA, TENSOR_MAPS, MMA, HALF, AVX2, VNNI, or one of dot.cl's dot products.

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
#elif TENSOR_MAPS
  // The first warp writes a map over sums[0], and by it copies two rows of four floats from sums[64]. Older drivers
  // lack these instructions, or take a row's bytes in other units, by which the second row is still within `sums`.
  local uint memory[96] __attribute__((aligned(128)));
  const uint draft = (uint)(size_t)memory, box = draft + 128, signal = draft + 256;
  const uint id = get_local_id(0);
  asm volatile(".target sm_90a");
  if (id < 96) memory[id] = 0;
  if (id == 0) sums[64] = 7.0f, sums[68] = 9.0f;
  asm volatile("fence.proxy.async;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

#define SET(field, bits, operands) "tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " operands ";"
  if (id == 0)
    asm volatile(SET("global_address", "b64", "%1") SET("rank", "b32", "1") SET("elemtype", "b32", "2")
                 SET("box_dim", "b32", "0, 4") SET("box_dim", "b32", "1, 2") SET("global_stride", "b64", "0, %2")
                 SET("global_dim", "b32", "0, 4") SET("global_dim", "b32", "1, 2")
                 SET("element_stride", "b32", "0, 1") SET("element_stride", "b32", "1, 1")
                 ::"r"(draft), "l"(sums + 64), "l"(16UL) : "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  if (id < 32)
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                 " [%0], [%1], 128; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                 ::"l"(sums), "r"(draft) : "memory");
  if (id == 0) {
    asm volatile("mbarrier.init.shared.b64 [%2], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%2], 32;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %3}], [%2];"
                 ::"r"(box), "l"(sums), "r"(signal), "r"(0) : "memory");
    uint has_landed = 0;
    for (int tries = 0; tries < 10000 && !has_landed; tries++)
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                   : "=r"(has_landed) : "r"(signal) : "memory");
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  a = b = c = d = as_float(memory[32]) + as_float(memory[36]);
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
