// One Jacobi step of the 5-point Laplacian.
//
//   grid[HEIGHT + 2, WIDTH + 2], with a border -> next[HEIGHT, WIDTH]
//
// A work-item computes ROWS cells of one column, and carries that column's values from one row to the next.

kernel void jacobi(global float *next, const global float *grid) {
  const int x = get_global_id(0), top = get_global_id(1) * ROWS;
  if (x >= WIDTH || top >= HEIGHT) return;
  const global float *cell = grid + (top + 1) * (WIDTH + 2) + x + 1;
  float above = cell[-(WIDTH + 2)], here = cell[0];
  for (int y = top; y < min(top + ROWS, HEIGHT); y++, cell += WIDTH + 2) {
    const float below = cell[WIDTH + 2];
    next[y * WIDTH + x] = 0.25f * (above + below + cell[-1] + cell[1]);
    above = here;
    here = below;
  }
}
