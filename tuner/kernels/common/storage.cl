// Vector access to dense tensors, as floats, and the small macros that every built-in kernel uses.
//
// BYTES        where it is defined, char or uchar: the type of the tensor that the kernel reads
// HALF         1: the problem's tensors are stored as half, through vload_half and vstore_half, which need no extension
// VEC          the width that WIDE stands for, in a kernel that uses it
// RARE_TAILS   where it is defined, accesses to part of a vector stay out of line
//
// LOAD(n, p, count, aligned) reads a float vector of width n, and STORE writes one. Only the first `count` lanes
// touch memory; a load fills the rest with zero. `aligned` promises that p is a multiple of n elements from the
// buffer's start: NVIDIA's compiler splits vloadn into scalar loads, and only a cast pointer gives one wide load.
// The forms that end in _AS name the element type, for a pipeline's float intermediates. The others use `storage`,
// which is the problem's own type. READ(p) and WRITE(value, p) move one element.

#pragma once

// Conditions on the problem's sizes are constants on purpose, and NVIDIA's compiler prints a count of its warnings.
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#pragma clang diagnostic ignored "-Wdivision-by-zero"

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define ROLLED _Pragma("unroll 1")
#define INLINE static inline __attribute__((always_inline))

// A stated vector type stops Intel's CPU compiler from also vectorising across work-items, which turns
// hand-written vector loads into gathers.
#define VECTORISED(type) __attribute__((vec_type_hint(type)))

typedef float float1;
#define VECTOR(n) PASTE(float, n)
// A type or a conversion of the width VEC.
#if VEC == 1
#define WIDE(name) name
#else
#define WIDE(name) PASTE(name, VEC)
#endif
#define vload1(offset, p) ((p)[offset])
#define vstore1(value, offset, p) ((p)[offset] = (value))

// Each type T has READ_T, WRITE_T and their ALIGNED forms, from which DEFINE_ACCESS makes its functions.
#define READ_float(n, p) vload##n(0, p)
#define READ_ALIGNED_float(n, p) (*(const global float##n *)(p))
#define WRITE_float(n, value, p) vstore##n(value, 0, p)
#define WRITE_ALIGNED_float(n, value, p) (*(global float##n *)(p) = (value))

// PoCL 3.1 takes vstore_half8 to be aligned, and crashes where it is not, so wide unaligned accesses go in fours.
#define READ_1(p) vload_half(0, p)
#define READ_2(p) vload_half2(0, p)
#define READ_3(p) vload_half3(0, p)
#define READ_4(p) vload_half4(0, p)
#define READ_8(p) (float8)(READ_4(p), READ_4((p) + 4))
#define READ_16(p) (float16)(READ_8(p), READ_8((p) + 8))
#define WRITE_1(value, p) vstore_half(value, 0, p)
#define WRITE_2(value, p) vstore_half2(value, 0, p)
#define WRITE_3(value, p) vstore_half3(value, 0, p)
#define WRITE_4(value, p) vstore_half4(value, 0, p)
#define WRITE_8(value, p) (WRITE_4((value).lo, p), WRITE_4((value).hi, (p) + 4))
#define WRITE_16(value, p) (WRITE_8((value).lo, p), WRITE_8((value).hi, (p) + 8))
#define vloada_half1 vload_half
#define vstorea_half1 vstore_half
#define READ_half(n, p) READ_##n(p)
#define WRITE_half(n, value, p) WRITE_##n(value, p)

#ifdef __NV_CL_C_VERSION
// NVIDIA's compiler splits even vloada_half and vstorea_half into single halves, so these move whole words.
INLINE float2 from_words2(uint word) {
  float low, high;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(low), "=f"(high) : "r"(word));
  return (float2)(low, high);
}
INLINE uint to_words2(float2 pair) {
  uint word;
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(word) : "f"(pair.x), "f"(pair.y));
  return word;
}
// A wider vector is two of half its width.
#define DEFINE_WORDS(n, less, uints)                                                                                \
  INLINE float##n from_words##n(uints all) { return (float##n)(from_words##less(all.lo), from_words##less(all.hi)); } \
  INLINE uints to_words##n(float##n all) { return (uints)(to_words##less(all.lo), to_words##less(all.hi)); }        \
  typedef uints words##n;
typedef uint words2;
DEFINE_WORDS(4, 2, uint2) DEFINE_WORDS(8, 4, uint4) DEFINE_WORDS(16, 8, uint8)
// Vectors of 1 and 3 are not whole words.
#define READ_WORDS_1(n, p) READ_1(p)
#define READ_WORDS_3(n, p) READ_3(p)
#define WRITE_WORDS_1(n, value, p) WRITE_1(value, p)
#define WRITE_WORDS_3(n, value, p) WRITE_3(value, p)
#define READ_WORDS_2(n, p) from_words##n(*(const global words##n *)(p))
#define WRITE_WORDS_2(n, value, p) (*(global words##n *)(p) = to_words##n(value))
#define READ_WORDS_4 READ_WORDS_2
#define READ_WORDS_8 READ_WORDS_2
#define READ_WORDS_16 READ_WORDS_2
#define WRITE_WORDS_4 WRITE_WORDS_2
#define WRITE_WORDS_8 WRITE_WORDS_2
#define WRITE_WORDS_16 WRITE_WORDS_2
#define READ_ALIGNED_half(n, p) READ_WORDS_##n(n, p)
#define WRITE_ALIGNED_half(n, value, p) WRITE_WORDS_##n(n, value, p)
#else
#define READ_ALIGNED_half(n, p) vloada_half##n(0, p)
#define WRITE_ALIGNED_half(n, value, p) vstorea_half##n(value, 0, p)
#endif

// A kernel with dozens of unrolled accesses sets RARE_TAILS. Its partial forms then stay out of line: inlined, they
// take PoCL half a minute to compile.
#ifdef RARE_TAILS
#define PARTIAL static __attribute__((noinline))
#else
#define PARTIAL static
#endif

#if HALF
// Rounds two floats to halves, and stores them in one word of local memory. On NVIDIA it needs sm_80.
INLINE void store_halves(float2 pair, local ushort *to) {
#ifdef __NV_CL_C_VERSION
  uint word;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(pair.x), "f"(pair.y));
  *(local uint *)to = word;
#else
  vstore_half2(pair, 0, (local half *)to);
#endif
}
#endif

// Defines the load and the store of n elements of type T.
// A vector of 3 takes the room of 4, so it never uses the aligned forms.
#define DEFINE_ACCESS(T, n)                                                              \
  PARTIAL float##n load_part_##T##n(const global T *p, int count) {                      \
    float lanes[n];                                                                      \
    UNROLL for (int i = 0; i < n; i++) lanes[i] = i < count ? READ_##T(1, p + i) : 0.0f; \
    return vload##n(0, lanes);                                                           \
  }                                                                                      \
  PARTIAL void store_part_##T##n(float##n value, global T *p, int count) {               \
    float lanes[n];                                                                      \
    vstore##n(value, 0, lanes);                                                          \
    UNROLL for (int i = 0; i < n; i++) if (i < count) WRITE_##T(1, lanes[i], p + i);     \
  }                                                                                      \
  INLINE float##n load_##T##n(const global T *p, int count, bool aligned) {              \
    if (count < n) return load_part_##T##n(p, count);                                    \
    return aligned && n != 3 ? READ_ALIGNED_##T(n, p) : READ_##T(n, p);                  \
  }                                                                                      \
  INLINE void store_##T##n(float##n value, global T *p, int count, bool aligned) {       \
    if (count < n) store_part_##T##n(value, p, count);                                   \
    else if (aligned && n != 3) WRITE_ALIGNED_##T(n, value, p);                          \
    else WRITE_##T(n, value, p);                                                         \
  }
#define DEFINE_WIDTHS(T) \
  DEFINE_ACCESS(T, 1) DEFINE_ACCESS(T, 2) DEFINE_ACCESS(T, 3) \
  DEFINE_ACCESS(T, 4) DEFINE_ACCESS(T, 8) DEFINE_ACCESS(T, 16)

DEFINE_WIDTHS(float)
#if HALF
#define storage half
DEFINE_WIDTHS(half)
#elif defined(BYTES)
#define storage byte
typedef BYTES byte, byte1;
#define BYTE_VECTOR(n) typedef PASTE(BYTES, n) byte##n;
BYTE_VECTOR(2) BYTE_VECTOR(3) BYTE_VECTOR(4) BYTE_VECTOR(8) BYTE_VECTOR(16)
#define convert_float1 convert_float
#define READ_byte(n, p) convert_float##n(vload##n(0, p))
#define READ_ALIGNED_byte(n, p) convert_float##n(*(const global byte##n *)(p))
#define WRITE_byte(n, value, p) (void)0
#define WRITE_ALIGNED_byte WRITE_byte
DEFINE_WIDTHS(byte)
#else
#define storage float
#endif

#define LOAD_AS(T, n, p, count, aligned) PASTE(PASTE(load_, T), n)(p, count, aligned)
#define STORE_AS(T, n, value, p, count, aligned) PASTE(PASTE(store_, T), n)(value, p, count, aligned)
#define READ_AS(T, p) PASTE(READ_, T)(1, p)
#define WRITE_AS(T, value, p) PASTE(WRITE_, T)(1, value, p)
#define LOAD(n, p, count, aligned) LOAD_AS(storage, n, p, count, aligned)
#define STORE(n, value, p, count, aligned) STORE_AS(storage, n, value, p, count, aligned)
#define READ(p) READ_AS(storage, p)
#define WRITE(value, p) WRITE_AS(storage, value, p)

// PACK makes a vector of an array's lanes, and UNPACK does the reverse.
// PoCL defines `vload` as a macro, so it must be pasted before it can expand.
#define PACK_(n, lanes) vload##n(0, lanes)
#define PACK(n, lanes) PACK_(n, lanes)
#define UNPACK_(n, value, lanes) vstore##n(value, 0, lanes)
#define UNPACK(n, value, lanes) UNPACK_(n, value, lanes)

// How many lanes of the vector at `start` lie inside `extent`: a constant where the width divides it.
#define LANES(n, start, extent) ((extent) % (n) == 0 ? (n) : (extent) - (start))
