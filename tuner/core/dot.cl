// The instructions that multiply 8-bit integers. One macro, which has the name of a feature, chooses among them, and
// runtime/backends/features.cl proves each on a device through this file.
//
// DOT_KHR, DOT_ARM, DOT_QCOM, DP4A   add_dot adds the products of four unsigned bytes
// AVX2                               multiply_pairs sums the products of neighbouring shorts
// VNNI                               add_dots adds to each of 16 sums the products of four unsigned and four
//                                    signed bytes, and add_pairs those of two signed shorts
//
// Building VNNI's instructions for a target that lacks them can abort the process; see runtime/backends/vnni.py.
// So they need the build option -DWITH_VNNI too. Without it, and under Oclgrind, plain arithmetic gives the same sums.

#pragma once

#if DOT_KHR
#define add_dot(a, b, sum) ((sum) + dot_4x8packed_uu_uint(a, b))
#elif DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define add_dot(a, b, sum) ((sum) + arm_dot(as_uchar4(a), as_uchar4(b)))
#elif DOT_QCOM
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#define add_dot(a, b, sum) ((uint)qcom_udot8_acc(a, b, sum))
#elif DP4A
static inline uint add_dot(uint a, uint b, uint sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}
#elif AVX2
// Intel's front end compiles for SPIR, so it has neither x86's built-in functions nor its assembly. LLVM's name works.
#if defined(__AVX2__) || defined(__SPIR__)
int8 multiply_pairs(short16, short16) __asm("llvm.x86.avx2.pmadd.wd");
#endif
#elif VNNI
#if WITH_VNNI && defined(__AVX512F__)
// PoCL's target can be an older processor than the host, so only the assembler is sure to take the instruction.
static inline uint16 add_dots(uint16 unsigned_bytes, uint16 signed_bytes, uint16 sums) {
  __asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sums;
}
static inline uint16 add_pairs(uint16 shorts, uint16 others, uint16 sums) {
  __asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(shorts), "v"(others));
  return sums;
}
#elif WITH_VNNI && defined(__INTEL_LLVM_COMPILER)
typedef char bytes64 __attribute__((ext_vector_type(64)));
typedef short shorts32 __attribute__((ext_vector_type(32)));
uint16 vpdpwssd(uint16, shorts32, shorts32) __asm("llvm.x86.avx512.vpdpwssd.512");
uint16 vpdpbusd(uint16, bytes64, bytes64) __asm("llvm.x86.avx512.vpdpbusd.512");
#define add_dots(unsigned_bytes, signed_bytes, sums) \
  vpdpbusd(sums, __builtin_astype(unsigned_bytes, bytes64), __builtin_astype(signed_bytes, bytes64))
#define add_pairs(shorts, others, sums) \
  vpdpwssd(sums, __builtin_astype(shorts, shorts32), __builtin_astype(others, shorts32))
#else
#define IMITATES_VNNI 1
static inline uint16 add_dots(uint16 unsigned_bytes, uint16 signed_bytes, uint16 sums) {
  for (int bit = 0; bit < 32; bit += 8)
    sums += (unsigned_bytes >> bit & 255) * as_uint16(as_int16(signed_bytes << (24 - bit)) >> 24);
  return sums;
}
static inline uint16 add_pairs(uint16 shorts, uint16 others, uint16 sums) {
  for (int bit = 0; bit < 32; bit += 16)
    sums += as_uint16((as_int16(shorts << bit) >> 16) * (as_int16(others << bit) >> 16));
  return sums;
}
#endif
#endif
