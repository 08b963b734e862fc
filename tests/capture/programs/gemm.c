/* One product through CLBlast. */
#include "host.h"

#include <clblast_c.h>

int main(void) {
  enum { SIZE = 64 };
  open_device();
  cl_mem a = ramp(SIZE * SIZE, -2000, 0), b = ramp(SIZE * SIZE, -1000, 0), c = ramp(SIZE * SIZE, 0, 0);
  CHECK(CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, SIZE, SIZE, SIZE, 0.001f, a, 0,
                     SIZE, b, 0, SIZE, 0, c, 0, SIZE, &queue, NULL));
  print_sum(c);
  return 0;
}
