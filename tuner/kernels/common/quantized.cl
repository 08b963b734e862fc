// What an 8-bit layer does to an exact sum of (x - x_zero) * (w - w_zero), as epilogue.cl does for floats:
//
//   real = activation((sum + bias) * x_scale * w_scale + float_bias)
//   y = saturate(round_half_even(real / y_scale) + y_zero)
//
// The input and the output each have one scale and zero point. The weights have one for each output channel, as do
// `bias`, `float_bias` and `weight_sums`.
//
// X_TYPE, W_TYPE, Y_TYPE   char or uchar. Where Y_TYPE is float, y is `real`, and has no scale or zero point
// FLOAT_BIAS               1: the kernel has that argument
// VEC                      the width of every vector here
//
// Kernels sum x * (w - w_zero), with x_zero as the padding, and then take x_zero out through `weight_sums`. Some sum
// x * w instead, and take w_zero out afterwards too; product/matrix_units/storing.cl has that equation.
//
// Sums are unsigned, so that they may wrap on the way to a result that fits int. With its bias, a sum must fit int:
// product/wide_sums/ mends layers that are too long for that, and a shorter one has room for a bias within 2^30.

#pragma once

typedef uint uint1;
typedef WIDE(uint) uintv;

#define IS_SIGNED(T) ((T)-1 < 0)
#define Y_IS_float 1
#define HAS_REAL_OUTPUT PASTE(Y_IS_, Y_TYPE)

#if HAS_REAL_OUTPUT
#define OUTPUT_PARAMETERS
#define OUTPUT_ARGUMENTS
#else
#define OUTPUT_PARAMETERS const global float *restrict y_scale, const global Y_TYPE *restrict y_zero,
#define OUTPUT_ARGUMENTS y_scale, y_zero,
#endif
#if FLOAT_BIAS
#define FLOAT_BIAS_PARAMETER const global float *restrict float_bias,
#define FLOAT_BIAS_ARGUMENT float_bias,
#else
#define FLOAT_BIAS_PARAMETER
#define FLOAT_BIAS_ARGUMENT
#endif
#define EPILOGUE_PARAMETERS                                                                                          \
  const global int *restrict weight_sums, const global float *restrict x_scale, const global X_TYPE *restrict x_zero, \
      const global float *restrict w_scale, const global W_TYPE *restrict w_zero, OUTPUT_PARAMETERS BIAS_PARAMETER   \
      FLOAT_BIAS_PARAMETER
#define EPILOGUE_ARGUMENTS weight_sums, x_scale, x_zero, w_scale, w_zero, OUTPUT_ARGUMENTS BIAS_ARGUMENT FLOAT_BIAS_ARGUMENT

// Defines lanes_T, which reads a vector of T as one of To. Its lanes are `step` apart, which is 1 or 0.
// `count` and `aligned` are those of storage.cl's LOAD.
#define DEFINE_LANES(T, To)                                                                           \
  INLINE WIDE(To) lanes_##T(const global T *restrict p, int step, int count, bool aligned) {          \
    if (!step) return (WIDE(To))(*p);                                                                 \
    if (aligned) return WIDE(convert_##To)(*(const global WIDE(T) *)p);                               \
    To lanes[VEC];                                                                                    \
    UNROLL for (int i = 0; i < VEC; i++) lanes[i] = p[min(i, count - 1)];                             \
    return PACK(VEC, lanes);                                                                          \
  }
DEFINE_LANES(char, uint) DEFINE_LANES(uchar, uint) DEFINE_LANES(int, uint) DEFINE_LANES(float, float)

// The constants of one vector of output channels. A kernel reads them once for all of its rows.
typedef struct {
  uintv offset;       // added to each sum: the bias, from which the kernel takes x_zero * weight_sums
  WIDE(float) scale;  // x_scale * w_scale; and without an activation, divided by y_scale
  float y_inverse;    // 1 / y_scale, where `scale` does not have it
  int y_zero;
#if FLOAT_BIAS
  WIDE(float) shift;  // added to each scaled sum: float_bias
#endif
} channels;

INLINE channels read_channels(EPILOGUE_PARAMETERS int first, int step, int count, bool aligned) {
  channels own = {(uintv)0, *x_scale * lanes_float(w_scale + first, step, count, aligned), 1.0f, 0};
#if BIAS
  own.offset = lanes_int(bias + first, step, count, aligned);
#endif
#if FLOAT_BIAS
  own.shift = lanes_float(float_bias + first, step, count, aligned);
#endif
#if !HAS_REAL_OUTPUT
#ifdef ACTIVATION
  own.y_inverse = 1.0f / *y_scale;
#else
  own.scale /= *y_scale;
#endif
  own.y_zero = *y_zero;
#endif
  return own;
}

// Clamps values, and makes a NaN `least`. On a CPU, fmax and fmin take several instructions each.
INLINE WIDE(float) bounded(WIDE(float) values, float least, float most) {
#ifdef __NV_CL_C_VERSION
  return fmin(fmax(values, least), most);
#else
  values = values > least ? values : (WIDE(float))least;
  return values < most ? values : (WIDE(float))most;
#endif
}

// Adding this, 1.5 * 2^23, rounds to even and leaves the whole number in the low bits.
#define ROUNDER 12582912.0f

// Rounds values, adds the zero point, and saturates them to Y_TYPE.
INLINE WIDE(uchar) to_bytes(WIDE(float) values, int zero) {
  const float least = -128 * IS_SIGNED(Y_TYPE) - zero;
#if VNNI
  // AVX-512 saturates as it narrows. A positive float's bits grow with it, so the upper bound can wait until then.
  const int16 whole = as_int16((values > least ? values : (float16)least) + ROUNDER) + (zero - as_int(ROUNDER));
  if (IS_SIGNED(Y_TYPE)) return convert_uchar16(max(min(whole, (int16)127), (int16)-128));
  return convert_uchar16(min(as_uint16(whole), (uint16)255));
#else
  return WIDE(convert_uchar)(WIDE(as_uint)(bounded(values, least, least + 255.0f) + ROUNDER) + (uint)zero);
#endif
}

// Finishes a vector of sums and stores it. The outputs are `step` apart from y on.
INLINE void store_quantized(uintv sums, channels own, global Y_TYPE *restrict y, int step, int count, bool aligned) {
  WIDE(float) scaled = WIDE(convert_float)(WIDE(as_int)(sums + own.offset)) * own.scale;
#if FLOAT_BIAS
  scaled += own.shift;
#endif
  const WIDE(float) real = ACTIVATED(VEC, scaled);
#if HAS_REAL_OUTPUT
  typedef float element;
  const WIDE(float) values = real;
#else
  typedef uchar element;
  const WIDE(uchar) values = to_bytes(real * own.y_inverse, own.y_zero);
#endif

  global element *to = (global element *)y;
  element lanes[VEC];
  if (step == 1 && aligned) {
#if HAS_REAL_OUTPUT
    *(global WIDE(float) *)to = values;
#elif VEC == 8
    *(global uint2 *)to = as_uint2(values);
#else
    *(global WIDE(uchar) *)to = values;
#endif
  } else if (step == 1 && count >= VEC) {
    UNPACK(VEC, values, to);
  } else {
    UNPACK(VEC, values, lanes);
    UNROLL for (int i = 0; i < VEC; i++) if (i < count) to[i * step] = lanes[i];
  }
}
