/* Copies of a memory object from before and after a launch.
 *
 * The device copies it into a staging buffer, which is then read. So it does not matter whether the host may read the
 * original, and no call waits. Freeing needs no further command, which a program's exit could overtake.
 */

enum { BEFORE, AFTER };

/* A copy and a read, both before and after. */
enum { COMMANDS_OF_A_SNAPSHOT = 4 };

typedef struct {
  object memory;
  uint32_t type;
  size_t size;
  size_t region[3]; /* An image's width, height and depth, with an array's length as the last that it has. */
  object staging;
  void *copies[2];
} snapshot;

static bool is_image(const snapshot *of) { return of->type != CL_MEM_OBJECT_BUFFER && of->type != CL_MEM_OBJECT_PIPE; }

/* Return a snapshot that knows a memory object's size, and has no copies yet. */
static snapshot plan_snapshot(object memory) {
  snapshot made = {.memory = memory};
  ASK(GetMemObjectInfo, memory, CL_MEM_TYPE, made.type);
  ASK(GetMemObjectInfo, memory, CL_MEM_SIZE, made.size);
  if (!is_image(&made)) return made;

  size_t layers = 0;
  ASK(GetImageInfo, memory, CL_IMAGE_WIDTH, made.region[0]);
  ASK(GetImageInfo, memory, CL_IMAGE_HEIGHT, made.region[1]);
  ASK(GetImageInfo, memory, CL_IMAGE_DEPTH, made.region[2]);
  ASK(GetImageInfo, memory, CL_IMAGE_ARRAY_SIZE, layers);
  if (layers > 1) made.region[made.type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? 1 : 2] = layers;

  /* A copy has no gaps between its rows. */
  ASK(GetImageInfo, memory, CL_IMAGE_ELEMENT_SIZE, made.size);
  for (int axis = 0; axis < 3; axis++) {
    if (!made.region[axis]) made.region[axis] = 1;
    made.size *= made.region[axis];
  }
  return made;
}

/* Append a memory object as JSON. Objects that share memory have one `root`, and each its `offset` in that. */
static void append_memory(text *json, const snapshot *of) {
  object root = of->memory;
  size_t offset = 0;
  for (object parent = root; parent;) {
    size_t offset_in_parent = 0;
    root = parent;
    parent = NULL;
    ASK(GetMemObjectInfo, root, CL_MEM_OFFSET, offset_in_parent);
    ASK(GetMemObjectInfo, root, CL_MEM_ASSOCIATED_MEMOBJECT, parent);
    offset += offset_in_parent;
  }
  append(json, "{\"size\": %zu, \"root\": %" PRIuPTR ", \"offset\": %zu", of->size, (uintptr_t)root, offset);

  /* Objects of different roots may still lie over the same memory of the program's, by CL_MEM_USE_HOST_PTR. */
  void *host = NULL;
  ASK(GetMemObjectInfo, root, CL_MEM_HOST_PTR, host);
  if (host) append(json, ", \"host_address\": %" PRIuPTR, (uintptr_t)host + offset);

  if (is_image(of)) {
    uint32_t format[2] = {0};
    ASK(GetImageInfo, of->memory, CL_IMAGE_FORMAT, format);
    append(json, ", \"image\": {\"type\": %u, \"order\": %u, \"channel_type\": %u", of->type, format[0], format[1]);
    append(json, ", \"region\": ");
    append_json_sizes(json, of->region, 3);
    append(json, "}");
  }
  append(json, "}");
}

/* Enqueue the copy from BEFORE or AFTER the launch. Return the driver's status. */
static int32_t take_snapshot(snapshot *of, int when, command_chain *chain) {
  static const size_t origin[3];
  object queue = chain->queue;
  object context = NULL;
  int32_t status = ASK(GetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, context);
  if (status != CL_SUCCESS) return status;

  if (!of->staging) of->staging = driver.CreateBuffer(context, CL_MEM_READ_WRITE, of->size, NULL, &status);
  if (!of->staging) return status;
  of->copies[when] = malloc(of->size);
  if (!of->copies[when]) return CL_OUT_OF_HOST_MEMORY;

  if (is_image(of)) {
    status = driver.EnqueueCopyImageToBuffer(queue, of->memory, of->staging, origin, of->region, 0, CHAINED(chain));
  } else {
    status = driver.EnqueueCopyBuffer(queue, of->memory, of->staging, 0, 0, of->size, CHAINED(chain));
  }
  if (extend_chain(chain, status) != CL_SUCCESS) return status;

  status = driver.EnqueueReadBuffer(queue, of->staging, false, 0, of->size, of->copies[when], CHAINED(chain));
  return extend_chain(chain, status);
}

/* Free a snapshot, once the chain's commands have ended. */
static void release_snapshot(snapshot *of) {
  if (of->staging) driver.ReleaseMemObject(of->staging);
  free(of->copies[BEFORE]);
  free(of->copies[AFTER]);
}
