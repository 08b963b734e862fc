// Vectors of elements that are only moved, bit for bit, whatever their type.
//
// BITS      the unsigned type as wide as an element
// VEC       the elements in a vector
// ALIGNED   1: every vector is whole, and starts a multiple of VEC elements from its buffer's start

#pragma once
#include "storage.cl"

typedef WIDE(BITS) bit_vector;

// Reads the first `count` lanes, and gives zeros for the rest.
INLINE bit_vector load_bits(const global BITS *p, int count) {
  if (ALIGNED) return *(const global bit_vector *)p;
  if (count >= VEC) return PACK(VEC, p);

  BITS lanes[VEC];
  UNROLL for (int i = 0; i < VEC; i++) lanes[i] = i < count ? p[i] : 0;
  return PACK(VEC, lanes);
}

// Writes the first `count` lanes.
INLINE void store_bits(bit_vector value, global BITS *p, int count) {
  if (ALIGNED) {
    *(global bit_vector *)p = value;
  } else if (count >= VEC) {
    UNPACK(VEC, value, p);
  } else {
    BITS lanes[VEC];
    UNPACK(VEC, value, lanes);
    UNROLL for (int i = 0; i < VEC; i++) if (i < count) p[i] = lanes[i];
  }
}
