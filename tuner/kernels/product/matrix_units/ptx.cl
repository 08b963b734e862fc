// The instructions that instructions.cl lists, as inline PTX for NVIDIA's compiler.

#define WORD_s8 s32
#define WORD_u8 u32
INLINE uint add_bytes(uint word, uint sum) {
  asm("dp4a." TEXT(PASTE(WORD_, OPERAND)) ".u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
  return sum;
}

// Reads one step of a SWAPPED first operand's fragment, which would be `at` were it stored along K.
INLINE uint4 load_pairs(const local uchar *memory, uint at, int step) {
#if CODES
  return load_codes(RECORD_AT(memory, at), get_local_id(0) % 32, step);
#else
  const uint place = IN_SQUARES(paired_column(at / KB), (uint)get_local_id(0) % 4);
  memory += step * 8 * KB;
  return (uint4)(*(const local uint2 *)(memory + SWIZZLED(place)),
                 *(const local uint2 *)(memory + SWIZZLED(place + 4 * KB)));
#endif
}

#define UNROLL_ON_UNITS UNROLL

// The fence lets wgmma see what copies of chunks wrote.
#define AWAIT_SLOT(signal, round, multiplies, has_chunks)                       \
  if (multiplies) {                                                             \
    AWAIT_READ(signal, round);                                                  \
    if (has_chunks) asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); \
  }

// Returns true in one lane of a warp, which is always the same. The compiler knows that it is only one.
INLINE bool is_elected() {
  uint answer;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(answer));
  return answer;
}

#if TRAYS

INLINE float2 read_halves(const local ushort *from) { return from_words2(*(const local uint *)from); }

// Each lane gives ldmatrix and stmatrix the address of half a row of the square.
#define LANE ((uint)get_local_id(0) % 32)
#if FLIPPED
#define IN_SQUARE(pitch) ((LANE % 8 + LANE / 16 * 8) * (pitch) + LANE / 8 % 2 * 8)
#define SQUARE_FORM ".trans"
#else
#define IN_SQUARE(pitch) (LANE % 16 * (pitch) + LANE / 16 * 8)
#define SQUARE_FORM ""
#endif
#define TEAM_BARRIER(team) asm volatile("bar.sync %0, 128;" ::"r"(1 + (team)) : "memory")

INLINE float8 read_square(const local ushort *corner, int pitch) {
  return from_words8(load_fragments((const local uchar *)(corner + IN_SQUARE(pitch)), FLIPPED));
}

INLINE void write_square(float8 values, local ushort *corner, int pitch) {
  asm volatile("{.reg .b32 a, b, c, d;"
               "cvt.rn.f16x2.f32 a, %2, %1; cvt.rn.f16x2.f32 b, %4, %3;"
               "cvt.rn.f16x2.f32 c, %6, %5; cvt.rn.f16x2.f32 d, %8, %7;"
               "stmatrix.sync.aligned.m8n8.x4" SQUARE_FORM ".shared.b16 [%0], {a, b, c, d};}"
               ::"r"(ADDRESS(corner + IN_SQUARE(pitch))), "f"(values.s0), "f"(values.s1), "f"(values.s2),
                 "f"(values.s3), "f"(values.s4), "f"(values.s5), "f"(values.s6), "f"(values.s7) : "memory");
}

#endif

#if TENSOR_MAPS

// A map's codes for 16 or 32 bits, and for a swizzle over 64 or 128 bytes.
#define MAP_TYPE (OPERAND_BYTES / 2)
#define MAP_SWIZZLE (KB / 64 + 1)
#define SET_FIELD(field, bits, operands, value)                                                  \
  asm volatile("tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " operands ";" \
               ::"r"(ADDRESS(draft)), value : "memory")

INLINE void write_map(global uchar *map, local uchar *draft, const global void *matrix, int3 shape, int box_rows) {
  const uint lane = get_local_id(0) % 32;
  ((local uint *)draft)[lane] = 0;
  WARP_BARRIER();

  if (lane == 0) {
    const ulong row_bytes = (ulong)shape.x * OPERAND_BYTES;
    SET_FIELD("global_address", "b64", "%1", "l"(matrix));
    SET_FIELD("rank", "b32", "%1", "n"(2));  // the last axis's number
    SET_FIELD("box_dim", "b32", "0, %1", "r"(SLAB_K));
    SET_FIELD("box_dim", "b32", "1, %1", "r"(box_rows));
    SET_FIELD("box_dim", "b32", "2, %1", "r"(1));
    SET_FIELD("global_dim", "b32", "0, %1", "r"(shape.x));
    SET_FIELD("global_dim", "b32", "1, %1", "r"(shape.y));
    SET_FIELD("global_dim", "b32", "2, %1", "r"(shape.z));
    SET_FIELD("global_stride", "b64", "0, %1", "l"(row_bytes));
    SET_FIELD("global_stride", "b64", "1, %1", "l"(row_bytes * shape.y));
    SET_FIELD("element_stride", "b32", "0, %1", "r"(1));
    SET_FIELD("element_stride", "b32", "1, %1", "r"(1));
    SET_FIELD("element_stride", "b32", "2, %1", "r"(1));
    SET_FIELD("elemtype", "b32", "%1", "n"(MAP_TYPE));
    SET_FIELD("swizzle_mode", "b32", "%1", "n"(MAP_SWIZZLE));
  }
  WARP_BARRIER();

  // The acquire makes this warp wait until the map has reached memory.
  asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
               " [%0], [%1], 128; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
               ::"l"(map), "r"(ADDRESS(draft)) : "memory");
}

#define ACQUIRE_MAP(map) asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory")
#define EXPECT_BYTES(signal, bytes) \
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared.b64 [%0], %1;" ::"r"(ADDRESS(signal)), "n"(bytes) : "memory")

INLINE void copy_box(local uchar *to, const global uchar *map, int3 corner, local ulong *signal,
                     const global void *matrix, int3 shape, int box_rows) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];"
               ::"r"(ADDRESS(to)), "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(ADDRESS(signal))
               : "memory");
}

#endif

#if JOIN

#define PREFETCH_ARRIVALS PREFETCH

// The parts go through the L2 cache only, which all compute units share.
INLINE void write_part(global float4 *to, float4 sums) {
  asm volatile("st.global.cg.v4.f32 [%0], {%1, %2, %3, %4};"
               ::"l"(to), "f"(sums.x), "f"(sums.y), "f"(sums.z), "f"(sums.w) : "memory");
}

INLINE float4 read_part(const global float4 *from) {
  float x, y, z, w;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "l"(from) : "memory");
  return (float4)(x, y, z, w);
}

// The count goes back to 0 with the last arrival. The two barriers extend its one lane's ordering to the warp.
INLINE bool arrives_last(global uint *arrivals, local uint *memory) {
  uint earlier = 0;
  WARP_BARRIER();
  if (get_local_id(0) % 32 == 0)
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier) : "l"(arrivals), "n"(SPLIT - 1) : "memory");
  WARP_BARRIER();
  return uniform_value(earlier) == SPLIT - 1;
}

#endif

#if WGMMA

// wgmma's flags say to add to the sums, then not to negate either operand, and then whether to transpose each. A type
// has only those that apply to it, and an operand in registers cannot be transposed.
#if CODES
#define WGMMA_FLAGS "1, 1, 1, 0;"
#elif OPERAND_BYTES == 1
#define WGMMA_FLAGS "1;"
#elif FLIPPED
#define WGMMA_FLAGS "1, 1, 1, 1 - " TEXT(TRANSPOSE_B) ", 0;"
#elif OPERAND_BYTES == 2
#define WGMMA_FLAGS "1, 1, 1, 0, 1 - " TEXT(TRANSPOSE_B) ";"
#else
#define WGMMA_FLAGS "1, 1, 1;"
#endif
#define INSTRUCTION \
  "wgmma.mma_async.sync.aligned.m64n" TEXT(WARP_N) STEP_NAME TYPES " " WGMMA_OPERANDS ", " WGMMA_FLAGS
#define COLUMNS_FOR(step) "l"(columns + B_PLACE(0, step * 32 / OPERAND_BYTES) / 16)

// Returns the descriptor of a matrix in the ring. The offset comes last, so that the rest can precede the loop.
INLINE ulong descriptor_at(const local uchar *memory, uint offset) {
  const ulong start = descriptor(memory, SLAB_K * KB);
  return upsample((uint)(start >> 32), (uint)start + offset / 16);
}

// Starts a slab's steps from `first` to before `stop`. `a` and `b` are where the team's first rows of the two operands
// would be without the swizzle.
INLINE void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  const ulong columns = descriptor_at(memory, b);
#if SWAPPED
  // Two steps are under way at a time. With more, the registers run out, and the compiler waits after each.
  UNROLL for (int step = first; step < stop; step++) {
    uint4 rows[MR];
    UNROLL for (int i = 0; i < MR; i++)
      rows[i] = load_pairs(memory, a + i * FRAGMENT_STEP + get_local_id(0) / 32 % TEAM * 16 * KB, step);
    BEGIN_SUMS();
    UNROLL for (int i = 0; i < MR; i++)
      asm volatile(INSTRUCTION : WGMMA_SUMS(sums[i])
                   : "r"(rows[i].x), "r"(rows[i].y), "r"(rows[i].z), "r"(rows[i].w), COLUMNS_FOR(step) : "memory");
    COMMIT_SUMS();
    AWAIT_SUMS(1);
  }
#else
  const ulong rows = descriptor_at(memory, a);
  BEGIN_SUMS();
  UNROLL for (int step = first; step < stop; step++) UNROLL for (int i = 0; i < MR; i++)
    asm volatile(INSTRUCTION : WGMMA_SUMS(sums[i])
                   : "l"(rows + (i * FRAGMENT_STEP + FIRST_PLACE(0, step * 32 / OPERAND_BYTES)) / 16), COLUMNS_FOR(step) : "memory");
  COMMIT_SUMS();
#endif
}

#else

// Does what wgmma's form above does, through registers, and has finished when it returns.
INLINE void multiply(SUM sums[MR][4 * NR], const local uchar *memory, int a, int b, int first, int stop) {
  // The rows of each operand whose addresses this lane gives to ldmatrix. Under the swizzle, a step along one is an
  // XOR.
  const int lane = get_local_id(0) % 32;
  const int own = SWIZZLED(a + lane % 16 * KB + lane / 16 * 16);
  b = SWIZZLED(b + (ALONG_K ? (lane % 8 + lane / 16 * 8) * KB + lane / 8 % 2 * 16
                            : lane % 16 * KB + lane / 16 * 16));

  UNROLL for (int step = first; step < stop; step++) {
    uint4 rows[MR];
    UNROLL for (int i = 0; i < MR; i++)
      rows[i] = SWAPPED ? load_pairs(memory, a + i * FRAGMENT_STEP, step)
                        : load_fragments(memory + (own ^ step * 32) + i * FRAGMENT_STEP, false);

    // One read gives the columns of two fragments.
    UNROLL for (int j = 0; j < NR; j += 2) {
      const int at = B_PLACE(j * 8, step * 32 / OPERAND_BYTES);
      const uint4 columns = load_fragments(memory + (b ^ at % KB) + at / KB * KB, !ALONG_K);
      UNROLL for (int i = 0; i < MR; i++) {
        multiply_fragments(sums[i] + 4 * j, rows[i], columns.lo);
        multiply_fragments(sums[i] + 4 * j + 4, rows[i], columns.hi);
      }
    }
  }
}

#endif
