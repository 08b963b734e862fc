// Each kernel multiplies matrices of ones on NVIDIA's matrix units, so that every sum is 16.

#define ONES 0x3C003C00u

kernel void probe(global float *sums) {
  float a = 0.0f, b = 0.0f, c = 0.0f, d = 0.0f;
#if WGMMA
  // It uses the end of all the local memory that the wgmma kernels may declare.
  local uint memory[224 * 256] __attribute__((aligned(1024)));
  local uint *last = memory + 216 * 256;
  asm volatile(".target sm_90a");
  for (int i = get_local_id(0); i < 8 * 256; i += 128) last[i] = ONES;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  const ulong matrix = upsample(1u << 30 | 64, 1 << 16 | ((uint)(size_t)last & 0x3FFFF) >> 4);
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(matrix) : "memory");
#else
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "r"(ONES));
#endif
  vstore4((float4)(a, b, c, d), get_global_id(0), sums);
}
