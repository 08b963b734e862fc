// A reduction's arithmetic: how an element becomes a partial result, how two of those merge, and how one is finished.
//
// FIND_SUM, FIND_MEAN, FIND_L2, FIND_MAX, FIND_MIN, FIND_ARGMAX, FIND_ARGMAX_LAST
//               the one that is defined is the function
// INPUT         the type of x's elements
// OUTPUT        the type of y's
// ACCUMULATOR   the type of a partial result
// LONG          1: that has 64 bits
// FLOATS        1: x holds floats or halves
// ALIGNED       1: each vector starts at a multiple of VEC elements

#pragma once

#include "../common/storage.cl"

#define IS_SUM (FIND_SUM || FIND_MEAN || FIND_L2)
#define IS_ARGMAX (FIND_ARGMAX || FIND_ARGMAX_LAST)

// A place along the axis is as wide as a value, so that one comparison of vectors can select both.
#if LONG
#define PLACE long
#else
#define PLACE int
#endif

// Names for vectors of one lane, so that a width can always be pasted on.
typedef int int1;
typedef uint uint1;
typedef long long1;
typedef ulong ulong1;
typedef PASTE(ACCUMULATOR, VEC) values;
typedef PASTE(PLACE, VEC) places;

// The partial result of no elements.
#if IS_SUM
#define NO_VALUE 0
#elif FLOATS && FIND_MIN
#define NO_VALUE INFINITY
#elif FLOATS && FIND_MAX
#define NO_VALUE (-INFINITY)
#elif FIND_MIN
#define NO_VALUE (LONG ? LONG_MAX : INT_MAX)
#else
#define NO_VALUE (LONG ? LONG_MIN : INT_MIN)
#endif

// Among equal values, an argmax takes the place that is preferred.
#if FIND_ARGMAX_LAST
#define NO_PLACE (-1)
#define IS_PREFERRED(place, other) ((place) > (other))
#else
#define NO_PLACE INT_MAX
#define IS_PREFERRED(place, other) ((place) < (other))
#endif

// Merges b into a, at any width. A NaN on either side is kept.
#if IS_SUM
#define MERGE(n, a, b) a.value += b.value
#elif FIND_MAX
#define MERGE(n, a, b) a.value = (b.value > a.value) | (b.value != b.value) ? b.value : a.value
#elif FIND_MIN
#define MERGE(n, a, b) a.value = (b.value < a.value) | (b.value != b.value) ? b.value : a.value
#else
#define MERGE(n, a, b)                                                                                        \
  const PASTE(PLACE, n) wins = (b.value > a.value) | ((b.value == a.value) & IS_PREFERRED(b.place, a.place)); \
  a.value = wins ? b.value : a.value;                                                                         \
  a.place = wins ? b.place : a.place
#endif

// Defines partial##n, which is n partial results, and their merging. Only an argmax reads `place`.
#define DEFINE_PARTIAL(n)                                  \
  typedef struct {                                         \
    PASTE(ACCUMULATOR, n) value;                           \
    PASTE(PLACE, n) place;                                 \
  } partial##n;                                            \
  INLINE partial##n nothing##n(void) {                     \
    partial##n none;                                       \
    none.value = (ACCUMULATOR)NO_VALUE;                    \
    none.place = (PLACE)NO_PLACE;                          \
    return none;                                           \
  }                                                        \
  INLINE partial##n merge##n(partial##n a, partial##n b) { \
    MERGE(n, a, b);                                        \
    return a;                                              \
  }
DEFINE_PARTIAL(1) DEFINE_PARTIAL(2) DEFINE_PARTIAL(4) DEFINE_PARTIAL(8) DEFINE_PARTIAL(16)

// Defines fold##n, which merges a vector's lanes by halves.
#define DEFINE_FOLD(n, less)                                 \
  INLINE partial1 fold##n(partial##n all) {                  \
    const partial##less low = {all.value.lo, all.place.lo};  \
    const partial##less high = {all.value.hi, all.place.hi}; \
    return fold##less(merge##less(low, high));               \
  }
INLINE partial1 fold1(partial1 all) { return all; }
DEFINE_FOLD(2, 1) DEFINE_FOLD(4, 2) DEFINE_FOLD(8, 4) DEFINE_FOLD(16, 8)

typedef PASTE(partial, VEC) partial_vector;
#define nothing_vector PASTE(nothing, VEC)
#define merge_vectors PASTE(merge, VEC)
#define fold_vector PASTE(fold, VEC)

// Reads a vector of elements, which are at these places along the axis.
INLINE partial_vector read_vector(const global INPUT *from, places place) {
  partial_vector read;
  read.place = place;
#if FLOATS && IS_ARGMAX
  // Floats become integers in the same order, in which both zeros are equal and every NaN is greatest, as in numpy.
  const values bits = WIDE(as_int)(LOAD_AS(INPUT, VEC, from, VEC, ALIGNED));
  const values magnitude = bits & INT_MAX;
  const values ordered = bits < 0 ? -magnitude : magnitude;
  read.value = magnitude > as_int(INFINITY) ? (values)INT_MAX : ordered;
#elif FLOATS
  read.value = LOAD_AS(INPUT, VEC, from, VEC, ALIGNED);
#elif ALIGNED
  read.value = PASTE(convert_, WIDE(ACCUMULATOR))(*(const global WIDE(INPUT) *)from);
#else
  read.value = PASTE(convert_, WIDE(ACCUMULATOR))(PACK(VEC, from));
#endif
#if FIND_L2
  read.value *= read.value;
#endif
  return read;
}

// Returns a square root, rounded down, by finding its bits from the highest.
INLINE ulong integer_sqrt(ulong square) {
  ulong root = 0;
  for (ulong bit = 1UL << 31; bit > 0; bit >>= 1)
    if ((root | bit) * (root | bit) <= square) root |= bit;
  return root;
}

// The result of a whole axis. For floats it works at any width.
#if IS_ARGMAX
#define FINISH(whole, length) (whole).place
#elif FIND_MEAN && FLOATS
#define FINISH(whole, length) ((whole).value / (float)(length))
#elif FIND_MEAN
#define FINISH(whole, length) (as_long((whole).value) / (length))
#elif FIND_L2 && FLOATS
#define FINISH(whole, length) sqrt((whole).value)
#elif FIND_L2
#define FINISH(whole, length) integer_sqrt((whole).value)
#else
#define FINISH(whole, length) (whole).value
#endif

INLINE void write_result(partial1 whole, global OUTPUT *to, int length) {
#if FLOATS && !IS_ARGMAX
  WRITE_AS(OUTPUT, FINISH(whole, length), to);
#else
  *to = (OUTPUT)FINISH(whole, length);
#endif
}

// In memory, a partial result is WORDS accumulators: its value and, for an argmax, its place.
#if IS_ARGMAX
#define WORDS 2
#else
#define WORDS 1
#endif
#define PUT_PARTIAL(partial, array, at)                          \
  do {                                                           \
    (array)[(at) * WORDS] = (partial).value;                     \
    if (WORDS == 2) (array)[(at) * WORDS + 1] = (partial).place; \
  } while (0)
#define GET_PARTIAL(array, at) ((partial1){(array)[(at) * WORDS], WORDS == 2 ? (PLACE)(array)[(at) * WORDS + 1] : 0})
