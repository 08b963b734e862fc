// The instructions that instructions.cl lists, in plain OpenCL C. They are for tests, and are not meant to be fast.

#if QUANTIZED
INLINE uint add_bytes(uint word, uint sum) {
  UNROLL for (int i = 0; i < 4; i++) sum += (X_TYPE)(word >> 8 * i);
  return sum;
}
#endif

#define UNROLL_ON_UNITS ROLLED
#define AWAIT_SLOT(signal, round, multiplies, has_chunks) AWAIT_COPIED(signal, round, multiplies)
#define is_elected() (get_local_id(0) % 32 == 0)

#if TRAYS

INLINE float2 read_halves(const local ushort *from) { return vload_half2(0, (const local half *)from); }

// Returns where a work-item's sum number e of a square is.
INLINE int in_square(int e, int pitch) {
  const int row = get_local_id(0) % 32 / 4 + e / 2 % 2 * 8;
  const int column = get_local_id(0) % 4 * 2 + e % 2 + e / 4 * 8;
  return FLIPPED ? column * pitch + row : row * pitch + column;
}

static float8 read_square(const local ushort *corner, int pitch) {
  float values[8];
  for (int e = 0; e < 8; e++) values[e] = vload_half(in_square(e, pitch), (const local half *)corner);
  return vload8(0, values);
}

static void write_square(float8 square, local ushort *corner, int pitch) {
  float values[8];
  vstore8(square, 0, values);
  for (int e = 0; e < 8; e++) vstore_half(values[e], in_square(e, pitch), (local half *)corner);
}

#define TEAM_BARRIER(team) barrier(CLK_LOCAL_MEM_FENCE)

#endif

#if TENSOR_MAPS

// A copy is told what a map would hold, so only the map's place is tested.
INLINE void write_map(global uchar *map, local uchar *draft, const global void *matrix, int3 shape, int box_rows) {
  const uint lane = get_local_id(0) % 32;
  ((local uint *)draft)[lane] = 0;
  ((global uint *)map)[lane] = 0;
}

#define ACQUIRE_MAP(map) (void)0
#define EXPECT_BYTES(signal, bytes) (void)0

static void copy_box(local uchar *to, const global uchar *map, int3 corner, local ulong *signal,
                     const global void *matrix, int3 shape, int box_rows) {
  ROLLED for (int at = 0; at < box_rows * KB; at += 16) {
    const int column = corner.x + at % KB / OPERAND_BYTES;
    const int row = corner.y + at / KB;
    const long element = ((long)corner.z * shape.y + row) * shape.x + column;
    const bool is_present = column < shape.x && row < shape.y;
    copy_chunk(to + SWIZZLED(at), (const global uchar *)matrix + element * OPERAND_BYTES, is_present);
  }
}

#endif

#if JOIN

// OpenCL orders only atomic accesses between work-groups, so even PREFETCH's twin would be a race.
#define PREFETCH_ARRIVALS(arrivals) (void)0

INLINE void write_part(global float4 *to, float4 sums) {
  global float *lanes = (global float *)to;
  atomic_xchg(lanes, sums.x);
  atomic_xchg(lanes + 1, sums.y);
  atomic_xchg(lanes + 2, sums.z);
  atomic_xchg(lanes + 3, sums.w);
}

INLINE float4 read_part(global float4 *from) {
  global uint *lanes = (global uint *)from;
  return as_float4((uint4)(atomic_or(lanes, 0), atomic_or(lanes + 1, 0),
                           atomic_or(lanes + 2, 0), atomic_or(lanes + 3, 0)));
}

// Warps cannot part, so the whole work-group arrives at once, by its first warp's count.
INLINE bool arrives_last(global uint *arrivals, local uint *is_last) {
  barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    *is_last = atomic_inc(arrivals) == SPLIT - 1;
    if (*is_last) atomic_xchg(arrivals, 0);
  }
  barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
  const bool answer = *is_last;
  barrier(CLK_LOCAL_MEM_FENCE);
  return answer;
}

#endif

#if CODES

// Works out this work-item's sums by itself, from the registers that each of the lanes with its rows would load.
static void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  ROLLED for (int i = 0; i < MR; i++) ROLLED for (int step = first; step < stop; step++) {
    const local uint *record = RECORD_AT(memory, a + (i * TEAM + warp % TEAM) * 16 * KB);
    ROLLED for (int peer = 0; peer < 4; peer++) {
      const uint4 rows = load_codes(record, lane / 4 * 4 + peer, step);
      ROLLED for (int e = 0; e < 2 * NR; e++) {
        const int at = b + B_PLACE(e / 2 * 8 + lane % 4 * 2 + e % 2, step * 16 + peer * 2);
        const uint2 column = (uint2)(*(const local uint *)(memory + SWIZZLED(at)),
                                     *(const local uint *)(memory + SWIZZLED(at + 16)));
        multiply_lanes(sums[i] + e / 2 * 4, rows, column, e % 2);
      }
    }
  }
}

#else

// Works out each of this work-item's sums by itself, from the row and the column that instructions.cl gives it.
static void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  ROLLED for (int i = 0; i < MR; i++) ROLLED for (int e = 0; e < 4 * NR; e++) {
    const int top = a / KB + (i * TEAM + warp % TEAM) * 16;
    const int row = SWAPPED ? paired_column(top) + e % 4 / 2 : top + lane / 4 + e % 4 / 2 * 8;
    const int column = e / 4 * 8 + lane % 4 * 2 + e % 2;
    ROLLED for (int k = 32 * first / OPERAND_BYTES; k < 32 * stop / OPERAND_BYTES; k++)
      sums[i][e] += OPERAND_AT(OPERAND, FIRST_PLACE(row, k)) * OPERAND_AT(OPERAND_B, b + B_PLACE(column, k));
  }
}

#endif
