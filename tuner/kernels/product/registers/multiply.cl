// One step of K in the register design: an element of A against a vector of B, in each kind of arithmetic.
//
// HALF_SUMS   1: products are half, and so are sums over runs of HALF_RUN steps. Those are then added in float
// QUANTIZED   1: an element of A is a word of four bytes. With one of dot.cl's four-byte instructions, so is one of B.
//             Otherwise B has B_PARTS = 2 words for each step, with the even and the odd weights as shorts, less their
//             zero point
//
// Each kind defines the same things. "Left" is of A, and "right" of B:
//
// left_type, right_type, runv        an element of A, a vector of B, and a vector of running sums
// read_lefts(lefts, p)               reads VEC_K elements of A
// read_right(b, column, k, count)    reads a vector of B, of which `count` lanes exist
// add_product(sums, left, right)     returns the sums with one step added

#include "../product.cl"
#include "../../../core/dot.cl"

#if IMAGE
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#endif

// The runs' rounding errors grow with the root of their length. This keeps them under a third of the limit.
#define HALF_RUN 32
// Weights that are bytes keep their zero point, which comes out later through each row's sum.
#define HAS_ROW_SUMS (QUANTIZED && B_PARTS == 1)

#if QUANTIZED

typedef uint left_type;
typedef struct { uintv part[B_PARTS]; } right_type;
typedef uintv runv;

INLINE void read_lefts(uint *lefts, const global uint *restrict p) {
  UNPACK(VEC_K, *(const global PASTE(uint, VEC_K) *)p ^ X_SHIFT * 0x01010101u, lefts);
}

INLINE right_type read_right(B_PARAMETER, int column, long k, int count) {
  right_type right;
  UNROLL for (int i = 0; i < B_PARTS; i++)
#if IMAGE
    right.part[i] = read_imageui(b, nearest, (int2)((int)k * B_PARTS + i, column));
#else
    right.part[i] = *(const global uintv *)(b + column + k * B_STEP + i * PANEL);
#endif
  return right;
}

#if B_PARTS == 1

INLINE uintv add_product(uintv sums, uint left, right_type right) {
  uint lanes[VEC], weights[VEC];
  UNPACK(VEC, sums, lanes);
  UNPACK(VEC, right.part[0], weights);
  UNROLL for (int i = 0; i < VEC; i++) lanes[i] = add_dot(left, weights[i], lanes[i]);
  return PACK(VEC, lanes);
}

#else

INLINE uintv add_product(uintv sums, uint left, right_type right) {
  UNROLL for (int i = 0; i < 4; i++) {
    // Weight i is short number i / 2 of part i % 2. The shifts extend its sign.
    const WIDE(int) weights = WIDE(as_int)(right.part[i % 2] << (16 - i / 2 * 16)) >> 16;
    sums += WIDE(as_uint)((int)(X_TYPE)(left >> 8 * i) * weights);
  }
  return sums;
}

#endif
#else  // not QUANTIZED
#if HALF_SUMS

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half half1, left_type;

// NVIDIA's compiler has half arithmetic, but cannot load its vectors, so there they are read as floats and kept apart.
#ifdef __NV_CL_C_VERSION
typedef struct { half each[VEC]; } right_type, runv;
#define EACH(run) (run).each
#else
typedef WIDE(half) right_type, runv;
#define EACH(run) ((half *)&(run))
#endif

INLINE floatv widened(runv run) {
  float lanes[VEC];
  UNROLL for (int i = 0; i < VEC; i++) lanes[i] = EACH(run)[i];
  return PACK(VEC, lanes);
}

INLINE runv narrowed(floatv values) {
  float lanes[VEC];
  runv run;
  UNPACK(VEC, values, lanes);
  UNROLL for (int i = 0; i < VEC; i++) EACH(run)[i] = (half)lanes[i];
  return run;
}

INLINE void read_lefts(half *lefts, const global half *restrict p) {
#ifdef __NV_CL_C_VERSION
  float lanes[VEC_K];
  UNPACK(VEC_K, LOAD_AS(half, VEC_K, p, VEC_K, true), lanes);
  UNROLL for (int i = 0; i < VEC_K; i++) lefts[i] = (half)lanes[i];
#else
  *(PASTE(half, VEC_K) *)lefts = *(const global PASTE(half, VEC_K) *)p;
#endif
}

INLINE right_type read_right(B_PARAMETER, int column, long k, int count) {
#if IMAGE
  return narrowed(read_imagef(b, nearest, (int2)((int)k, column)));
#elif defined(__NV_CL_C_VERSION)
  return narrowed(LOAD_AS(half, VEC, b + column + k * B_STEP, VEC, true));
#else
  return *(const global right_type *)(b + column + k * B_STEP);
#endif
}

#else  // float sums

typedef float left_type;
typedef floatv right_type, runv;

INLINE void read_lefts(float *lefts, const global A_TYPE *restrict p) {
  UNPACK(VEC_K, LOAD_AS(A_TYPE, VEC_K, p, VEC_K, true), lefts);
}

INLINE floatv read_right(B_PARAMETER, int column, long k, int count) {
#if IMAGE
  return read_imagef(b, nearest, (int2)((int)k, column));
#else
  return LOAD_AS(B_TYPE, VEC, b + column + k * B_STEP, count, B_WIDTH % VEC == 0);
#endif
}

#endif

INLINE runv add_product(runv sums, left_type left, right_type right) {
#if HALF_SUMS && defined(__NV_CL_C_VERSION)
  UNROLL for (int i = 0; i < VEC; i++) sums.each[i] += left * right.each[i];
  return sums;
#else
  return sums + left * right;
#endif
}

#endif
