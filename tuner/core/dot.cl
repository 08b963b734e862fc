// The instructions that multiply 8-bit integers. One macro, which has the name of a feature, chooses among them, and
// runtime/backends/features.cl proves each on a device through this file.
//
// DOT_KHR, DOT_ARM, DOT_QCOM, DP4A   add_dot adds the products of four unsigned bytes
// AVX2                               multiply_pairs sums the products of neighbouring shorts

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
#endif
