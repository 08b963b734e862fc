// Vectors of VEC lanes, read from and written to tensors of any type.
//
// For each dtype D there are:
//
//   D_value                                                 the type that an expression computes it in
//   D_load(p, index, stride, access, first, last, splits)   lanes from `first` up to `last` are p[index + lane * stride],
//                                                           and the others are 0
//   D_store(value, p, count, aligned)                       writes the first `count` lanes
//   D_store_joined(rows, p, count)                          writes so many lanes of each of VEC vectors, without gaps
//   D_transpose(tile)                                       transposes VEC vectors in place
//
// `access` and `splits` are constants. Without `splits`, the first lane decides for the whole vector.

#pragma once

#include "functions.cl"

// A vector's lanes are all one element, any stride apart, neighbours, or neighbours from a multiple of VEC on.
enum { BROADCAST, STRIDED, CONTIGUOUS, ALIGNED };

#define LANE_NUMBERS_1 0
#define LANE_NUMBERS_2 0, 1
#define LANE_NUMBERS_4 0, 1, 2, 3
#define LANE_NUMBERS_8 0, 1, 2, 3, 4, 5, 6, 7
#define LANE_NUMBERS_16 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define LANE_NUMBERS ((ints)(PASTE(LANE_NUMBERS_, VEC)))

// Defines the access to one element and to a whole vector, where T is stored and V is computed.
#define DEFINE_PLAIN(D, T, V)                                                                        \
  INLINE V D##_read_one(const global T *p) { return *p; }                                            \
  INLINE void D##_write_one(V value, global T *p) { *p = (T)value; }                                 \
  INLINE V##s D##_read(const global T *p, bool aligned) {                                            \
    return WIDE(convert_##V)(aligned ? *(const global WIDE(T) *)p : PACK(VEC, p));                   \
  }                                                                                                  \
  INLINE void D##_write(V##s value, global T *p, bool aligned) {                                     \
    if (aligned) *(global WIDE(T) *)p = WIDE(convert_##T)(value);                                    \
    else UNPACK(VEC, WIDE(convert_##T)(value), p);                                                   \
  }

// Each pass deals the tile's even elements to its first half, and the odd ones to its second. That rotates the bits of
// an element's position by one, so log2(VEC) passes exchange its row and its column.
#if VEC == 1
#define DEFINE_TRANSPOSE(D, V) INLINE void D##_transpose(V##s *tile) {}
#else
#define DEFINE_TRANSPOSE(D, V)                                                                       \
  INLINE void D##_transpose(V##s *tile) {                                                            \
    UNROLL for (int pass = 1; pass < VEC; pass *= 2) {                                               \
      V##s dealt[VEC];                                                                               \
      UNROLL for (int i = 0; i < VEC / 2; i++) {                                                     \
        dealt[i] = (V##s)(tile[2 * i].even, tile[2 * i + 1].even);                                   \
        dealt[VEC / 2 + i] = (V##s)(tile[2 * i].odd, tile[2 * i + 1].odd);                           \
      }                                                                                              \
      UNROLL for (int i = 0; i < VEC; i++) tile[i] = dealt[i];                                       \
    }                                                                                                \
  }
#endif

// Parts of vectors are rare, and take long to build, so they stay out of line unless every vector is one.
#if FEW_COLUMNS || FEW_ROWS
#define PART INLINE
#else
#define PART static __attribute__((noinline))
#endif

#define DEFINE_TENSOR(D, T, V)                                                                       \
  typedef V##s D##_value;                                                                            \
  DEFINE_TRANSPOSE(D, V)                                                                             \
  INLINE V##s D##_gather(const global T *p, int index, int stride, int first, int last) {            \
    V lanes[VEC];                                                                                    \
    UNROLL for (int i = 0; i < VEC; i++)                                                             \
      lanes[i] = i >= first && i < last ? D##_read_one(p + (index + i * stride)) : 0;                \
    return PACK(VEC, lanes);                                                                         \
  }                                                                                                  \
  PART V##s D##_load_part(const global T *p, int index, int stride, int first, int last) {           \
    return D##_gather(p, index, stride, first, last);                                                \
  }                                                                                                  \
  PART void D##_store_part(V##s value, global T *p, int count) {                                     \
    V lanes[VEC];                                                                                    \
    UNPACK(VEC, value, lanes);                                                                       \
    UNROLL for (int i = 0; i < VEC; i++) if (i < count) D##_write_one(lanes[i], p + i);              \
  }                                                                                                  \
  INLINE V##s D##_load(const global T *p, int index, int stride, int access, int first, int last, bool splits) { \
    if (last <= 0 || first >= (splits ? VEC : 1)) return 0;                                          \
    if (splits && (first > 0 || last < VEC)) return D##_load_part(p, index, stride, first, last);    \
    if (access == BROADCAST) return D##_read_one(p + index);                                         \
    if (access == STRIDED) return D##_gather(p, index, stride, 0, VEC);                              \
    return D##_read(p + index, access == ALIGNED);                                                   \
  }                                                                                                  \
  INLINE void D##_store(V##s value, global T *p, int count, bool aligned) {                          \
    if (count < VEC) D##_store_part(value, p, count);                                                \
    else D##_write(value, p, aligned);                                                               \
  }                                                                                                  \
  INLINE void D##_store_joined(const V##s *rows, global T *p, int count) {                           \
    V lanes[VEC][VEC];                                                                               \
    UNROLL for (int row = 0; row < VEC; row++) UNPACK(VEC, rows[row], lanes[row]);                   \
    UNROLL for (int at = 0; at < VEC * VEC; at += VEC) if (at < count * VEC) {                       \
      V joined[VEC];                                                                                 \
      UNROLL for (int i = 0; i < VEC; i++) joined[i] = lanes[(at + i) / count][(at + i) % count];    \
      D##_write(PACK(VEC, joined), p + at, true);                                                    \
    }                                                                                                \
  }

#ifdef USES_float32
DEFINE_PLAIN(float32, float, float)
DEFINE_TENSOR(float32, float, float)
#endif

#ifdef USES_float16
INLINE float float16_read_one(const global half *p) { return vload_half(0, p); }
INLINE void float16_write_one(float value, global half *p) { vstore_half(value, 0, p); }
INLINE floats float16_read(const global half *p, bool aligned) { return LOAD_AS(half, VEC, p, VEC, aligned); }
INLINE void float16_write(floats value, global half *p, bool aligned) { STORE_AS(half, VEC, value, p, VEC, aligned); }
DEFINE_TENSOR(float16, half, float)
#endif

#ifdef USES_int8
DEFINE_PLAIN(int8, char, int)
DEFINE_TENSOR(int8, char, int)
#endif

#ifdef USES_uint8
DEFINE_PLAIN(uint8, uchar, int)
DEFINE_TENSOR(uint8, uchar, int)
#endif

#ifdef USES_int32
DEFINE_PLAIN(int32, int, int)
DEFINE_TENSOR(int32, int, int)
#endif

#ifdef USES_int64
DEFINE_PLAIN(int64, long, long)
DEFINE_TENSOR(int64, long, long)
#endif
