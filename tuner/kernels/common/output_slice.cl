// Where a kernel stores an output that is a slice of a wider tensor. output_slice.py has a diagram.
//
// OUT_LENGTH   the length of the output's own last axis
// OUT_PITCH    that of the wider tensor
// OUT_OFFSET   where the slice starts on that axis
// A dense output has none of these macros.
//
// A kernel works out offsets as in a dense output, which a residual is in any case, and changes them only to store:
//
// IN_OUTPUT(at)     where the element at a dense offset goes. Its neighbours on the last axis stay its neighbours
// STAYS_ALIGNED(n)  whether an offset that is a multiple of n still is one after that

#pragma once

#ifdef OUT_PITCH
#define IN_OUTPUT(at) ((at) + (int)((uint)(at) / OUT_LENGTH) * (OUT_PITCH - OUT_LENGTH) + OUT_OFFSET)
#define STAYS_ALIGNED(n) ((OUT_PITCH - OUT_LENGTH) % (n) == 0 && OUT_OFFSET % (n) == 0)
#else
#define IN_OUTPUT(at) (at)
#define STAYS_ALIGNED(n) true
#endif
