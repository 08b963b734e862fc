// Clears joining.cl's counts of arrivals, once. Each launch of the product leaves them at 0 again.

kernel void clear_arrivals(global uint *arrivals) { arrivals[get_global_id(0)] = 0; }
