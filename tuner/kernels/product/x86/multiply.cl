// What differs between x86's two kinds of 8-bit arithmetic.
//
// VNNI   1: a word of A, which is four bytes, meets 16 words of B in one instruction. B's bytes have the sign that A's
//        lack, and keep their zero points
// AVX2   1: A and B each have B_PARTS = 2 words for such a step, with the even and the odd bytes as shorts. B's have
//        lost their zero points
//
// part_of(words, part)              returns one part of some words of A
// add_products(sums, left, right)   returns the sums with the products of one part added, lane by lane

#include "../product.cl"
#include "../../../core/dot.cl"

#if VNNI

INLINE uint16 part_of(uint16 words, int part) { return words; }

INLINE uint16 add_products(uint16 sums, uint16 left, uint16 right) {
  return IS_SIGNED(X_TYPE) ? add_dots(right, left, sums) : add_dots(left, right, sums);
}

#else

INLINE uint8 part_of(uint8 words, int part) {
  const short16 at_top = part ? as_short16(words) : as_short16(words) << 8;
  return IS_SIGNED(X_TYPE) ? as_uint8(at_top >> 8) : as_uint8(as_ushort16(at_top) >> 8);
}

INLINE uint8 add_products(uint8 sums, uint8 left, uint8 right) {
  return sums + as_uint8(multiply_pairs(as_short16(left), as_short16(right)));
}

#endif
