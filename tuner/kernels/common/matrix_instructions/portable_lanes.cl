// The portable twin of an instruction on halves that are in the lanes' registers.

#pragma once

INLINE float2 floats_of(uint word) { return vload_half2(0, (const private half *)&word); }

// The twin of a part of an instruction. It adds to a fragment's four sums what two lanes give to one step: `a` is from
// one of the four that hold this lane's rows, and `b` from its like among those that hold its even or odd column.
INLINE void multiply_lanes(float *s, uint4 a, uint2 b, int is_odd) {
  s[is_odd] += dot(floats_of(a.x), floats_of(b.x)) + dot(floats_of(a.z), floats_of(b.y));
  s[is_odd + 2] += dot(floats_of(a.y), floats_of(b.x)) + dot(floats_of(a.w), floats_of(b.y));
}
