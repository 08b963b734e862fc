// The scratch in which work-groups that divide the keys leave their results for join.cl.
//
//   parts   float [batch, queries, HEADS, part_count, HEAD_SIZE + 8]
//
// A part is one row's running softmax over some of its keys: HEAD_SIZE sums, then the peak, the total and six zeros.
// The zeros fill a sector of 32 bytes, which a cache would otherwise have to complete from memory.
// The peak is a score as the definition has it, not one in base 2. A part with no key has NO_PEAK, and zeros elsewhere.

#pragma once

#include "tensors.cl"
#include "weights.cl"

#define PART_FLOATS (HEAD_SIZE + 8)
// A pointer to a part, in a function that has `parts`, `part_count` and `queries`.
#define PART_AT(batch, query, head, part) \
  (parts + ((((batch) * queries + (query)) * HEADS + (head)) * part_count + (part)) * PART_FLOATS)

// Four of a part's sums, with its peak and total.
typedef struct {
  float4 sums;
  float peak;
  float total;
} Partial;

INLINE Partial empty_partial(void) {
  const Partial empty = {(float4)(0.0f), NO_PEAK, 0.0f};
  return empty;
}

// Gives the running softmax over the keys of both.
INLINE Partial merged(Partial a, Partial b) {
  const float peak = fmax(a.peak, b.peak);
  const float weight_a = weight_of(a.peak, peak);
  const float weight_b = weight_of(b.peak, peak);
  const Partial both = {a.sums * weight_a + b.sums * weight_b, peak, a.total * weight_a + b.total * weight_b};
  return both;
}

// Both move the sums from 4 * quad on. Every quad of a part must be written.
INLINE Partial read_partial(const global float *part, int quad) {
  const global float4 *quads = (const global float4 *)part;
  const float4 statistics = quads[HEAD_SIZE / 4];
  const Partial partial = {quads[quad], statistics.x, statistics.y};
  return partial;
}

INLINE void write_partial(Partial partial, global float *part, int quad) {
  global float4 *quads = (global float4 *)part;
  quads[quad] = partial.sums;
  if (quad == 0) quads[HEAD_SIZE / 4] = (float4)(partial.peak, partial.total, 0.0f, 0.0f);
  if (quad == 1) quads[HEAD_SIZE / 4 + 1] = 0.0f;
}
