// b, scales, zero_points -> the panels of panels.cl. A work-item moves one block of one column.

#include "panels.cl"

kernel void pack_panels(CODE_PARAMETERS PANEL_ZEROS_PARAMETER() global storage *restrict panel_scales,
                        global uint *restrict panel_codes) {
  const uint id = get_global_id(0);
  const uint block = id / PANEL % CODE_BLOCKS;
  const uint n = id / PANEL / CODE_BLOCKS * PANEL + id % PANEL;
  const bool exists = n < N;

  const uint from = n * CODE_BLOCKS + block;
  for (uint word = 0; word < BLOCK_WORDS; word++) {
    const uint codes = exists ? ((const global uint *)b)[from * BLOCK_WORDS + word] : 0;
    panel_codes[(id / PANEL * BLOCK_WORDS + word) * PANEL + id % PANEL] = codes;
  }
  WRITE(exists ? READ(scales + from) : 0.0f, panel_scales + id);
#if ZERO_POINTS
  panel_zeros[id] = exists ? ZERO_POINT_AT(n, block) : 0;
#endif
}
