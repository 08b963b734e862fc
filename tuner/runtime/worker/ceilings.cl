// The kernels that show what a device can do at most.
//
// floatv   a float vector that fills the device's vector unit

#define CHAINS 12

// One vector for each work-item.
kernel __attribute__((vec_type_hint(floatv))) void copy(const global floatv *restrict x, global floatv *restrict y) {
  y[get_global_id(0)] = x[get_global_id(0)];
}

// CHAINS independent chains of 8 * rounds multiply-adds. With a factor and a term of 1, each counts its steps.
kernel __attribute__((vec_type_hint(floatv))) void count(global floatv *totals, float factor, float term, int rounds) {
  // The totals start at zero, which the compiler cannot know. Each chain is offset, so that no two can be merged.
  floatv sums[CHAINS];
  _Pragma("unroll") for (int i = 0; i < CHAINS; i++) sums[i] = totals[get_global_id(0)] + (float)i;

  _Pragma("unroll 1") for (int round = 0; round < rounds; round++)
    _Pragma("unroll") for (int i = 0; i < 8 * CHAINS; i++) sums[i % CHAINS] = sums[i % CHAINS] * factor + term;

  floatv total = 0.0f;
  _Pragma("unroll") for (int i = 0; i < CHAINS; i++) total += sums[i] - (float)i;
  totals[get_global_id(0)] = total;
}
