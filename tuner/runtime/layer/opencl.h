/* The part of OpenCL that the layer uses. It is declared here, so that building the layer needs no OpenCL headers. */
#include <stddef.h>
#include <stdint.h>

/* Any of OpenCL's handles, such as a cl_mem or a cl_kernel. */
typedef void *object;

enum {
  CL_SUCCESS = 0,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_PROFILING_INFO_NOT_AVAILABLE = -7,
  CL_INVALID_VALUE = -30,
  CL_COMPLETE = 0,
  CL_MEM_READ_WRITE = 1,
  CL_QUEUE_PROFILING_ENABLE = 2,
  CL_QUEUE_ON_DEVICE = 4,
  CL_PLATFORM_NAME = 0x0902,
  CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
  CL_DEVICE_NAME = 0x102B,
  CL_DEVICE_PLATFORM = 0x1031,
  CL_QUEUE_CONTEXT = 0x1090,
  CL_QUEUE_DEVICE = 0x1091,
  CL_QUEUE_PROPERTIES = 0x1093,
  CL_QUEUE_PROPERTIES_ARRAY = 0x1098,
  CL_MEM_OBJECT_BUFFER = 0x10F0,
  CL_MEM_OBJECT_IMAGE1D_ARRAY = 0x10F5,
  CL_MEM_OBJECT_PIPE = 0x10F7,
  CL_MEM_TYPE = 0x1100,
  CL_MEM_SIZE = 0x1102,
  CL_MEM_HOST_PTR = 0x1103,
  CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107,
  CL_MEM_OFFSET = 0x1108,
  CL_IMAGE_FORMAT = 0x1110,
  CL_IMAGE_ELEMENT_SIZE = 0x1111,
  CL_IMAGE_WIDTH = 0x1114,
  CL_IMAGE_HEIGHT = 0x1115,
  CL_IMAGE_DEPTH = 0x1116,
  CL_IMAGE_ARRAY_SIZE = 0x1117,
  CL_SAMPLER_NORMALIZED_COORDS = 0x1152,
  CL_SAMPLER_ADDRESSING_MODE = 0x1153,
  CL_SAMPLER_FILTER_MODE = 0x1154,
  CL_PROGRAM_SOURCE = 0x1164,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_KERNEL_FUNCTION_NAME = 0x1190,
  CL_KERNEL_NUM_ARGS = 0x1191,
  CL_KERNEL_EXEC_INFO_SVM_PTRS = 0x11B6,
  CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM = 0x11B7,
  CL_EVENT_COMMAND_QUEUE = 0x11D0,
  CL_EVENT_COMMAND_TYPE = 0x11D1,
  CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
  CL_PROFILING_COMMAND_START = 0x1282,
  CL_PROFILING_COMMAND_END = 0x1283,
  CL_LAYER_API_VERSION = 0x4240,
  CL_LAYER_NAME = 0x4241,
  CL_LAYER_API_VERSION_100 = 100
};

/* The parameters with which every query, and every enqueuing call, ends; and the same as arguments. */
#define QUERY uint32_t what, size_t room, void *answer, size_t *answer_size
#define THE_QUERY what, room, answer, answer_size
#define EVENTS uint32_t wait_count, const object *wait_list, object *event
#define THE_EVENTS wait_count, wait_list, event
/* Other runs of parameters that several functions share. */
#define DEVICES uint32_t device_count, const object *devices
#define CALLBACK void *notify, void *user_data
#define SIZES const size_t *

/* These lists apply a macro to each function's place in the dispatch table (cl_icd_dispatch, in CL/cl_icd.h), its
 * result type, its name without "cl", and its parameters. The layer only calls the first, and replaces the second. */
#define CALLED_FUNCTIONS(F)                                                                                            \
  F(1, int32_t, GetPlatformInfo, object, QUERY)                                                                        \
  F(3, int32_t, GetDeviceInfo, object, QUERY)                                                                          \
  F(20, int32_t, GetMemObjectInfo, object, QUERY)                                                                      \
  F(21, int32_t, GetImageInfo, object, QUERY)                                                                          \
  F(25, int32_t, GetSamplerInfo, object, QUERY)                                                                        \
  F(39, int32_t, GetKernelInfo, object, QUERY)                                                                         \
  F(46, int32_t, Flush, object)                                                                                        \
  F(50, int32_t, EnqueueCopyBuffer, object, object, object, size_t, size_t, size_t, EVENTS)                            \
  F(54, int32_t, EnqueueCopyImageToBuffer, object, object, object, SIZES, SIZES, size_t, EVENTS)

#define REPLACED_FUNCTIONS(F)                                                                                          \
  F(9, object, CreateCommandQueue, object, object, uint64_t, int32_t *)                                                \
  F(10, int32_t, RetainCommandQueue, object)                                                                           \
  F(11, int32_t, ReleaseCommandQueue, object)                                                                          \
  F(12, int32_t, GetCommandQueueInfo, object, QUERY)                                                                   \
  F(14, object, CreateBuffer, object, uint64_t, size_t, void *, int32_t *)                                             \
  F(15, object, CreateImage2D, object, uint64_t, const void *, size_t, size_t, size_t, void *, int32_t *)              \
  F(16, object, CreateImage3D, object, uint64_t, const void *, size_t, size_t, size_t, size_t, size_t, void *,         \
    int32_t *)                                                                                                         \
  F(17, int32_t, RetainMemObject, object)                                                                              \
  F(18, int32_t, ReleaseMemObject, object)                                                                             \
  F(22, object, CreateSampler, object, uint32_t, uint32_t, uint32_t, int32_t *)                                        \
  F(23, int32_t, RetainSampler, object)                                                                                \
  F(24, int32_t, ReleaseSampler, object)                                                                               \
  F(26, object, CreateProgramWithSource, object, uint32_t, const char **, SIZES, int32_t *)                            \
  F(27, object, CreateProgramWithBinary, object, DEVICES, SIZES, const char **, int32_t *, int32_t *)                  \
  F(30, int32_t, BuildProgram, object, DEVICES, const char *, CALLBACK)                                                \
  F(32, int32_t, GetProgramInfo, object, QUERY)                                                                        \
  F(34, object, CreateKernel, object, const char *, int32_t *)                                                         \
  F(35, int32_t, CreateKernelsInProgram, object, uint32_t, object *, uint32_t *)                                       \
  F(36, int32_t, RetainKernel, object)                                                                                 \
  F(37, int32_t, ReleaseKernel, object)                                                                                \
  F(38, int32_t, SetKernelArg, object, uint32_t, size_t, const void *)                                                 \
  F(41, int32_t, WaitForEvents, uint32_t, const object *)                                                              \
  F(42, int32_t, GetEventInfo, object, QUERY)                                                                          \
  F(43, int32_t, RetainEvent, object)                                                                                  \
  F(44, int32_t, ReleaseEvent, object)                                                                                 \
  F(45, int32_t, GetEventProfilingInfo, object, QUERY)                                                                 \
  F(47, int32_t, Finish, object)                                                                                       \
  F(48, int32_t, EnqueueReadBuffer, object, object, uint32_t, size_t, size_t, void *, EVENTS)                          \
  F(51, int32_t, EnqueueReadImage, object, object, uint32_t, SIZES, SIZES, size_t, size_t, void *, EVENTS)             \
  F(56, void *, EnqueueMapBuffer, object, object, uint32_t, uint64_t, size_t, size_t, EVENTS, int32_t *)               \
  F(57, void *, EnqueueMapImage, object, object, uint32_t, uint64_t, SIZES, SIZES, size_t *, size_t *, EVENTS,         \
    int32_t *)                                                                                                         \
  F(59, int32_t, EnqueueNDRangeKernel, object, object, uint32_t, SIZES, SIZES, SIZES, EVENTS)                          \
  F(60, int32_t, EnqueueTask, object, object, EVENTS)                                                                  \
  F(66, object, CreateFromGLBuffer, object, uint64_t, uint32_t, int32_t *)                                             \
  F(82, object, CreateSubBuffer, object, uint64_t, uint32_t, const void *, int32_t *)                                  \
  F(84, object, CreateUserEvent, object, int32_t *)                                                                    \
  F(85, int32_t, SetUserEventStatus, object, int32_t)                                                                  \
  F(86, int32_t, EnqueueReadBufferRect, object, object, uint32_t, SIZES, SIZES, SIZES, size_t, size_t, size_t, size_t, \
    void *, EVENTS)                                                                                                    \
  F(96, object, CreateImage, object, uint64_t, const void *, const void *, void *, int32_t *)                          \
  F(97, object, CreateProgramWithBuiltInKernels, object, DEVICES, const char *, int32_t *)                             \
  F(98, int32_t, CompileProgram, object, DEVICES, const char *, uint32_t, const object *, const char **, CALLBACK)     \
  F(99, object, LinkProgram, object, DEVICES, const char *, uint32_t, const object *, CALLBACK, int32_t *)             \
  F(108, object, CreateFromGLTexture, object, uint64_t, uint32_t, int32_t, uint32_t, int32_t *)                        \
  F(123, object, CreateCommandQueueWithProperties, object, object, const uint64_t *, int32_t *)                        \
  F(124, object, CreatePipe, object, uint64_t, uint32_t, uint32_t, const void *, int32_t *)                            \
  F(133, object, CreateSamplerWithProperties, object, const void *, int32_t *)                                         \
  F(134, int32_t, SetKernelArgSVMPointer, object, uint32_t, const void *)                                              \
  F(135, int32_t, SetKernelExecInfo, object, uint32_t, size_t, const void *)                                           \
  F(137, object, CloneKernel, object, int32_t *)                                                                       \
  F(138, object, CreateProgramWithIL, object, const void *, size_t, int32_t *)                                         \
  F(146, object, CreateBufferWithProperties, object, const void *, uint64_t, size_t, void *, int32_t *)                \
  F(147, object, CreateImageWithProperties, object, const void *, uint64_t, const void *, const void *, void *,        \
    int32_t *)

/* The size of OpenCL 3.0's dispatch table. */
enum { DISPATCH_ENTRIES = 149 };

/* What lies below this layer: another layer, or the drivers. The layer's own calls go straight there. */
#define AS_MEMBER(place, result, name, ...) result (*name)(__VA_ARGS__);
static struct {
  CALLED_FUNCTIONS(AS_MEMBER)
  REPLACED_FUNCTIONS(AS_MEMBER)
} driver;

/* Fill a variable with the answer to a query, as in ASK(GetMemObjectInfo, buffer, CL_MEM_SIZE, size). */
#define ASK(function, handle, what, variable) driver.function(handle, what, sizeof(variable), &(variable), NULL)
