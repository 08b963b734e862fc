// The functions of an expression, on vectors of VEC lanes. Each is named for its operands' type, as in float_add.
//
// Values are `floats`, `ints`, `longs` or `bools`. A bool's lane is -1 for true and 0 for false.

#pragma once

#include "../common/storage.cl"

// A product that is fused into a sum can land on the other side of a tie.
#pragma OPENCL FP_CONTRACT OFF

typedef WIDE(float) floats;
typedef WIDE(int) ints;
typedef WIDE(long) longs;
typedef WIDE(int) bools;

// A comparison of scalars gives 1, and one of vectors gives lanes of -1 that are as wide as its operands'.
#if VEC == 1
#define TRUTH(comparison) (-(int)(comparison))
#else
#define TRUTH(comparison) WIDE(convert_int)(comparison)
#endif

#define DEFINE_COMPARISONS(T)                                  \
  INLINE bools T##_eq(T##s a, T##s b) { return TRUTH(a == b); } \
  INLINE bools T##_lt(T##s a, T##s b) { return TRUTH(a < b); }  \
  INLINE bools T##_le(T##s a, T##s b) { return TRUTH(a <= b); } \
  INLINE bools T##_to_bool(T##s a) { return TRUTH(a != (T##s)(0)); }
DEFINE_COMPARISONS(float)
DEFINE_COMPARISONS(int)
DEFINE_COMPARISONS(long)

// Integers

// Sums and products are unsigned, since a signed overflow is undefined. A division traps where the divisor is 0, and
// where the lowest integer is divided by -1.
#define DEFINE_INTEGERS(T)                                                                           \
  INLINE T##s T##_where(bools c, T##s a, T##s b) { return bitselect(b, a, WIDE(convert_##T)(c)); }   \
  INLINE T##s T##_add(T##s a, T##s b) { return WIDE(as_##T)(WIDE(as_u##T)(a) + WIDE(as_u##T)(b)); }  \
  INLINE T##s T##_sub(T##s a, T##s b) { return WIDE(as_##T)(WIDE(as_u##T)(a) - WIDE(as_u##T)(b)); }  \
  INLINE T##s T##_mul(T##s a, T##s b) { return WIDE(as_##T)(WIDE(as_u##T)(a) * WIDE(as_u##T)(b)); }  \
  INLINE T##s T##_neg(T##s a) { return T##_sub((T##s)(0), a); }                                      \
  INLINE T##s T##_abs(T##s a) { return max(a, T##_neg(a)); }                                         \
  INLINE T##s T##_min(T##s a, T##s b) { return min(a, b); }                                          \
  INLINE T##s T##_max(T##s a, T##s b) { return max(a, b); }                                          \
  INLINE T##s T##_div(T##s a, T##s b) {                                                              \
    const bools would_trap = T##_eq(b, (T##s)(0)) | T##_eq(b, (T##s)(-1));                           \
    return T##_where(would_trap, T##_mul(a, b), a / T##_where(would_trap, (T##s)(1), b));            \
  }                                                                                                  \
  INLINE ints T##_to_int32(T##s a) { return WIDE(convert_int)(a); }                                  \
  INLINE ints T##_to_uint8(T##s a) { return T##_to_int32(a) & 255; }                                 \
  INLINE ints T##_to_int8(T##s a) { return (T##_to_uint8(a) ^ 128) - 128; }                          \
  INLINE longs T##_to_int64(T##s a) { return WIDE(convert_long)(a); }                                \
  INLINE floats T##_to_float32(T##s a) { return WIDE(convert_float)(a); }
DEFINE_INTEGERS(int)
DEFINE_INTEGERS(long)

// Squares and multiplies. Under a negative exponent, only 1 and -1 give more than a fraction.
INLINE longs long_pow(longs base, longs exponent) {
  const bools is_fraction = long_lt(exponent, (longs)(0)) & ~long_eq(long_abs(base), (longs)(1));
  longs power = 1;
  ROLLED for (int bit = 0; bit < 63; bit++) {
    power = long_where(long_to_bool(exponent & 1), long_mul(power, base), power);
    base = long_mul(base, base);
    exponent >>= 1;
  }
  return long_where(is_fraction, (longs)(0), power);
}

// Floats

#define float_add(a, b) ((a) + (b))
#define float_sub(a, b) ((a) - (b))
#define float_mul(a, b) ((a) * (b))
#define float_div(a, b) ((a) / (b))
#define float_neg(a) (-(a))
#define float_abs(a) fabs(a)
#define float_sqrt(a) sqrt(a)
#define float_pow(a, b) pow(a, b)
#define float_log(a) log(a)
#define float_floor(a) floor(a)
#define float_ceil(a) ceil(a)
#define float_round(a) rint(a)

INLINE floats float_where(bools c, floats a, floats b) { return c ? a : b; }
INLINE bools float_isnan(floats a) { return TRUTH(a != a); }

// fmin and fmax would drop a NaN.
INLINE floats float_min(floats a, floats b) { return b != b ? b : (b < a ? b : a); }
INLINE floats float_max(floats a, floats b) { return b != b ? b : (b > a ? b : a); }

// OpenCL lets a quotient or a root be a few last bits off. One step of Newton's method, from the exact remainder,
// rounds it correctly. The step is not taken from an exact result, nor from one that is 0, infinite or NaN.
INLINE floats refined(floats estimate, floats remainder, floats slope) {
  const floats better = fma(remainder, slope, estimate);
  return remainder != 0.0f && fabs(better) < INFINITY ? better : estimate;
}
INLINE floats float_div_exactly(floats a, floats b) {
  const floats quotient = a / b;
  return refined(quotient, fma(-quotient, b, a), 1.0f / b);
}
INLINE floats float_sqrt_exactly(floats a) {
  const floats root = sqrt(a);
  return refined(root, fma(-root, root, a), 0.5f / root);
}

// PoCL 3.1 gets a vector's small angles wrong where another of its lanes is large, so the two are computed apart.
#define DEFINE_PERIODIC(function)                                           \
  INLINE floats float_##function(floats a) {                                \
    const bools is_small = float_lt(fabs(a), (floats)(100.0f));             \
    const floats of_small = function(is_small ? a : (floats)(0.0f));        \
    if (all(is_small)) return of_small;                                     \
    return is_small ? of_small : function(a);                               \
  }
DEFINE_PERIODIC(sin)
DEFINE_PERIODIC(cos)

#include "../common/exponentials.cl"

#define float_to_float32(a) (a)
#define float_to_int64(a) PASTE(WIDE(convert_long), _sat)(float_where(float_isnan(a), (floats)(0.0f), a))

// The largest float that an int holds is 2^31 - 128. This is quicker on a CPU than convert_int_sat.
INLINE ints float_to_int32(floats a) {
  const floats within = at_least(at_most(a, 2147483520.0f), -2147483648.0f);
  const ints truncated = WIDE(convert_int)(float_where(float_isnan(a), (floats)(0.0f), within));
  return a >= 2147483648.0f ? (ints)(INT_MAX) : truncated;
}

#define float_to_int8(a) int_to_int8(float_to_int32(a))
#define float_to_uint8(a) int_to_uint8(float_to_int32(a))

INLINE floats float_to_float16(floats a) {
  WIDE(ushort) bits;
  WIDE(vstore_half)(a, 0, (private half *)&bits);
  return WIDE(vload_half)(0, (const private half *)&bits);
}
#define int_to_float16(a) float_to_float16(int_to_float32(a))
#define long_to_float16(a) float_to_float16(long_to_float32(a))

// Bools

#define bool_where int_where
#define bool_eq int_eq
#define bool_logical_not(a) (~(a))
#define bool_logical_and(a, b) ((a) & (b))
#define bool_logical_or(a, b) ((a) | (b))
#define bool_to_bool(a) (a)
#define bool_to_int32(a) ((a) & 1)
#define bool_to_int8 bool_to_int32
#define bool_to_uint8 bool_to_int32
#define bool_to_int64(a) int_to_int64(bool_to_int32(a))
#define bool_to_float32(a) int_to_float32(bool_to_int32(a))
#define bool_to_float16 bool_to_float32
