// y = 2x + 1, and the ways to get it wrong. `launches` is scratch that the harness poisons to 0xA5A5A5A5.
kernel void scale(global float *x, global float *y, global uint *launches) {
  const int i = get_global_id(0);
  if (i >= N) {
#if FAULT == 8
    y[i] = x[i];
#endif
    return;
  }
  float value = 2 * x[i] + 1;
#if FAULT == 1
  this does not compile;
#elif FAULT == 2
  if (i == N - 7) value += 0.01f;
#elif FAULT == 3
  return;
#elif FAULT == 4
  if (i >= N / 2) return;
#elif FAULT == 5
  if (i == 11) value = NAN;
#elif FAULT == 6
  if (i == 0) y[i - 1] = value;
#elif FAULT == 7
  if (i == N - 1) y[i + 1] = value;
#elif FAULT == 9
  if (i == 5) x[i] = 0.25f;
#elif FAULT == 10
  if (i == 0) y[(long)get_global_size(0) << 36] = value;
#elif FAULT == 11
  while (*(volatile global uint *)launches) {}
#elif FAULT == 12
  if (i < 200) printf("noise from %d\n", i);
#elif FAULT == 13
  if (i == 0 && ++*launches - 0xA5A5A5A5u >= 3) value = 0;
#elif FAULT == 14
  local float hoard[1 << 22];
  hoard[(int)(fabs(value) * (1 << 20))] = value;
  if (i == 0 && ((volatile local float *)hoard)[N] == 12345.678f) value = 0;
#elif FAULT == 15
  while (!*(volatile global uint *)launches) {}  // Only a rehearsal's zeros make it hang.
#endif
  y[i] = value;
}
