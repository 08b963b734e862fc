// The exponential of a running softmax, for the designs whose scores are scalars.

#pragma once

// Gives exp(score - peak), and keeps a NaN. The difference comes first, since a mask of -3.4e38 would overflow if it
// were scaled to base 2.
INLINE float weight_of(float score, float peak) {
  const float exponent = (score - peak) * M_LOG2E_F;
#ifdef __NV_CL_C_VERSION
  // exp2 is this instruction and three more, which only serve subnormal results.
  float weight;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"(exponent));
  return weight;
#else
  return exp2(exponent);
#endif
}
