// exp and the activations that are made of it, on `floats`. Each is within a few last bits, and keeps a NaN.
// The file that includes this one defines the types `floats` and `ints`, of the width VEC.
//
// They are inline and have no branch. A CPU driver's own are calls, around which every vector register is saved.
// The polynomials are minimax fits of the relative error.

#pragma once

#define HORNER(sum, x, coefficient) mad(sum, x, (floats)(coefficient))

// Limits a value, and keeps a NaN.
INLINE floats at_most(floats a, float limit) { return a > limit ? (floats)(limit) : a; }
INLINE floats at_least(floats a, float limit) { return a < limit ? (floats)(limit) : a; }

// Gives 2^n, for n from -126 to 127. 128 gives infinity.
INLINE floats power_of_two(ints n) { return WIDE(as_float)((n + 127) << 23); }

// Splits exp(a) into 2^n * (1 + fraction), and returns the fraction.
INLINE floats split_exp(floats a, ints *n) {
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the lowest bits.
  const float rounder = 12582912.0f;
  const floats shifted = mad(a, (floats)(M_LOG2E_F), (floats)(rounder));
  const floats whole = shifted - rounder;
  *n = WIDE(as_int)(WIDE(as_uint)(shifted) - as_uint(rounder));

  // ln 2 is in two parts, of which the first has so few bits that its product is exact.
  const floats rest = mad(whole, (floats)(2.12194440e-4f), mad(whole, (floats)(-0.693359375f), a));

  floats sum = 0.00138889287f;
  sum = HORNER(sum, rest, 0.00836909604f);
  sum = HORNER(sum, rest, 0.0416671363f);
  sum = HORNER(sum, rest, 0.16666506f);
  sum = HORNER(sum, rest, 0.499999981f);
  return HORNER(sum, rest, 1.0f) * rest;
}

// Gives exp(a) for a from -87 to 88, and infinity from there to 89.
INLINE floats exp_in_range(floats a) {
  ints n;
  const floats fraction = split_exp(a, &n);
  return (1.0f + fraction) * power_of_two(n);
}

// The power of two is applied in halves, which reaches the largest floats and the subnormal ones. Results of 0 are not
// computed, since a CPU takes a hundred cycles over each underflow, and masks make many.
INLINE floats float_exp(floats a) {
  const float vanishing = -104.0f;
  ints n;
  const floats fraction = split_exp(a < vanishing ? (floats)(0.0f) : at_most(a, 89.0f), &n);
  const floats result = (1.0f + fraction) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
  return a < vanishing ? (floats)(0.0f) : result;
}

INLINE floats float_sigmoid(floats a) { return 1.0f / (1.0f + exp_in_range(at_least(at_most(-a, 89.0f), -80.0f))); }

INLINE floats float_softplus(floats a) { return at_least(a, 0.0f) + log1p(float_exp(-fabs(a))); }

// tanh is (e - 1) / (e + 1), where e = exp(2a). From 9.1 on it is ±1 in float32, which an inexact division could miss.
INLINE floats float_tanh(floats a) {
  const floats size = fabs(a);
  ints n;
  const floats fraction = split_exp(2.0f * at_most(size, 10.0f), &n);
  const floats scale = power_of_two(n);
  const floats e_less_one = mad(fraction, scale, scale - 1.0f);
  return copysign(size >= 9.1f ? (floats)(1.0f) : e_less_one / (e_less_one + 2.0f), a);
}

// Below 1, erf(a) / a is a polynomial in a². Above, log2(1 - erf(a)) is one in a - 1, which gives exactly 1 from 4 on.
INLINE floats float_erf(floats a) {
  const floats size = at_most(fabs(a), 4.0f);

  const floats square = size * size;
  floats ratio = -0.000563141925f;
  ratio = HORNER(ratio, square, 0.00491755088f);
  ratio = HORNER(ratio, square, -0.0267113111f);
  ratio = HORNER(ratio, square, 0.112801801f);
  ratio = HORNER(ratio, square, -0.376123262f);
  ratio = HORNER(ratio, square, 1.12837912f);

  const floats excess = size - 1.0f;
  floats exponent = -0.00132735592f;
  exponent = HORNER(exponent, excess, 0.0121924659f);
  exponent = HORNER(exponent, excess, -0.0585260986f);
  exponent = HORNER(exponent, excess, -1.21671348f);
  exponent = HORNER(exponent, excess, -3.8071948f);
  exponent = HORNER(exponent, excess, -2.66841706f);

  return copysign(size >= 1.0f ? 1.0f - exp_in_range(exponent * M_LN2_F) : ratio * size, a);
}
