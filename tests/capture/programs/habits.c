/* What programs do around their launches. The first argument names a habit. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

static const char *source =
    "kernel void add(global float *y, global const float *x) { y[get_global_id(0)] += STEP * x[get_global_id(0)]; }\n"
    "kernel void slow(global float *y, global const float *x) {\n"
    "  float sum = 0;\n"
    "  for (int i = 0; i < 20000; i++) sum += sin(x[i % 1024] + get_global_id(0));\n"
    "  y[get_global_id(0)] = sum;\n"
    "}";

/* Return a kernel whose y counts from 1 and whose x counts from 0. */
static cl_kernel prepared(cl_program program, const char *name, size_t count, cl_mem *y) {
  cl_kernel kernel = kernel_of(program, name);
  cl_mem x = ramp(count, 0, 0);
  *y = ramp(count, 1, 0);
  SET(kernel, 0, *y);
  SET(kernel, 1, x);
  return kernel;
}

static void add_once(cl_program program) {
  cl_mem y;
  launch(queue, prepared(program, "add", COUNT, &y), COUNT);
  print_sum(y);
}

static void *add_often(void *program) {
  cl_command_queue own = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  cl_mem y = NULL;
  for (int i = 0; i < 100; i++) {
    cl_kernel kernel = prepared(program, "add", COUNT, &y);
    launch(own, kernel, COUNT);
    CHECK(clReleaseKernel(kernel));
  }
  CHECK(clFinish(own));
  CHECK(clReleaseCommandQueue(own));
  print_sum(y);
  return NULL;
}

static void threads(cl_program program) {
  pthread_t started[4];
  for (int i = 0; i < 4; i++) pthread_create(&started[i], NULL, add_often, program);
  for (int i = 0; i < 4; i++) pthread_join(started[i], NULL);
}

/* The launch waits for a write that waits for the host, and another queue overwrites its output at once. */
static void user_event(cl_program program) {
  cl_queue_properties properties[] = {
      CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE, 0};
  cl_command_queue unordered = clCreateCommandQueueWithProperties(context, device, properties, NULL);
  cl_mem y;
  cl_kernel kernel = prepared(program, "add", COUNT, &y);

  float seven = 7, nine = 9;
  size_t size = COUNT;
  cl_event gate = clCreateUserEvent(context, NULL), filled, launched;
  CHECK(clEnqueueFillBuffer(unordered, y, &seven, sizeof seven, 0, BYTES, 1, &gate, &filled));
  CHECK(clEnqueueNDRangeKernel(unordered, kernel, 1, NULL, &size, NULL, 1, &filled, &launched));
  CHECK(clEnqueueFillBuffer(queue, y, &nine, sizeof nine, 0, BYTES, 1, &launched, NULL));
  CHECK(clFlush(unordered));
  CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
  print_sum(y);

  cl_command_type type;
  cl_ulong end;
  CHECK(clGetEventInfo(launched, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
  CHECK(clGetEventProfilingInfo(launched, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
  printf("%x\n", type);
  CHECK(clReleaseEvent(launched));
}

/* Print all by which a program could tell that a queue profiles, and the errors of launches that are refused. */
static void questions(cl_program program) {
  cl_queue_properties unordered[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  cl_command_queue queues[] = {queue, clCreateCommandQueueWithProperties(context, device, unordered, NULL)};
  cl_mem y;
  cl_kernel kernel = prepared(program, "add", COUNT, &y);
  size_t size = COUNT, too_wide = 1 << 30;
  printf("%d\n", clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &too_wide, 0, NULL, NULL));
  printf("%d\n", clEnqueueNDRangeKernel(NULL, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));

  for (int i = 0; i < 2; i++) {
    cl_ulong flags, listed[8] = {0}, end;
    size_t listed_size;
    cl_event event;
    CHECK(clGetCommandQueueInfo(queues[i], CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
    CHECK(clGetCommandQueueInfo(queues[i], CL_QUEUE_PROPERTIES_ARRAY, sizeof listed, listed, &listed_size));
    CHECK(clEnqueueNDRangeKernel(queues[i], kernel, 1, NULL, &size, NULL, 0, NULL, &event));
    CHECK(clWaitForEvents(1, &event));
    cl_int status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    printf("%d %zu %d %d\n", (int)flags, listed_size, (int)listed[1], status);
  }
}

/* Sizes grow to the largest, and then a middling one takes most of the time. */
static void sizes(cl_program program) {
  cl_mem y;
  cl_kernel kernel = prepared(program, "add", 16 * COUNT, &y);
  for (size_t size = 1; size <= 16 * COUNT; size *= 2) launch(queue, kernel, size);
  for (int i = 0; i < 5000; i++) {
    launch(queue, kernel, COUNT);
    if (i % 10 == 0) CHECK(clFinish(queue));
  }
  print_sum(y);
}

static void cheap_and_costly(cl_program program) {
  cl_mem y;
  launch(queue, prepared(program, "slow", COUNT, &y), COUNT);
  for (int i = 0; i < 3; i++) add_once(program);
}

/* One child only ends, and another starts this program anew. */
static void children(cl_program program, char *own_path) {
  add_once(program);
  for (int starts_anew = 0; starts_anew < 2; starts_anew++) {
    if (fork() == 0) {
      if (starts_anew) execl(own_path, own_path, "once", NULL);
      _exit(0);
    }
    wait(NULL);
  }
  add_once(program);
}

/* The same name with other options, and in a context of its own. */
static void variants(cl_program program) {
  add_once(program);
  add_once(built(source, "-D STEP=3"));
  open_device();
  add_once(built(source, "-D STEP=2"));
}

static cl_program through_a_binary(cl_program program, const char *file_name, int is_loaded) {
  static unsigned char room[1 << 22];
  unsigned char *binary = room;
  size_t size;
  FILE *file = fopen(file_name, is_loaded ? "rb" : "wb");
  if (is_loaded) {
    size = fread(binary, 1, sizeof room, file);
  } else {
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    fwrite(binary, 1, size, file);
  }
  fclose(file);

  program = clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&binary, NULL, NULL);
  CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
  return program;
}

static void shared_virtual_memory(cl_program program) {
  cl_mem y;
  cl_kernel kernel = prepared(program, "add", COUNT, &y);
  float *x = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0), one = 1;
  CHECK(clEnqueueSVMMemFill(queue, x, &one, sizeof one, BYTES, 0, NULL, NULL));
  CHECK(clSetKernelArgSVMPointer(kernel, 1, x));
  launch(queue, kernel, COUNT);
  print_sum(y);
}

static void large(cl_program program) {
  cl_mem y;
  launch(queue, prepared(program, "add", 256 * COUNT, &y), 256 * COUNT);
  print_sum(y);
}

static void small_and_large(cl_program program) {
  add_once(program);
  cl_mem y;
  cl_kernel kernel = prepared(program, "add", 1024 * COUNT, &y);
  for (int i = 0; i < 200; i++) launch(queue, kernel, 1024 * COUNT);
  print_sum(y);
}

static cl_kernel launched_later;
static cl_event has_launched;

static void launch_from_callback(cl_event event, cl_int status, void *unused) {
  launch(queue, launched_later, COUNT);
  CHECK(clSetUserEventStatus(has_launched, CL_COMPLETE));
}

/* The driver's own thread makes the launch. */
static void callback(cl_program program) {
  cl_mem y;
  cl_event marker;
  launched_later = prepared(program, "add", COUNT, &y);
  has_launched = clCreateUserEvent(context, NULL);
  CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
  CHECK(clSetEventCallback(marker, CL_COMPLETE, launch_from_callback, NULL));
  CHECK(clFlush(queue));
  CHECK(clWaitForEvents(1, &has_launched));
  print_sum(y);
}

/* The first launch is called off through its user event, and the second is made. */
static void cancelled(cl_program program) {
  cl_command_queue own = clCreateCommandQueue(context, device, 0, NULL);
  cl_mem y;
  size_t size = COUNT;
  cl_event gate = clCreateUserEvent(context, NULL), launched;
  CHECK(clEnqueueNDRangeKernel(own, prepared(program, "add", COUNT, &y), 1, NULL, &size, NULL, 1, &gate, &launched));
  CHECK(clSetUserEventStatus(gate, -1));
  printf("%d\n", clWaitForEvents(1, &launched));
  add_once(program);
}

int main(int count, char **words) {
#define IS(habit) (count > 1 && strcmp(words[1], habit) == 0)
  open_device();
  cl_program program = built(source, "-D STEP=2");

  if (IS("once")) add_once(program);
  if (IS("threads")) threads(program);
  if (IS("user-event")) user_event(program);
  if (IS("questions")) questions(program);
  if (IS("sizes")) sizes(program);
  if (IS("cheap-and-costly")) cheap_and_costly(program);
  if (IS("children")) children(program, words[0]);
  if (IS("variants")) variants(program);
  if (IS("save-binary")) add_once(through_a_binary(program, words[2], 0));
  if (IS("load-binary")) add_once(through_a_binary(NULL, words[2], 1));
  if (IS("svm")) shared_virtual_memory(program);
  if (IS("large")) large(program);
  if (IS("small-and-large")) small_and_large(program);
  if (IS("callback")) callback(program);
  if (IS("cancelled")) cancelled(program);
  if (IS("crash")) {
    cl_mem y;
    launch(queue, prepared(program, "add", COUNT, &y), COUNT);
    raise(SIGKILL);
  }
  if (IS("linger")) {
    add_once(program);
    pause();
  }
  return 0;
}
