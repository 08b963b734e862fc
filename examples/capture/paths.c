/* The shortest paths between all towns of a map, by squaring its matrix of distances. It knows nothing of the tuner.
 *
 *   cc -O2 paths.c -lOpenCL -o paths && ./paths
 *
 * docs/capture.md makes it faster, by finding better values for the two macros below.
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* How many rows one work-item computes. */
#ifndef ROWS
#define ROWS 1
#endif

/* The size of a work-group on both axes, where zeros leave it to the driver. */
#ifndef GROUP
#define GROUP 0, 0
#endif

enum { TOWNS = 512, SQUARINGS = 9 };

static const char *source =
    "kernel void lay_roads(global float *distance, int towns) {\n"
    "  uint to = get_global_id(0), from = get_global_id(1);\n"
    "  uint hash = (from * towns + to) * 2654435761u;\n"
    "  distance[from * towns + to] = from == to ? 0 : 1 + (hash ^ hash >> 15) % 10000;\n"
    "}\n"
    "\n"
    "kernel void shorten(global float *shorter, global const float *distance, int towns) {\n"
    "  int to = get_global_id(0), first = get_global_id(1) * ROWS;\n"
    "  float best[ROWS];\n"
    "  for (int row = 0; row < ROWS; row++) best[row] = MAXFLOAT;\n"
    "\n"
    "  for (int via = 0; via < towns; via++) {\n"
    "    float rest = distance[via * towns + to];\n"
    "    #pragma unroll\n"
    "    for (int row = 0; row < ROWS; row++) {\n"
    "      best[row] = min(best[row], distance[(first + row) * towns + via] + rest);\n"
    "    }\n"
    "  }\n"
    "  for (int row = 0; row < ROWS; row++) shorter[(first + row) * towns + to] = best[row];\n"
    "}\n";

static void check(cl_int status, const char *what) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "%s failed with %d\n", what, status);
  exit(1);
}

static cl_device_id first_device(void) {
  cl_platform_id platforms[16];
  cl_uint count = 0;
  clGetPlatformIDs(16, platforms, &count);

  cl_device_id device = NULL;
  for (cl_uint i = 0; i < count && i < 16 && !device; i++) {
    clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  }
  check(device ? CL_SUCCESS : CL_DEVICE_NOT_FOUND, "finding a device");
  return device;
}

static double milliseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(void) {
  cl_int status;
  cl_device_id device = first_device();
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  check(status, "making a context");
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

  char options[32];
  snprintf(options, sizeof options, "-D ROWS=%d", ROWS);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  check(clBuildProgram(program, 1, &device, options, NULL, NULL), "building");
  cl_kernel lay_roads = clCreateKernel(program, "lay_roads", NULL);
  cl_kernel shorten = clCreateKernel(program, "shorten", NULL);

  static float distance[TOWNS * TOWNS];
  cl_mem matrices[2];
  for (int i = 0; i < 2; i++) matrices[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof distance, NULL, NULL);

  cl_int towns = TOWNS;
  clSetKernelArg(lay_roads, 0, sizeof(cl_mem), &matrices[0]);
  clSetKernelArg(lay_roads, 1, sizeof towns, &towns);
  check(clEnqueueNDRangeKernel(queue, lay_roads, 2, NULL, (size_t[]){TOWNS, TOWNS}, NULL, 0, NULL, NULL), "lay_roads");
  clFinish(queue);

  /* Each squaring doubles the count of roads that a path may take. */
  double started = milliseconds();
  size_t global_size[] = {TOWNS, TOWNS / ROWS};
  size_t group[] = {GROUP};
  for (int i = 0; i < SQUARINGS; i++) {
    clSetKernelArg(shorten, 0, sizeof(cl_mem), &matrices[(i + 1) % 2]);
    clSetKernelArg(shorten, 1, sizeof(cl_mem), &matrices[i % 2]);
    clSetKernelArg(shorten, 2, sizeof towns, &towns);
    status = clEnqueueNDRangeKernel(queue, shorten, 2, NULL, global_size, group[0] ? group : NULL, 0, NULL, NULL);
    check(status, "shorten");
  }
  status = clEnqueueReadBuffer(queue, matrices[SQUARINGS % 2], CL_TRUE, 0, sizeof distance, distance, 0, NULL, NULL);
  check(status, "reading");
  double elapsed = milliseconds() - started;

  double sum = 0;
  for (int i = 0; i < TOWNS * TOWNS; i++) sum += distance[i];
  printf("mean distance %.4f, found in %.0f ms\n", sum / (TOWNS * TOWNS), elapsed);
  return 0;
}
