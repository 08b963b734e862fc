// The softened potential of charges[COUNT], each (x, y, z, charge), at each of `points` points on the x axis.
// A work-item computes PER_ITEM points, so that it reads each charge once for all of them.

kernel void potential(const global float4 *charges, const int count, global float *out, const int points) {
  const int first = get_global_id(0) * PER_ITEM;
  float sums[PER_ITEM] = {0};
  for (int j = 0; j < count; j++) {
    const float4 c = charges[j];
    for (int i = 0; i < PER_ITEM; i++) {
      const float dx = (float)(first + i) / points - c.x, squared = dx * dx + c.y * c.y + c.z * c.z + 0.01f;
      sums[i] += USE_RSQRT ? c.w * rsqrt(squared) : c.w / sqrt(squared);
    }
  }
  for (int i = 0; i < PER_ITEM; i++) out[first + i] = sums[i];
}
