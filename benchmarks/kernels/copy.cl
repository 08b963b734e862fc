// The memory ceiling: x[COUNT] -> y[COUNT]. A work-item copies RUN vectors of VEC floats, a work-group apart.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
typedef PASTE(float, VEC) floatv;

kernel void copy(const global floatv *restrict x, global floatv *restrict y) {
  const size_t first = get_group_id(0) * get_local_size(0) * RUN + get_local_id(0);
  for (int i = 0; i < RUN; i++) y[first + i * get_local_size(0)] = x[first + i * get_local_size(0)];
}
