// Attention with a running softmax, in which a work-item computes one head of one query.

#include "tensors.cl"

kernel void attend(INPUT_PARAMETERS, global storage *restrict y) {
  const int query = get_global_id(0);
  const int head = get_global_id(1);
  const int batch = get_global_id(2);
  if (query >= queries) return;

  float sums[HEAD_SIZE] = {0};
  float peak = -FLT_MAX;
  float total = 0;
  for (int key = 0; key < KEYS_SEEN(query); key++) {
    float score = 0;
    for (int d = 0; d < HEAD_SIZE; d++) {
      score += READ(Q_AT(batch, query, head) + d) * READ(K_AT(batch, key, head / GROUP) + d);
    }
    score *= scale;
#if MASK
    score += READ(MASK_AT(batch, query) + key);
#endif
    const float new_peak = fmax(peak, score);
    const float decay = exp(peak - new_peak);
    const float weight = exp(score - new_peak);
    peak = new_peak;
    total = total * decay + weight;
    for (int d = 0; d < HEAD_SIZE; d++) sums[d] = sums[d] * decay + weight * READ(V_AT(batch, key, head / GROUP) + d);
  }
  for (int d = 0; d < HEAD_SIZE; d++) WRITE(total == 0 ? 0 : sums[d] / total, Y_AT(batch, query, head) + d);
}
