/* Runs a tuned convolution with no Python, and compares it with naive loops. From the project's folder:
 *
 *   tuner run examples/c/layer.toml
 *   tuner export c --table results/tables/YOUR-DEVICE.json -o build
 *   cc -std=c99 -I build examples/c/convolve.c -lOpenCL -lm -o build/convolve && build/convolve
 */
#define CL_TARGET_OPENCL_VERSION 120
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuned_tables.h"

#define PROBLEM "conv2d height=14 width=14 channels=32 out_channels=32 filter=3 pad=1"
enum { SIDE = 14, CHANNELS = 32, TAPS = 3, PAD = 1, MOST = 16 };

static void check(cl_int status, const char *what) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "%s failed with status %d\n", what, (int)status);
  exit(2);
}

/* The first device that the header has the problem for. */
static const tuned_entry *find(cl_device_id *device) {
  cl_platform_id platforms[MOST];
  cl_uint platform_count = 0;
  check(clGetPlatformIDs(MOST, platforms, &platform_count), "clGetPlatformIDs");
  for (cl_uint i = 0; i < platform_count && i < MOST; i++) {
    cl_device_id devices[MOST];
    cl_uint count = 0;
    char platform[256], name[256], driver[256];
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST, devices, &count) != CL_SUCCESS) continue;
    check(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof platform, platform, NULL), "clGetPlatformInfo");
    for (cl_uint j = 0; j < count && j < MOST; j++) {
      check(clGetDeviceInfo(devices[j], CL_DEVICE_NAME, sizeof name, name, NULL), "clGetDeviceInfo");
      check(clGetDeviceInfo(devices[j], CL_DRIVER_VERSION, sizeof driver, driver, NULL), "clGetDeviceInfo");
      const tuned_entry *entry = tuned_find(platform, name, PROBLEM);
      if (!entry) continue;
      if (!tuned_is_named(entry->driver, driver)) fprintf(stderr, "note: it was tuned on driver %s\n", entry->driver);
      *device = devices[j];
      return entry;
    }
  }
  return NULL;
}

static cl_kernel build(cl_context context, cl_device_id device, const tuned_launch *launch, const cl_mem *buffers) {
  const size_t macros = launch->macros.count, count = macros + launch->source.count;
  const char **strings = (const char **)malloc(count * sizeof *strings);
  cl_int status;
  for (size_t i = 0; i < count; i++)
    strings[i] = i < macros ? launch->macros.strings[i] : launch->source.strings[i - macros];
  cl_program program = clCreateProgramWithSource(context, (cl_uint)count, strings, NULL, &status);
  check(status, "clCreateProgramWithSource");
  free(strings);
  check(clBuildProgram(program, 1, &device, launch->options, NULL, NULL), "clBuildProgram");
  cl_kernel kernel = clCreateKernel(program, launch->kernel_name, &status);
  check(status, "clCreateKernel");
  clReleaseProgram(program);
  for (cl_uint i = 0; i < launch->argument_count; i++) {
    const tuned_argument *argument = &launch->arguments[i];
    if (argument->kind == TUNED_ARGUMENT_BUFFER)
      status = clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[argument->buffer]);
    else
      status = clSetKernelArg(kernel, i, argument->bytes, argument->value);
    check(status, "clSetKernelArg");
  }
  return kernel;
}

static void enqueue(cl_command_queue queue, const tuned_entry *entry, const cl_kernel *kernels, tuned_when when) {
  for (size_t i = 0; i < entry->launch_count; i++) {
    const tuned_launch *launch = &entry->launches[i];
    const size_t *local_size = launch->local_size[0] ? launch->local_size : NULL;
    if (launch->when != when) continue;
    check(clEnqueueNDRangeKernel(queue, kernels[i], launch->dimensions, NULL, launch->global_size, local_size, 0, NULL,
                                 NULL),
          launch->kernel_name);
  }
}

/* The worst difference from naive loops, over the outputs' root mean square. x is nhwc and w is ohwi. */
static double error_of(const float *x, const float *w, const float *y) {
  double worst = 0, squares = 0;
  for (int at = 0; at < SIDE * SIDE * CHANNELS; at++) {
    const int out = at % CHANNELS, column = at / CHANNELS % SIDE, row = at / (CHANNELS * SIDE);
    double sum = 0;
    for (int tap = 0; tap < TAPS * TAPS; tap++) {
      const int i = row + tap / TAPS - PAD, j = column + tap % TAPS - PAD;
      for (int c = 0; c < CHANNELS && i >= 0 && i < SIDE && j >= 0 && j < SIDE; c++)
        sum += (double)x[(i * SIDE + j) * CHANNELS + c] * w[(out * TAPS * TAPS + tap) * CHANNELS + c];
    }
    if (isnan(y[at])) return INFINITY;
    worst = fmax(worst, fabs(y[at] - sum));
    squares += sum * sum;
  }
  return worst / sqrt(squares / (SIDE * SIDE * CHANNELS));
}

int main(void) {
  static float x[SIDE * SIDE * CHANNELS], w[CHANNELS * TAPS * TAPS * CHANNELS], y[SIDE * SIDE * CHANNELS];
  for (size_t i = 0; i < sizeof x / sizeof *x; i++) x[i] = (float)(rand() % 2001 - 1000) / 1000;
  for (size_t i = 0; i < sizeof w / sizeof *w; i++) w[i] = (float)(rand() % 2001 - 1000) / 1000;

  cl_device_id device = NULL;
  const tuned_entry *entry = find(&device);
  if (!entry) {
    fprintf(stderr, "no device here has an entry for %s\n", PROBLEM);
    return 2;
  }
  cl_int status;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  check(status, "clCreateContext");
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
  check(status, "clCreateCommandQueue");

  cl_mem buffers[MOST], output = NULL;
  cl_kernel kernels[MOST];
  for (size_t i = 0; i < entry->buffer_count; i++) {
    const tuned_buffer *buffer = &entry->buffers[i];
    float *data = buffer->fill != TUNED_FILL_DATA ? NULL : strcmp(buffer->name, "w") ? x : w;
    buffers[i] = clCreateBuffer(context, data ? CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE, buffer->bytes, data, &status);
    check(status, "clCreateBuffer");
    if (buffer->role == TUNED_OUTPUT) output = buffers[i];
  }
  for (size_t i = 0; i < entry->launch_count; i++) kernels[i] = build(context, device, &entry->launches[i], buffers);

  enqueue(queue, entry, kernels, TUNED_PREPARE);
  enqueue(queue, entry, kernels, TUNED_RUN);
  check(clEnqueueReadBuffer(queue, output, CL_TRUE, 0, sizeof y, y, 0, NULL, NULL), "clEnqueueReadBuffer");

  const double error = error_of(x, w, y);
  printf("%s in %d launches on %s: error %.2g\n", entry->kernel, (int)entry->launch_count, entry->device, error);
  for (size_t i = 0; i < entry->launch_count; i++) clReleaseKernel(kernels[i]);
  for (size_t i = 0; i < entry->buffer_count; i++) clReleaseMemObject(buffers[i]);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
  return error < 1e-3 ? 0 : 1;
}
