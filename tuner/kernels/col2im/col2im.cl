// The reshape after a grouped GEMM: a batch of matrix transposes, bit for bit.
//
//   columns[matrices, PIXELS, CHANNELS] -> y[matrices, CHANNELS, PIXELS], with a matrix for each image and group
//
// A work-item reads VEC_P pixels by VEC_C channels as vectors of channels, and writes as many elements as vectors
// of pixels. Dimension 0 runs over channel vectors, 1 over pixel vectors, and 2 over the matrices.
//
// BITS       the unsigned type as wide as an element
// PIXELS     pixels in an image
// CHANNELS   channels in a group
// VEC_C      channels in a vector that is read
// VEC_P      pixels in a vector that is written
// STAGED     0: transpose in registers. 1: through local memory, so that neighbouring work-items are neighbours in
//            memory both when they read and when they write
// LOCAL_C    the local size on dimension 0; a macro only where STAGED
// LOCAL_P    the local size on dimension 1; likewise

#include "../common/storage.cl"

// Names for vectors of one lane, so that a width can always be pasted on.
typedef uchar uchar1;
typedef ushort ushort1;
typedef uint uint1;
typedef PASTE(BITS, VEC_C) channel_vector;
typedef PASTE(BITS, VEC_P) pixel_vector;

// Reads VEC_C channels of a pixel: as one aligned vector, as an unaligned one, or lane by lane at the row's end.
INLINE void read_channels(BITS *lanes, const global BITS *restrict columns, int pixel, int channel) {
  const global BITS *p = columns + (pixel * CHANNELS + channel);
  if (CHANNELS % VEC_C == 0) {
    UNPACK(VEC_C, *(const global channel_vector *)p, lanes);
  } else if (channel + VEC_C <= CHANNELS) {
    UNPACK(VEC_C, PACK(VEC_C, p), lanes);
  } else {
    UNROLL for (int i = 0; i < VEC_C; i++) lanes[i] = channel + i < CHANNELS ? p[i] : 0;
  }
}

// Writes VEC_P pixels of a channel, in the same three ways.
INLINE void write_pixels(const BITS *lanes, global BITS *restrict y, int pixel, int channel) {
  global BITS *p = y + (channel * PIXELS + pixel);
  if (PIXELS % VEC_P == 0) {
    *(global pixel_vector *)p = PACK(VEC_P, lanes);
  } else if (pixel + VEC_P <= PIXELS) {
    UNPACK(VEC_P, PACK(VEC_P, lanes), p);
  } else {
    UNROLL for (int i = 0; i < VEC_P; i++) if (pixel + i < PIXELS) p[i] = lanes[i];
  }
}

#if STAGED

// The channels and pixels that a work-group transposes.
#define BLOCK_C (LOCAL_C * VEC_C)
#define BLOCK_P (LOCAL_P * VEC_P)

kernel VECTORISED(pixel_vector) __attribute__((reqd_work_group_size(LOCAL_C, LOCAL_P, 1)))
void col2im(const global BITS *restrict columns, global BITS *restrict y) {
  // An odd pitch spreads a column of the block over the banks.
  local BITS block[BLOCK_C][BLOCK_P | 1];
  const int matrix = get_global_id(2) * (PIXELS * CHANNELS);
  const int first_channel = get_group_id(0) * BLOCK_C, first_pixel = get_group_id(1) * BLOCK_P;

  // Fill the block. Neighbouring work-items read neighbouring channels.
  UNROLL for (int i = 0; i < VEC_P; i++) {
    const int c = get_local_id(0) * VEC_C, p = i * LOCAL_P + get_local_id(1);
    BITS lanes[VEC_C] = {0};
    if (first_channel + c < CHANNELS && first_pixel + p < PIXELS)
      read_channels(lanes, columns + matrix, first_pixel + p, first_channel + c);
    UNROLL for (int j = 0; j < VEC_C; j++) block[c + j][p] = lanes[j];
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // Empty it. The work-items are numbered anew, so that neighbours write neighbouring pixels.
  const int item = get_local_id(1) * LOCAL_C + get_local_id(0);
  UNROLL for (int j = 0; j < VEC_C; j++) {
    const int c = j * LOCAL_C + item / LOCAL_P, p = item % LOCAL_P * VEC_P;
    BITS lanes[VEC_P];
    UNROLL for (int i = 0; i < VEC_P; i++) lanes[i] = block[c][p + i];
    if (first_channel + c < CHANNELS && first_pixel + p < PIXELS)
      write_pixels(lanes, y + matrix, first_pixel + p, first_channel + c);
  }
}

#else

kernel VECTORISED(pixel_vector) void col2im(const global BITS *restrict columns, global BITS *restrict y) {
  const int matrix = get_global_id(2) * (PIXELS * CHANNELS);
  const int channel = get_global_id(0) * VEC_C, pixel = get_global_id(1) * VEC_P;
  if (channel >= CHANNELS || pixel >= PIXELS) return;

  // Rows past the last pixel repeat it, and are never written.
  BITS block[VEC_P][VEC_C];
  UNROLL for (int i = 0; i < VEC_P; i++)
    read_channels(block[i], columns + matrix, PIXELS % VEC_P ? min(pixel + i, PIXELS - 1) : pixel + i, channel);

  UNROLL for (int j = 0; j < VEC_C; j++) {
    BITS lanes[VEC_P];
    UNROLL for (int i = 0; i < VEC_P; i++) lanes[i] = block[i][j];
    if (j < LANES(VEC_C, channel, CHANNELS)) write_pixels(lanes, y + matrix, pixel, channel + j);
  }
}

#endif
