/* Following queues. Timing needs profiling, so the layer turns that on, and hides it from a program that did not. */

/* The longest list of properties that is extended. Real ones have up to three pairs. */
enum { MOST_PROPERTIES = 32 };

typedef struct {
  object device;
  bool hides_profiling;
  /* The list that the program gave, with its closing zero; or none. */
  uint64_t properties[MOST_PROPERTIES];
  size_t property_count;
} queue_facts;

static handle_table queues;

static object new_queue(object handle, queue_facts facts) {
  queue_facts *kept = handle ? malloc(sizeof *kept) : NULL;
  if (kept) *kept = facts;
  return remember(&queues, handle, kept);
}

/* Return a queue's device. One that an extension's function made is in no table. */
static object device_of(object handle) {
  queue_facts *queue = look_up(&queues, handle);
  object device = queue ? queue->device : NULL;
  if (!device && handle) ASK(GetCommandQueueInfo, handle, CL_QUEUE_DEVICE, device);
  return device;
}

static bool hides_profiling(object handle) {
  queue_facts *queue = look_up(&queues, handle);
  return queue && queue->hides_profiling;
}

static object on_CreateCommandQueue(object context, object device, uint64_t flags, int32_t *status) {
  if (!(flags & CL_QUEUE_PROFILING_ENABLE)) {
    object queue = driver.CreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, status);
    if (queue) return new_queue(queue, (queue_facts){.device = device, .hides_profiling = true});
  }
  return new_queue(driver.CreateCommandQueue(context, device, flags, status), (queue_facts){.device = device});
}

/* Copy a list of properties into a queue's facts, and into `profiled` with profiling on.
 * Return false where the list is better left as it is. */
static bool add_profiling(const uint64_t *given, queue_facts *queue, uint64_t profiled[MOST_PROPERTIES]) {
  size_t count = 0;
  uint64_t flags = 0;
  size_t length = 0;
  for (; given && given[count]; count += 2) {
    if (count + 5 > MOST_PROPERTIES) return false;
    if (given[count] == CL_QUEUE_PROPERTIES) {
      flags = given[count + 1];
    } else {
      profiled[length++] = given[count];
      profiled[length++] = given[count + 1];
    }
  }
  profiled[length++] = CL_QUEUE_PROPERTIES;
  profiled[length++] = flags | CL_QUEUE_PROFILING_ENABLE;
  profiled[length] = 0;

  if (given) {
    queue->property_count = count + 1;
    memcpy(queue->properties, given, queue->property_count * sizeof *given);
  }
  return !(flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE));
}

static object on_CreateCommandQueueWithProperties(object context, object device, const uint64_t *properties,
                                                  int32_t *status) {
  queue_facts facts = {.device = device, .hides_profiling = true};
  uint64_t profiled[MOST_PROPERTIES];
  if (add_profiling(properties, &facts, profiled)) {
    object queue = driver.CreateCommandQueueWithProperties(context, device, profiled, status);
    if (queue) return new_queue(queue, facts);
  }

  facts.hides_profiling = false;
  return new_queue(driver.CreateCommandQueueWithProperties(context, device, properties, status), facts);
}

static int32_t give_answer(const void *value, size_t size, size_t room, void *answer, size_t *answer_size) {
  if (answer && room < size) return CL_INVALID_VALUE;
  if (answer) memcpy(answer, value, size);
  if (answer_size) *answer_size = size;
  return CL_SUCCESS;
}

static int32_t on_GetCommandQueueInfo(object handle, QUERY) {
  queue_facts *queue = look_up(&queues, handle);
  if (!queue || !queue->hides_profiling) return driver.GetCommandQueueInfo(handle, THE_QUERY);

  size_t unused;
  if (what == CL_QUEUE_PROPERTIES_ARRAY && driver.GetCommandQueueInfo(handle, what, 0, NULL, &unused) == CL_SUCCESS) {
    return give_answer(queue->properties, queue->property_count * sizeof(uint64_t), room, answer, answer_size);
  }

  int32_t status = driver.GetCommandQueueInfo(handle, THE_QUERY);
  if (status == CL_SUCCESS && what == CL_QUEUE_PROPERTIES && answer) {
    *(uint64_t *)answer &= ~(uint64_t)CL_QUEUE_PROFILING_ENABLE;
  }
  return status;
}

static int32_t on_RetainCommandQueue(object queue) {
  add_reference(&queues, queue);
  return driver.RetainCommandQueue(queue);
}

static int32_t on_ReleaseCommandQueue(object queue) {
  collect();
  free(drop_reference(&queues, queue));
  return driver.ReleaseCommandQueue(queue);
}
