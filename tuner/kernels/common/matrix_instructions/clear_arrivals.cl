// Sets the counts of a kernel's joining.cl to 0, once. A work-item writes one.

kernel void clear_arrivals(global uint *restrict arrivals) { arrivals[get_global_id(0)] = 0; }
