/* What the tests' programs share: one device, and short forms of OpenCL's calls that end the program on an error. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1024, BYTES = COUNT * sizeof(float) };

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

#define CHECK(call) check(call, __LINE__)
static inline void check(cl_int status, int line) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "line %d failed with %d\n", line, status);
  exit(99);
}

/* Open the first device of the platform that TEST_PLATFORM names. */
static inline void open_device(void) {
  cl_platform_id platforms[16];
  cl_uint count = 0;
  CHECK(clGetPlatformIDs(16, platforms, &count));
  for (cl_uint i = 0; i < count; i++) {
    char name[256];
    CHECK(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL));
    if (strcmp(name, getenv("TEST_PLATFORM")) == 0) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  }

  cl_int status;
  context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  CHECK(status);
  queue = clCreateCommandQueue(context, device, 0, NULL);
}

static inline cl_program from_source(const char *source) {
  return clCreateProgramWithSource(context, 1, &source, NULL, NULL);
}

static inline cl_program built(const char *source, const char *options) {
  cl_program program = from_source(source);
  CHECK(clBuildProgram(program, 1, &device, options, NULL, NULL));
  return program;
}

static inline cl_kernel kernel_of(cl_program program, const char *name) {
  cl_int status;
  cl_kernel kernel = clCreateKernel(program, name, &status);
  CHECK(status);
  return kernel;
}

/* Return a buffer of the floats first, first + 1, and so on. */
static inline cl_mem ramp(size_t count, float first, cl_mem_flags flags) {
  float *values = aligned_alloc(4096, (count * sizeof(float) + 4095) / 4096 * 4096);
  for (size_t i = 0; i < count; i++) values[i] = first + i;
  if (!(flags & CL_MEM_USE_HOST_PTR)) flags |= CL_MEM_COPY_HOST_PTR;

  cl_int status;
  cl_mem buffer = clCreateBuffer(context, flags, count * sizeof(float), values, &status);
  CHECK(status);
  return buffer;
}

#define SET(kernel, index, value) CHECK(clSetKernelArg(kernel, index, sizeof(value), &(value)))

static inline void launch(cl_command_queue on, cl_kernel kernel, size_t size) {
  CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));
}

/* Print the sum of a buffer's first floats, by which a run is compared with one that has no layer. */
static inline void print_sum(cl_mem buffer) {
  float values[COUNT];
  CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
  double sum = 0;
  for (int i = 0; i < COUNT; i++) sum += values[i];
  printf("%.1f\n", sum);
  fflush(stdout);
}
