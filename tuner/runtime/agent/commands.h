/* The process that does the work: it reads requests, makes their OpenCL calls, and writes the answers.
 *
 * Each command of protocol.h has a function here, which reads the request in hand and sends exactly one answer. Every
 * word comes from the link, so each is checked before the driver sees it. serve(), at the end, is the loop.
 */
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "library.h"
#include "protocol.h"

enum { MAX_DEVICES = 64, MAX_INFO_BYTES = 1 << 20, MAX_PATTERN_BYTES = 128, MAX_REPEATS = 1 << 20, MAX_ZONES = 256 };
/* Answers wait in their pipe up to this size, so that no other process wakes between timed launches. */
enum { QUIET_BYTES = 12 << 10 };

/* ---- State ---- */

static struct { object platform, id; } devices[MAX_DEVICES];
static size_t device_count;
static object device, context, queue;

typedef enum { IS_FREE, IS_BUFFER, IS_IMAGE, IS_SAMPLER, IS_PROGRAM, IS_KERNEL } slot_type;
static struct { slot_type type; object value; } slots[MAX_SLOTS];

static int holds(size_t slot, slot_type type) { return slot < MAX_SLOTS && slots[slot].type == type; }
static object in_slot(size_t slot) { return slots[slot].value; }

/* The request in hand. Its data ends with a further NUL. */
static size_t word[MAX_WORDS], word_count;
static char *data;
static size_t data_bytes;

/* ---- Answering ---- */

/* The pipes to the relay, which passes answers on when the doorbell rings. */
static int answers, doorbell;
static size_t unflushed_bytes;
/* A request has failed since the last FLUSH. */
static int has_failed;

static void ring(void) {
  unflushed_bytes = 0;
  if (!write_all(doorbell, "", 1)) _exit(0);
}

static void answer(int32_t status, const void *bytes, size_t count) {
  const reply_header header = {ANSWER, status, (uint32_t)count};
  if (status) has_failed = 1;
  if (!write_all(answers, &header, sizeof header)) _exit(0);

  /* The bell rings before the data is written, since that blocks until the relay has made room in the pipe. */
  unflushed_bytes += sizeof header + count;
  if (unflushed_bytes > QUIET_BYTES) ring();
  if (!write_all(answers, bytes, count)) _exit(0);
}

/* Answers with a status. `what` names the call, or says what is wrong, and is sent only for a failure. */
static void conclude(int32_t status, const char *what) { answer(status, what, status ? strlen(what) : 0); }

/* Answers likewise, but with some bytes for a success. */
static void conclude_with(int32_t status, const char *what, const void *bytes, size_t count) {
  if (status) conclude(status, what);
  else answer(0, bytes, count);
}

/* Refuses the request, and returns from its function, unless a condition holds. */
#define REQUIRE(condition)                 \
  do {                                     \
    if (!(condition)) {                    \
      conclude(BAD_REQUEST, #condition);   \
      return;                              \
    }                                      \
  } while (0)

/* Makes an OpenCL call, and answers with its status. */
#define CALL(name, ...) conclude(cl.name(__VA_ARGS__), "cl" #name)
#define NO_EVENTS 0, NULL, NULL

/* Makes an object into the slot that the request's first word names, and answers with the status. */
#define CREATE(slot_kind, name, ...)                       \
  do {                                                     \
    int32_t status = 0;                                    \
    REQUIRE(holds(word[0], IS_FREE));                      \
    slots[word[0]].value = cl.name(__VA_ARGS__, &status);  \
    slots[word[0]].type = status ? IS_FREE : slot_kind;    \
    conclude(status, "cl" #name);                          \
  } while (0)

/* ---- Devices and queries ---- */

static void list_devices(void) {
  static char complaints[4096];
  if (!device_count && !find_library(complaints, sizeof complaints)) {
    conclude(NO_LIBRARY, complaints);
    return;
  }

  object platforms[MAX_DEVICES];
  uint32_t platform_count = 0;
  cl.GetPlatformIDs(MAX_DEVICES, platforms, &platform_count);

  unsigned char platform_numbers[MAX_DEVICES];
  device_count = 0;
  for (uint32_t p = 0; p < platform_count && p < MAX_DEVICES; p++) {
    object ids[MAX_DEVICES];
    uint32_t count = 0;
    if (cl.GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count)) continue;
    for (uint32_t d = 0; d < count && device_count < MAX_DEVICES; d++, device_count++) {
      devices[device_count].platform = platforms[p];
      devices[device_count].id = ids[d];
      platform_numbers[device_count] = (unsigned char)p;
    }
  }
  answer(0, platform_numbers, device_count);
}

static void open_device(void) {
  const size_t number = word[0];
  REQUIRE(number < device_count);
  device = devices[number].id;
  queue = NULL;

  int32_t status = 0;
  context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &status);
  if (status) {
    conclude(status, "clCreateContext");
    return;
  }
  queue = cl.CreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
  conclude(status, "clCreateCommandQueue");
}

static int32_t query_image_formats(size_t room, void *value, size_t *bytes) {
  uint32_t count = 0;
  const int32_t status = cl.GetSupportedImageFormats(context, CL_MEM_READ_WRITE, CL_MEM_OBJECT_IMAGE2D,
                                                     (uint32_t)(room / sizeof(image_format)), value, &count);
  *bytes = count * sizeof(image_format);
  return status;
}

/* Makes the clGet...Info call that the request asks for. The arguments are the last three of such a call. */
static int32_t query(size_t room, void *value, size_t *bytes) {
  const size_t subject = word[0], which = word[1];
  const uint32_t parameter = (uint32_t)word[2], argument = (uint32_t)word[3];
  const int is_device = which < device_count, is_kernel = holds(which, IS_KERNEL);

  if (subject == OF_PLATFORM && is_device)
    return cl.GetPlatformInfo(devices[which].platform, parameter, room, value, bytes);
  if (subject == OF_DEVICE && is_device)
    return cl.GetDeviceInfo(devices[which].id, parameter, room, value, bytes);
  /* The query of binaries writes through pointers that it is given, so it has a command of its own. */
  if (subject == OF_PROGRAM && holds(which, IS_PROGRAM) && parameter != CL_PROGRAM_BINARIES)
    return cl.GetProgramInfo(in_slot(which), parameter, room, value, bytes);
  if (subject == OF_KERNEL && is_kernel)
    return cl.GetKernelInfo(in_slot(which), parameter, room, value, bytes);
  if (subject == OF_WORK_GROUP && is_kernel)
    return cl.GetKernelWorkGroupInfo(in_slot(which), device, parameter, room, value, bytes);
  if (subject == OF_ARGUMENT && is_kernel)
    return cl.GetKernelArgInfo(in_slot(which), argument, parameter, room, value, bytes);
  if (subject == OF_IMAGE_FORMATS && queue)
    return query_image_formats(room, value, bytes);
  return BAD_REQUEST;
}

/* Asks for the value's size, and then for the value. */
static void get_info(void) {
  static uint64_t value[MAX_INFO_BYTES / 8];
  size_t bytes = 0, ignored = 0;
  int32_t status = query(0, NULL, &bytes);
  if (!status && bytes) status = bytes <= sizeof value ? query(bytes, value, &ignored) : CL_OUT_OF_HOST_MEMORY;
  conclude_with(status, "a query", value, bytes);
}

/* ---- Memory ---- */

static void create_buffer(void) {
  const size_t bytes = word[1];
  CREATE(IS_BUFFER, CreateBuffer, context, CL_MEM_READ_WRITE, bytes, NULL);
}

static void create_sub_buffer(void) {
  const size_t whole = word[1];
  const size_t region[2] = {word[2], word[3]}; /* Its offset and its bytes. */
  REQUIRE(holds(whole, IS_BUFFER));
  CREATE(IS_BUFFER, CreateSubBuffer, in_slot(whole), CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, region);
}

static void create_image(void) {
  const size_t type = word[1], *region = word + 4, buffer = word[7];
  const image_format format = {.order = (uint32_t)word[2], .type = (uint32_t)word[3]};
  REQUIRE(type >= CL_MEM_OBJECT_IMAGE2D && type <= CL_MEM_OBJECT_IMAGE1D_BUFFER);
  REQUIRE(type != CL_MEM_OBJECT_IMAGE1D_BUFFER || holds(buffer, IS_BUFFER));

  /* In a region, the count of an array's layers follows the last size of one layer. */
  image_description description = {.type = (uint32_t)type, .width = region[0]};
  if (type <= CL_MEM_OBJECT_IMAGE2D_ARRAY) description.height = region[1];
  if (type == CL_MEM_OBJECT_IMAGE3D) description.depth = region[2];
  if (type == CL_MEM_OBJECT_IMAGE2D_ARRAY) description.array_size = region[2];
  if (type == CL_MEM_OBJECT_IMAGE1D_ARRAY) description.array_size = region[1];
  if (type == CL_MEM_OBJECT_IMAGE1D_BUFFER) description.buffer = in_slot(buffer);
  CREATE(IS_IMAGE, CreateImage, context, CL_MEM_READ_WRITE, &format, &description, NULL);
}

static void create_sampler(void) {
  const uint32_t is_normalized = word[1] != 0, addressing = (uint32_t)word[2], filter = (uint32_t)word[3];
  CREATE(IS_SAMPLER, CreateSampler, context, is_normalized, addressing, filter);
}

static void release(void) {
  const size_t slot = word[0];
  REQUIRE(slot < MAX_SLOTS);
  switch (slots[slot].type) {
    case IS_BUFFER:
    case IS_IMAGE: cl.ReleaseMemObject(in_slot(slot)); break;
    case IS_SAMPLER: cl.ReleaseSampler(in_slot(slot)); break;
    case IS_PROGRAM: cl.ReleaseProgram(in_slot(slot)); break;
    case IS_KERNEL: cl.ReleaseKernel(in_slot(slot)); break;
    case IS_FREE: break;
  }
  slots[slot].type = IS_FREE;
  answer(0, NULL, 0);
}

/* Drivers add an offset to a size without looking for overflow. */
static int is_range(size_t offset, size_t bytes) { return bytes && offset <= SIZE_MAX / 2 && bytes <= SIZE_MAX / 2; }

static void write_buffer(void) {
  const size_t buffer = word[0], offset = word[1];
  REQUIRE(holds(buffer, IS_BUFFER) && is_range(offset, data_bytes));
  CALL(EnqueueWriteBuffer, queue, in_slot(buffer), CL_BLOCKING, offset, data_bytes, data, NO_EVENTS);
}

static void read_buffer(void) {
  const size_t buffer = word[0], offset = word[1], bytes = word[2];
  REQUIRE(holds(buffer, IS_BUFFER) && is_range(offset, bytes) && bytes <= MAX_DATA);

  void *values = malloc(bytes);
  int32_t status = CL_OUT_OF_HOST_MEMORY;
  if (values) status = cl.EnqueueReadBuffer(queue, in_slot(buffer), CL_BLOCKING, offset, bytes, values, NO_EVENTS);
  conclude_with(status, "clEnqueueReadBuffer", values, bytes);
  free(values);
}

static void fill_buffer(void) {
  const size_t buffer = word[0], offset = word[1], bytes = word[2];
  REQUIRE(holds(buffer, IS_BUFFER) && is_range(offset, bytes) && data_bytes >= 1 && data_bytes <= MAX_PATTERN_BYTES);
  CALL(EnqueueFillBuffer, queue, in_slot(buffer), data, data_bytes, offset, bytes, NO_EVENTS);
}

static void copy_buffer(void) {
  const size_t source = word[0], target = word[1], source_offset = word[2], target_offset = word[3], bytes = word[4];
  REQUIRE(holds(source, IS_BUFFER) && is_range(source_offset, bytes));
  REQUIRE(holds(target, IS_BUFFER) && is_range(target_offset, bytes));
  CALL(EnqueueCopyBuffer, queue, in_slot(source), in_slot(target), source_offset, target_offset, bytes, NO_EVENTS);
}

static void copy_image(void) {
  const size_t buffer = word[0], image = word[1], is_to_image = word[5];
  const size_t origin[3] = {0, 0, 0}, region[3] = {word[2], word[3], word[4]};
  REQUIRE(holds(buffer, IS_BUFFER) && holds(image, IS_IMAGE));
  if (is_to_image) CALL(EnqueueCopyBufferToImage, queue, in_slot(buffer), in_slot(image), 0, origin, region, NO_EVENTS);
  else CALL(EnqueueCopyImageToBuffer, queue, in_slot(image), in_slot(buffer), origin, region, 0, NO_EVENTS);
}

/* ---- Programs and kernels ---- */

/* Answers with the compiler's log, or with the status where that is blank. `program` may be NULL. */
static void explain_build(object program, int32_t status) {
  size_t bytes = 0;
  char *log = NULL;
  if (program && !cl.GetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes) && bytes < MAX_DATA)
    log = calloc(bytes + 1, 1);
  if (log) cl.GetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);

  char cause[64];
  snprintf(cause, sizeof cause, "clBuildProgram failed with status %d", (int)status);
  const int is_blank = !log || !log[strspn(log, " \n")];
  conclude(BUILD_FAILED, is_blank ? cause : log);
  free(log);
}

static void build(void) {
  const size_t slot = word[0], is_binary = word[1];
  const char *options = data;
  const size_t options_bytes = strlen(options) + 1;
  REQUIRE(holds(slot, IS_FREE) && options_bytes < data_bytes);
  const char *content = data + options_bytes;
  const size_t bytes = data_bytes - options_bytes;

  int32_t status = 0;
  object program = is_binary ? cl.CreateProgramWithBinary(context, 1, &device, &bytes, &content, NULL, &status)
                             : cl.CreateProgramWithSource(context, 1, &content, &bytes, &status);
  if (status) {
    explain_build(NULL, status);
    return;
  }

  status = cl.BuildProgram(program, 1, &device, options, NULL, NULL);
  if (status) {
    explain_build(program, status);
    cl.ReleaseProgram(program);
    return;
  }
  slots[slot].type = IS_PROGRAM;
  slots[slot].value = program;
  answer(0, NULL, 0);
}

static void get_binary(void) {
  REQUIRE(holds(word[0], IS_PROGRAM));
  const object program = in_slot(word[0]);

  size_t bytes = 0;
  int32_t status = cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
  void *binary = bytes <= MAX_DATA ? malloc(bytes + 1) : NULL;
  if (!status && !binary) status = CL_OUT_OF_HOST_MEMORY;
  if (!status) status = cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
  conclude_with(status, "clGetProgramInfo", binary, bytes);
  free(binary);
}

static void create_kernel(void) {
  const size_t program = word[1];
  REQUIRE(holds(program, IS_PROGRAM));
  CREATE(IS_KERNEL, CreateKernel, in_slot(program), data);
}

static void set_argument(void) {
  const size_t form = word[2], operand = word[3];
  const int is_object = holds(operand, IS_BUFFER) || holds(operand, IS_IMAGE) || holds(operand, IS_SAMPLER);
  REQUIRE(holds(word[0], IS_KERNEL) && form <= NULL_POINTER && (form != BY_SLOT || is_object));
  const object kernel = in_slot(word[0]);
  const uint32_t index = (uint32_t)word[1];

  if (form == BY_VALUE) {
    CALL(SetKernelArg, kernel, index, data_bytes, data);
  } else if (form == LOCAL_MEMORY) {
    CALL(SetKernelArg, kernel, index, operand, NULL);
  } else {
    const object pointee = form == BY_SLOT ? in_slot(operand) : NULL;
    CALL(SetKernelArg, kernel, index, sizeof pointee, &pointee);
  }
}

/* ---- Launches ---- */

/* The words of a RUN request, and those of each launch in it. A first local size of 0 lets the driver choose. */
enum { RUN_REPEATS, RUN_TELLS_BEGINNING, RUN_LAUNCHES };
enum { LAUNCH_KERNEL, LAUNCH_DIMENSIONS, LAUNCH_GLOBAL_SIZE, LAUNCH_LOCAL_SIZE = 5, LAUNCH_OFFSET = 8, LAUNCH_WORDS = 11 };
enum { MAX_LAUNCHES = MAX_WORDS / LAUNCH_WORDS };

static const size_t *launch_at(size_t number) { return word + RUN_LAUNCHES + number * LAUNCH_WORDS; }

/* The launch waits for `gate`, and gives an `event`. Either may be NULL. */
static int32_t enqueue(const size_t *launch, const object *gate, object *event) {
  const size_t *local_size = launch[LAUNCH_LOCAL_SIZE] ? launch + LAUNCH_LOCAL_SIZE : NULL;
  const size_t *offset = launch + LAUNCH_OFFSET;
  if (!offset[0] && !offset[1] && !offset[2]) offset = NULL;
  return cl.EnqueueNDRangeKernel(queue, in_slot(launch[LAUNCH_KERNEL]), (uint32_t)launch[LAUNCH_DIMENSIONS], offset,
                                 launch + LAUNCH_GLOBAL_SIZE, local_size, gate != NULL, gate, event);
}

static void wait_until_running(object event) {
  const struct timespec millisecond = {0, 1000000};
  int32_t state = CL_RUNNING;
  cl.Flush(queue);
  while (!cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) && state > CL_RUNNING)
    nanosleep(&millisecond, NULL);
}

/* Writes an event's start and end, or zeros where the driver does not tell them. */
static void read_span(object event, uint64_t *span) {
  if (cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof *span, span, NULL) ||
      cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof *span, span + 1, NULL))
    span[0] = span[1] = 0;
}

/* Makes the request's launches. `times` gets their wall time, and then the span of each in the first repeat. */
static int32_t launch_all(size_t count, uint64_t *times) {
  static object events[MAX_LAUNCHES];
  size_t event_count = 0;
  const size_t repeats = word[RUN_REPEATS];
  int32_t status = cl.Finish(queue);
  const uint64_t start = now_ns();

  /* Several launches wait behind an event until all are in the queue, so that no enqueuing falls between them. */
  const object gate = !status && count > 1 && repeats == 1 ? cl.CreateUserEvent(context, &status) : NULL;
  for (size_t i = 0; i < count * repeats && !status; i++) {
    const int has_event = i < count;
    status = enqueue(launch_at(i % count), gate && i == 0 ? &gate : NULL, has_event ? events + i : NULL);
    if (has_event && !status) event_count++;
  }
  if (gate) cl.SetUserEventStatus(gate, CL_COMPLETE);

  if (word[RUN_TELLS_BEGINNING]) {
    if (event_count) wait_until_running(events[0]);
    answer(0, NULL, 0);
  }
  const int32_t wait_status = event_count ? cl.WaitForEvents((uint32_t)event_count, events) : 0;
  const int32_t finish_status = cl.Finish(queue);
  times[0] = now_ns() - start;

  for (size_t i = 0; i < event_count; i++) {
    read_span(events[i], times + 1 + 2 * i);
    cl.ReleaseEvent(events[i]);
  }
  if (gate) cl.ReleaseEvent(gate);
  if (status) return status;
  return wait_status ? wait_status : finish_status;
}

/* Returns why a RUN request must not be carried out, or 0. */
static int32_t check_run(size_t count) {
  if (has_failed) return SKIPPED;
  if (word[RUN_REPEATS] < 1 || word[RUN_REPEATS] > MAX_REPEATS) return BAD_REQUEST;
  for (size_t i = 0; i < count; i++) {
    const size_t dimensions = launch_at(i)[LAUNCH_DIMENSIONS];
    if (!holds(launch_at(i)[LAUNCH_KERNEL], IS_KERNEL) || dimensions < 1 || dimensions > 3) return BAD_REQUEST;
  }
  return 0;
}

/* Where the host asks to be told of the beginning, it expects two answers, even of launches that never begin. */
static void run(void) {
  static uint64_t times[1 + 2 * MAX_LAUNCHES];
  const size_t count = (word_count - RUN_LAUNCHES) / LAUNCH_WORDS;
  int32_t status = check_run(count);
  if (!status) status = launch_all(count, times);
  else if (word[RUN_TELLS_BEGINNING]) answer(0, NULL, 0);
  conclude_with(status, "clEnqueueNDRangeKernel", times, (1 + 2 * count) * sizeof *times);
}

/* ---- The machine ---- */

/* Reads the first word of one of a zone's files into 64 bytes. Returns 0 where it cannot. */
static int read_zone(size_t zone, const char *file, char *text) {
  const char *folder = getenv("TUNER_THERMAL_FOLDER");
  char path[1024];
  snprintf(path, sizeof path, "%s/thermal_zone%zu/%s", folder ? folder : "/sys/class/thermal", zone, file);

  FILE *stream = fopen(path, "r");
  if (!stream) return 0;
  const int is_read = fscanf(stream, "%63s", text) == 1;
  fclose(stream);
  return is_read;
}

static void read_thermal_zones(void) {
  enum { LINE_BYTES = 160 }; /* Room for a number and two words. */
  static char lines[MAX_ZONES * LINE_BYTES];
  size_t used = 0;
  REQUIRE(word_count <= MAX_ZONES);

  for (size_t i = 0; i < word_count; i++) {
    char reading[64], type[64];
    if (!read_zone(word[i], "temp", reading)) continue;
    if (!read_zone(word[i], "type", type)) strcpy(type, "-");
    used += (size_t)snprintf(lines + used, LINE_BYTES, "%zu %s %s\n", word[i], reading, type);
  }
  answer(0, lines, used);
}

/* The turn is a name among Linux's abstract sockets. That needs no disk or folder, any user can take it, and it is
 * freed when its holder dies. Nothing listens on it. A system that has no such names has no turns. */
static void take_turn(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  REQUIRE(data_bytes < sizeof address.sun_path);
  memcpy(address.sun_path + 1, data, data_bytes); /* A path that begins with a NUL is abstract. */
  const socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + data_bytes);

  const int held = socket(AF_UNIX, SOCK_STREAM, 0);
  const char is_ours = held < 0 || !bind(held, (const struct sockaddr *)&address, length) || errno != EADDRINUSE;
  if (!is_ours) close(held);
  answer(0, &is_ours, 1);
}

/* ---- Serving ---- */

enum { AT_ANY_TIME, ON_OPEN_DEVICE };
static const struct {
  void (*carry_out)(void);
  size_t least_words;
  int when;
} commands[COMMAND_COUNT] = {
    [DEVICES] = {list_devices, 0, AT_ANY_TIME},
    [OPEN] = {open_device, 1, AT_ANY_TIME},
    [INFO] = {get_info, 4, AT_ANY_TIME},
    [BUFFER] = {create_buffer, 2, ON_OPEN_DEVICE},
    [SUB_BUFFER] = {create_sub_buffer, 4, ON_OPEN_DEVICE},
    [IMAGE] = {create_image, 8, ON_OPEN_DEVICE},
    [SAMPLER] = {create_sampler, 4, ON_OPEN_DEVICE},
    [RELEASE] = {release, 1, AT_ANY_TIME},
    [WRITE] = {write_buffer, 2, ON_OPEN_DEVICE},
    [READ] = {read_buffer, 3, ON_OPEN_DEVICE},
    [FILL] = {fill_buffer, 3, ON_OPEN_DEVICE},
    [COPY] = {copy_buffer, 5, ON_OPEN_DEVICE},
    [COPY_IMAGE] = {copy_image, 6, ON_OPEN_DEVICE},
    [BUILD] = {build, 2, ON_OPEN_DEVICE},
    [BINARY] = {get_binary, 1, ON_OPEN_DEVICE},
    [KERNEL] = {create_kernel, 2, ON_OPEN_DEVICE},
    [ARGUMENT] = {set_argument, 4, ON_OPEN_DEVICE},
    [RUN] = {run, RUN_LAUNCHES + LAUNCH_WORDS, ON_OPEN_DEVICE},
    [THERMAL] = {read_thermal_zones, 0, AT_ANY_TIME},
    [TAKE_TURN] = {take_turn, 0, AT_ANY_TIME},
};

static void dispatch(uint32_t command) {
  if (command == BEAT) return;

  if (command == FLUSH) {
    has_failed = 0;
    ring();
  } else if (word_count < commands[command].least_words) {
    conclude(BAD_REQUEST, "too few words");
  } else if (commands[command].when == ON_OPEN_DEVICE && !queue) {
    conclude(BAD_REQUEST, "no device is open");
  } else {
    commands[command].carry_out();
  }
}

/* Reads the words and the data of the request in hand. Returns 0 where the pipe has closed. */
static int read_request(int requests) {
  static uint64_t wide[MAX_WORDS];
  if (!read_all(requests, wide, word_count * sizeof *wide) || !read_all(requests, data, data_bytes)) return 0;
  data[data_bytes] = 0;

  /* On a 32-bit target, a word that does not fit becomes one that every check refuses. */
  for (size_t i = 0; i < word_count; i++) word[i] = (size_t)wide[i] == wide[i] ? (size_t)wide[i] : SIZE_MAX;
  return 1;
}

/* Returns the exit status: 0 at the end of the requests, and 2 for a stream that is not this protocol. */
static int serve(int requests) {
  request_header header;
  while (read_all(requests, &header, sizeof header)) {
    if (header.command >= COMMAND_COUNT || header.words > MAX_WORDS || header.bytes > MAX_DATA) {
      fputs("opencl-tuner agent: this is not its protocol\n", stderr);
      return 2;
    }

    word_count = header.words;
    data_bytes = header.bytes;
    free(data);
    data = malloc(data_bytes + 1);
    if (!data) {
      fputs("opencl-tuner agent: out of memory\n", stderr);
      return 2;
    }

    if (!read_request(requests)) break;
    dispatch(header.command);
  }
  return 0;
}
