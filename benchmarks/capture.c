/* The program that benchmarks/capture.py times. For each line of its input it launches a batch, and prints its time.
 *
 * Its arguments are a part of a platform's name, the work-items of a launch, and how many launches go between two
 * waits. A line has the count of launches. Each launch sets six arguments, as a library's would.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "opencl.h" /* The layer's, so that no OpenCL headers are needed. */

#define AS_PROTOTYPE(place, result, name, ...) result cl##name(__VA_ARGS__);
CALLED_FUNCTIONS(AS_PROTOTYPE)
REPLACED_FUNCTIONS(AS_PROTOTYPE)
int32_t clGetPlatformIDs(uint32_t, object *, uint32_t *);
int32_t clGetDeviceIDs(object, uint64_t, uint32_t, object *, uint32_t *);
object clCreateContext(const intptr_t *, DEVICES, CALLBACK, int32_t *);
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu
#define CL_MEM_COPY_HOST_PTR 32

static const char *source =
    "kernel void scale(global float *y, global const float *x, float a, float b, int shift, int count) {\n"
    "  int i = get_global_id(0);\n"
    "  if (i < count) y[i] = a * x[i >> shift] + b;\n"
    "}";

static void require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "%s failed\n", what);
  exit(1);
}

static object device_of(const char *platform_name) {
  object platforms[16], device = NULL;
  uint32_t count = 0;
  clGetPlatformIDs(16, platforms, &count);
  for (uint32_t i = 0; i < count && i < 16 && !device; i++) {
    char name[256] = "";
    clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
    if (strstr(name, platform_name)) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  }
  require(device != NULL, "finding the platform's device");
  return device;
}

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int word_count, char **words) {
  require(word_count == 4, "reading the arguments");
  object device = device_of(words[1]);
  object context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  object queue = clCreateCommandQueue(context, device, getenv("WITH_PROFILING") ? CL_QUEUE_PROFILING_ENABLE : 0, NULL);
  object program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  require(clBuildProgram(program, 1, &device, "", NULL, NULL) == CL_SUCCESS, "building");
  object kernel = clCreateKernel(program, "scale", NULL);

  int count = atoi(words[2]);
  int between_waits = atoi(words[3]);
  size_t size = count;
  size_t bytes = size * sizeof(float);
  object y = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
  object x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, calloc(1, bytes), NULL);

  for (int launches; scanf("%d", &launches) == 1;) {
    double started_ns = now_ns();
    for (int i = 1; i <= launches; i++) {
      float a = i, b = 1;
      int shift = 0;
      clSetKernelArg(kernel, 0, sizeof y, &y);
      clSetKernelArg(kernel, 1, sizeof x, &x);
      clSetKernelArg(kernel, 2, sizeof a, &a);
      clSetKernelArg(kernel, 3, sizeof b, &b);
      clSetKernelArg(kernel, 4, sizeof shift, &shift);
      clSetKernelArg(kernel, 5, sizeof count, &count);
      require(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL) == CL_SUCCESS, "launching");
      if (i % between_waits == 0 || i == launches) clFinish(queue);
    }
    printf("%f\n", (now_ns() - started_ns) / launches);
    fflush(stdout);
  }
  return 0;
}
