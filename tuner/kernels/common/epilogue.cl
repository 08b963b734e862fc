// What a layer does to a sum before its one rounding and store: y = activation(sum + bias + residual).
//
//   bias[channels], and a residual in the output's layout. Both come just before the output among a kernel's arguments
//
// BIAS, RESIDUAL   1: the kernel has that argument
// ROW_BIAS         1, in place of BIAS: it has a bias that it adds by itself, and BIASED adds nothing
// QUANTIZED        1: it is an 8-bit layer, whose epilogue quantized.cl has
// ACTIVATION       generated: the body of a function of x, whose type is T. Without it, there is no activation
//
// A kernel declares EPILOGUE_PARAMETERS and passes on EPILOGUE_ARGUMENTS; each ends in its own comma. It then uses
//
// BIASED(n, sums, channel, count, aligned)      to add the bias of n channels, from `channel` on; or
// BIASED_ALIKE(sums, channel)                   to add that of one channel to every lane; and then
// FINISHED(n, sums, at, step, count, aligned)   for the rest, on lanes whose outputs are `step` apart from `at` on
//
// `count` and `aligned` are those of storage.cl's LOAD. `at` is an offset in a dense output, which output_slice.cl
// turns into the place to store at.

#pragma once
#include "output_slice.cl"
#include "storage.cl"

#if QUANTIZED
#define BIAS_TYPE int
#else
#define BIAS_TYPE storage
#endif

#if BIAS || ROW_BIAS
#define BIAS_PARAMETER const global BIAS_TYPE *restrict bias,
#define BIAS_ARGUMENT bias,
#else
#define BIAS_PARAMETER
#define BIAS_ARGUMENT
#endif

#if BIAS
#define BIASED(n, sums, channel, count, aligned) ((sums) + LOAD(n, bias + (channel), count, aligned))
#define BIASED_ALIKE(sums, channel) ((sums) + READ(bias + (channel)))
#else
#define BIASED(n, sums, channel, count, aligned) (sums)
#define BIASED_ALIKE(sums, channel) (sums)
#endif

#define FOR_WIDTHS(DEFINE) DEFINE(1) DEFINE(2) DEFINE(3) DEFINE(4) DEFINE(8) DEFINE(16)

#if RESIDUAL
#define RESIDUAL_PARAMETER const global storage *restrict residual,
#define RESIDUAL_ARGUMENT residual,
#define DEFINE_RESIDUAL(n)                                                                           \
  INLINE float##n residual##n(const global storage *restrict p, int step, int count, bool aligned) { \
    if (step == 1) return LOAD(n, p, count, aligned);                                                \
    float lanes[n];                                                                                  \
    UNROLL for (int i = 0; i < n; i++) lanes[i] = i < count ? READ(p + i * step) : 0.0f;             \
    return PACK(n, lanes);                                                                           \
  }
FOR_WIDTHS(DEFINE_RESIDUAL)
#define WITH_RESIDUAL(n, sums, at, step, count, aligned) \
  ((sums) + PASTE(residual, n)(residual + (at), step, count, aligned))
#else
#define RESIDUAL_PARAMETER
#define RESIDUAL_ARGUMENT
#define WITH_RESIDUAL(n, sums, at, step, count, aligned) (sums)
#endif

#if HALF && WGMMA

// Beside wgmma, gelu can take half as long as the sums do. Its result will be a half, so there a shorter polynomial
// serves, whose error in the result is 6e-7. That one falls for ever, and so needs no limit.
#define NORMAL_TAIL_LOG2(s) \
  (((((-4.925272e-4f * s + 7.2297426e-3f) * s - 5.2221097e-2f) * s - 0.45952612f) * s - 1.1510181f) * s - 1.0000032f)
#define NORMAL_TAIL(s) flushed_exp2(NORMAL_TAIL_LOG2(s))
#define GELU(x, tail) (fabs(x) * (0.5f - tail) + 0.5f * x)
// That exponential takes one float at a time.
#define BY_LANES 1

// A driver's own exp2 takes three more instructions, for the sake of subnormal results.
INLINE float flushed_exp2(float x) {
#ifdef __NV_CL_C_VERSION
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2(x);
#endif
}

#else

// The share of a standard normal distribution that lies above s >= 0, for gelu. Its log2 is a polynomial, fitted for
// the least absolute error, which is 1e-7 in float32. From 5.66 on it is 0, as (1 - erf(s / sqrt(2))) / 2 is in float32.
// A driver's erf takes two polynomials, since it must be exact near 0 too.
#define NORMAL_TAIL_LOG2(s) \
  (((((((8.857415e-6f * s - 5.7689023e-5f) * s - 4.0700455e-4f) * s + 7.36316e-3f) * s - 5.266663e-2f) * s - \
     0.45916432f) * s - 1.1511089f) * s - 1.0f)
#define NORMAL_TAIL(s) (s >= 5.66f ? (T)(0.0f) : exp2(NORMAL_TAIL_LOG2(s)))
#define GELU(x, tail) (x * (x > 0.0f ? 1.0f - tail : tail))

#endif

#ifdef ACTIVATION
#if BY_LANES
INLINE float activate_lane(float x) { typedef float T; ACTIVATION }
#define DEFINE_ACTIVATION(n)                                               \
  INLINE float##n activate##n(float##n x) {                                \
    float lanes[n];                                                        \
    UNPACK(n, x, lanes);                                                   \
    UNROLL for (int i = 0; i < n; i++) lanes[i] = activate_lane(lanes[i]); \
    return PACK(n, lanes);                                                 \
  }
#else
#define DEFINE_ACTIVATION(n) INLINE float##n activate##n(float##n x) { typedef float##n T; ACTIVATION }
#endif
FOR_WIDTHS(DEFINE_ACTIVATION)
#define ACTIVATED(n, sums) PASTE(activate, n)(sums)
#else
#define ACTIVATED(n, sums) (sums)
#endif

#if QUANTIZED
#include "quantized.cl"
#else
#define EPILOGUE_PARAMETERS BIAS_PARAMETER RESIDUAL_PARAMETER
#define EPILOGUE_ARGUMENTS BIAS_ARGUMENT RESIDUAL_ARGUMENT
#define FINISHED(n, sums, at, step, count, aligned) ACTIVATED(n, WITH_RESIDUAL(n, sums, at, step, count, aligned))
#endif
