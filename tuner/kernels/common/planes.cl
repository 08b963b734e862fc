// Reading a vector of pixels from a row of a plane, in nchw. Lanes that are not wanted get `padding`.
//
// VEC          the pixels in a vector
// PIXEL_STEP   the distance between them
// X_SIZE       the elements of the whole tensor

#pragma once
#include "storage.cl"

typedef VECTOR(VEC) floatv;
#if VEC == 1
typedef int intv;
#define LANE_NUMBERS 0
#else
typedef PASTE(int, VEC) intv;
constant int lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define LANE_NUMBERS PACK(VEC, lane_numbers)
#endif

// All bits are set in the lanes from 0 to size - 1. Oclgrind miscomputes the optimised form of two comparisons.
INLINE intv lanes_inside(intv places, int size) { return ~(places | (size - 1 - places)) >> 31; }

// Whether read_whole may be used for every vector that starts from `first` to `last`.
#define CAN_READ_WHOLE(first, last) (VEC > 1 && PIXEL_STEP <= 2 && (first) >= 0 && (last) <= X_SIZE - VEC * PIXEL_STEP)

// Reads all lanes and then drops those that are not wanted, which is far quicker on a CPU than choosing each.
INLINE floatv read_whole(const global storage *restrict x, intv is_wanted, float padding) {
  floatv values = LOAD(VEC, x, VEC, false);
#if PIXEL_STEP == 2 && VEC > 1
  values = (floatv)(values.even, LOAD(VEC, x + VEC, VEC, false).even);
#endif
  return select((floatv)padding, values, is_wanted);
}

// Reads only the lanes that are wanted, from `at` on, so it is safe at the tensor's ends.
#if VEC == 1
INLINE floatv read_lanes(const global storage *restrict x, int at, intv is_wanted, float padding) {
  return is_wanted ? READ(x + at) : padding;
}
#else
static __attribute__((noinline)) floatv read_lanes(const global storage *restrict x, int at, intv is_wanted,
                                                   float padding) {
  int wanted[VEC];
  float lanes[VEC];
  UNPACK(VEC, is_wanted, wanted);
  UNROLL for (int i = 0; i < VEC; i++) lanes[i] = wanted[i] ? READ(x + (at + i * PIXEL_STEP)) : padding;
  return PACK(VEC, lanes);
}
#endif
