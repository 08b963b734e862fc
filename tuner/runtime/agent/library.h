/* Finding an OpenCL library and its functions. Android has neither OpenCL's headers nor a loader, so both are here. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Any of OpenCL's handles, such as a cl_mem or a cl_kernel. */
typedef void *object;
typedef struct { uint32_t order, type; } image_format;
typedef struct {
  uint32_t type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  object buffer;
} image_description;

#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu
enum {
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_COMPLETE = 0,
  CL_RUNNING = 1,
  CL_BLOCKING = 1,
  CL_MEM_READ_WRITE = 1,
  CL_QUEUE_PROFILING_ENABLE = 2,
  CL_MEM_OBJECT_IMAGE2D = 0x10F1,
  CL_MEM_OBJECT_IMAGE3D = 0x10F2,
  CL_MEM_OBJECT_IMAGE2D_ARRAY = 0x10F3,
  CL_MEM_OBJECT_IMAGE1D = 0x10F4,
  CL_MEM_OBJECT_IMAGE1D_ARRAY = 0x10F5,
  CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
  CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
  CL_PROFILING_COMMAND_START = 0x1282,
  CL_PROFILING_COMMAND_END = 0x1283
};

/* FUNCTIONS applies a macro to each function's result type, its name without "cl", and its parameters' types.
 * QUERY and EVENTS are the parameters with which every query, and every enqueuing call, ends. */
#define QUERY uint32_t, size_t, void *, size_t *
#define EVENTS uint32_t, const object *, object *
#define FUNCTIONS(F)                                                                                                   \
  F(int32_t, GetPlatformIDs, uint32_t, object *, uint32_t *)                                                           \
  F(int32_t, GetDeviceIDs, object, uint64_t, uint32_t, object *, uint32_t *)                                           \
  F(int32_t, GetPlatformInfo, object, QUERY)                                                                           \
  F(int32_t, GetDeviceInfo, object, QUERY)                                                                             \
  F(int32_t, GetProgramInfo, object, QUERY)                                                                            \
  F(int32_t, GetProgramBuildInfo, object, object, QUERY)                                                               \
  F(int32_t, GetKernelInfo, object, QUERY)                                                                             \
  F(int32_t, GetKernelWorkGroupInfo, object, object, QUERY)                                                            \
  F(int32_t, GetKernelArgInfo, object, uint32_t, QUERY)                                                                \
  F(int32_t, GetEventInfo, object, QUERY)                                                                              \
  F(int32_t, GetEventProfilingInfo, object, QUERY)                                                                     \
  F(int32_t, GetSupportedImageFormats, object, uint64_t, uint32_t, uint32_t, image_format *, uint32_t *)               \
  F(object, CreateContext, const intptr_t *, uint32_t, const object *, void *, void *, int32_t *)                      \
  F(object, CreateCommandQueue, object, object, uint64_t, int32_t *)                                                   \
  F(object, CreateBuffer, object, uint64_t, size_t, void *, int32_t *)                                                 \
  F(object, CreateSubBuffer, object, uint64_t, uint32_t, const void *, int32_t *)                                      \
  F(object, CreateImage, object, uint64_t, const image_format *, const image_description *, void *, int32_t *)         \
  F(object, CreateSampler, object, uint32_t, uint32_t, uint32_t, int32_t *)                                            \
  F(object, CreateProgramWithSource, object, uint32_t, const char **, const size_t *, int32_t *)                       \
  F(object, CreateProgramWithBinary, object, uint32_t, const object *, const size_t *, const char **, int32_t *, int32_t *) \
  F(object, CreateKernel, object, const char *, int32_t *)                                                             \
  F(object, CreateUserEvent, object, int32_t *)                                                                        \
  F(int32_t, BuildProgram, object, uint32_t, const object *, const char *, void *, void *)                             \
  F(int32_t, SetKernelArg, object, uint32_t, size_t, const void *)                                                     \
  F(int32_t, SetUserEventStatus, object, int32_t)                                                                      \
  F(int32_t, EnqueueWriteBuffer, object, object, uint32_t, size_t, size_t, const void *, EVENTS)                       \
  F(int32_t, EnqueueReadBuffer, object, object, uint32_t, size_t, size_t, void *, EVENTS)                              \
  F(int32_t, EnqueueFillBuffer, object, object, const void *, size_t, size_t, size_t, EVENTS)                          \
  F(int32_t, EnqueueCopyBuffer, object, object, object, size_t, size_t, size_t, EVENTS)                                \
  F(int32_t, EnqueueCopyBufferToImage, object, object, object, size_t, const size_t *, const size_t *, EVENTS)         \
  F(int32_t, EnqueueCopyImageToBuffer, object, object, object, const size_t *, const size_t *, size_t, EVENTS)         \
  F(int32_t, EnqueueNDRangeKernel, object, object, uint32_t, const size_t *, const size_t *, const size_t *, EVENTS)   \
  F(int32_t, WaitForEvents, uint32_t, const object *)                                                                  \
  F(int32_t, Flush, object)                                                                                            \
  F(int32_t, Finish, object)                                                                                           \
  F(int32_t, ReleaseMemObject, object)                                                                                 \
  F(int32_t, ReleaseSampler, object)                                                                                   \
  F(int32_t, ReleaseProgram, object)                                                                                   \
  F(int32_t, ReleaseKernel, object)                                                                                    \
  F(int32_t, ReleaseEvent, object)

/* The loaded functions: cl.Finish is clFinish. */
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
static struct { FUNCTIONS(MEMBER) } cl;

#if UINTPTR_MAX > 0xFFFFFFFFu
#define LIB "lib64/"
#else
#define LIB "lib/"
#endif
static const char *const usual_libraries[] = {
    "libOpenCL.so.1", "libOpenCL.so", "/vendor/" LIB "libOpenCL.so", "/system/vendor/" LIB "libOpenCL.so",
    "/vendor/" LIB "egl/libGLES_mali.so", "/system/vendor/" LIB "egl/libGLES_mali.so", "/vendor/" LIB "libPVROCL.so",
    "libOpenCL-pixel.so", "libmali.so", "/System/Library/Frameworks/OpenCL.framework/OpenCL", NULL};

/* Sets a function pointer, and returns 0 for NULL. ISO C cannot convert dlsym's result, so its bytes are copied. */
static int assign(void *function, void *address) {
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* Returns NULL once `cl` has the functions of a library with a platform, and else what is wrong with it. */
static const char *load_library(const char *name) {
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library) return dlerror();

  /* A Pixel's library hands out its functions through two of its own. */
  void (*enable)(void);
  void *(*find)(const char *);
  if (assign(&enable, dlsym(library, "enableOpenCL"))) enable();
  assign(&find, dlsym(library, "loadOpenCLPointer"));

#define FIND(result, name, ...)                                                 \
  if (!assign(&cl.name, find ? find("cl" #name) : dlsym(library, "cl" #name)))  \
    return "it lacks cl" #name " of OpenCL 1.2";
  FUNCTIONS(FIND)

  uint32_t platforms = 0;
  return cl.GetPlatformIDs(0, NULL, &platforms) || !platforms ? "it has no platform" : NULL;
}

/* Loads the library that the user names, or else the first usual one that serves. Returns 0 where none does, and
 * `complaints` then has a line for each that was tried. */
static int find_library(char *complaints, size_t room) {
  const char *const chosen[] = {getenv("TUNER_OPENCL_LIBRARY"), NULL};
  const char *const *names = chosen[0] && *chosen[0] ? chosen : usual_libraries;
  complaints[0] = 0;
  for (const char *const *name = names; *name; name++) {
    const char *cause = load_library(*name);
    if (!cause) return 1;

    const size_t used = strlen(complaints);
    if (strstr(cause, *name)) snprintf(complaints + used, room - used, "%s\n", cause);
    else snprintf(complaints + used, room - used, "%s: %s\n", *name, cause);
  }
  return 0;
}
