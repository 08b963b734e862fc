// One pass of a box blur, with the edge pixels repeated: in[HEIGHT, WIDTH] -> out[HEIGHT, WIDTH].
// A work-item computes RUN pixels along the pass's direction, and slides its sum from one to the next.
//
// RADIUS   the box is 2 * RADIUS + 1 pixels long
// DOWN     0: along rows. 1: along columns

#define AT(x, y, shift) in[(DOWN ? clamp(y + (shift), 0, HEIGHT - 1) : y) * WIDTH + (DOWN ? x : clamp(x + (shift), 0, WIDTH - 1))]

kernel void blur(const global float *in, global float *out) {
  int x = get_global_id(0) * (DOWN ? 1 : RUN), y = get_global_id(1) * (DOWN ? RUN : 1);
  if (x >= WIDTH || y >= HEIGHT) return;
  float sum = 0;
  for (int shift = -RADIUS; shift < RADIUS; shift++) sum += AT(x, y, shift);
  for (int i = 0; i < RUN && x < WIDTH && y < HEIGHT; i++, x += !DOWN, y += DOWN) {
    sum += AT(x, y, RADIUS);
    out[y * WIDTH + x] = sum / (2 * RADIUS + 1);
    sum -= AT(x, y, -RADIUS);
  }
}
