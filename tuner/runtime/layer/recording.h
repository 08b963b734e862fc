/* Recording one launch. In the program's own queue, each command waits for the one before:
 *
 *   the program's wait list -> copies BEFORE -> the launch -> copies AFTER -> (on the host) the files
 *
 * The layer mostly waits for all that, so that the copies are stored and freed before the program goes on. But the
 * launch may depend on something that the program has yet to do. So the wait is short, or is left out, and the
 * recording then ends as pending work.
 */

/* The arguments of clEnqueueNDRangeKernel, without the event that it returns. */
typedef struct {
  object queue, kernel;
  uint32_t axes;
  const size_t *offset, *global_size, *local_size;
  bool is_task; /* It came through clEnqueueTask. */
  uint32_t wait_count;
  const object *wait_list;
} launch_call;

static int32_t enqueue(const launch_call *call, EVENTS) {
  if (call->is_task) return driver.EnqueueTask(call->queue, call->kernel, THE_EVENTS);
  return driver.EnqueueNDRangeKernel(call->queue, call->kernel, call->axes, call->offset, call->global_size,
                                     call->local_size, THE_EVENTS);
}

typedef struct {
  pending work;
  const listed_kernel *kernel;
  int size_class;
  command_chain chain;
  text json;
  uint64_t reserved_bytes;
  bool is_abandoned; /* Its commands are awaited only so that their buffers can be freed. */
  uint32_t snapshot_count;
  snapshot snapshots[];
} recording;

/* Staging buffers may take this part of a device's memory, so that the program's own buffers still fit. */
enum { DEVICE_MEMORY_DIVISOR = 4 };
static counter staged_bytes;

static uint64_t memory_bytes(const recording *of) {
  uint64_t bytes = 0;
  for (uint32_t i = 0; i < of->snapshot_count; i++) bytes += of->snapshots[i].size;
  return bytes;
}

/* Return the place of a memory object's snapshot. One that is passed twice has only one. */
static uint32_t snapshot_place(recording *of, object memory) {
  uint32_t place = 0;
  while (place < of->snapshot_count && of->snapshots[place].memory != memory) place++;
  if (place == of->snapshot_count) of->snapshots[of->snapshot_count++] = plan_snapshot(memory);
  return place;
}

/* Append an argument as JSON. A number may happen to equal a handle, so a handle's bytes are given too. */
static void append_argument(recording *to, const argument *given) {
  text *json = &to->json;
  append(json, "{\"size\": %zu", given->size);
  if (given->kind == VALUE) {
    append(json, ", \"bytes\": \"");
    for (size_t i = 0; i < given->size; i++) append(json, "%02x", bytes_of(given)[i]);
    append(json, "\"");
  }

  object memory = handle_in(&memory_objects, given);
  if (memory) append(json, ", \"memory\": %u", snapshot_place(to, memory));

  object sampler = handle_in(&samplers, given);
  if (sampler) {
    uint32_t normalized = 0, address = 0, filter = 0;
    ASK(GetSamplerInfo, sampler, CL_SAMPLER_NORMALIZED_COORDS, normalized);
    ASK(GetSamplerInfo, sampler, CL_SAMPLER_ADDRESSING_MODE, address);
    ASK(GetSamplerInfo, sampler, CL_SAMPLER_FILTER_MODE, filter);
    append(json, ", \"sampler\": [%u, %u, %u]", normalized, address, filter);
  }
  append(json, "}");
}

/* Put the file launch.json together, and plan a snapshot of each memory object among the arguments. */
static void describe_launch(recording *to, const launch_call *call, const kernel_facts *kernel, uint64_t number) {
  text *json = &to->json;
  append(json, "{\"number\": %" PRIu64 ", \"global_size\": ", number);
  append_json_sizes(json, call->global_size, call->axes);
  append(json, ", \"local_size\": ");
  append_json_sizes(json, call->local_size, call->axes);
  append(json, ", \"global_offset\": ");
  append_json_sizes(json, call->offset, call->axes);

  append(json, ",\n\"arguments\": [");
  for (uint32_t i = 0; i < kernel->argument_count; i++) {
    append(json, "%s", i ? ",\n" : "\n");
    append_argument(to, &kernel->arguments[i]);
  }

  append(json, "],\n\"memory\": [");
  for (uint32_t i = 0; i < to->snapshot_count; i++) {
    append(json, "%s", i ? ",\n" : "\n");
    append_memory(json, &to->snapshots[i]);
  }
  append(json, "]}\n");
}

/* Return the word for why a launch's arguments cannot be recorded, or NULL. */
static const char *obstacle_among(const kernel_facts *kernel, const recording *planned) {
  if (kernel->reaches_svm) return "svm";
  for (uint32_t i = 0; i < kernel->argument_count; i++) {
    if (kernel->arguments[i].kind == SVM_POINTER) return "svm";
    if (kernel->arguments[i].kind == UNSET) return "unset-argument";
  }
  for (uint32_t i = 0; i < planned->snapshot_count; i++) {
    if (planned->snapshots[i].type == CL_MEM_OBJECT_PIPE) return "pipe";
  }
  return NULL;
}

/* Return a recording for which there is room, or else refuse the launch and return NULL. */
static recording *plan_recording(const launch_call *call, const kernel_facts *kernel, const listed_kernel *listed,
                                 int size_class) {
  recording *planned = calloc(1, sizeof *planned + kernel->argument_count * sizeof(snapshot));
  if (!planned) return NULL;
  planned->kernel = listed;
  planned->size_class = size_class;
  size_t most_commands = COMMANDS_OF_A_SNAPSHOT * kernel->argument_count + 1;
  planned->chain = new_chain(call->queue, call->wait_count, call->wait_list, most_commands);
  describe_launch(planned, call, kernel, launch_count(listed->tally));

  uint64_t device_bytes = 0;
  ASK(GetDeviceInfo, device_of(call->queue), CL_DEVICE_GLOBAL_MEM_SIZE, device_bytes);
  uint64_t bytes = memory_bytes(planned);
  planned->reserved_bytes = 2 * bytes + planned->json.size + 2 * (planned->snapshot_count + 1) * BLOCK_BYTES;

  const char *obstacle = obstacle_among(kernel, planned);
  if (!obstacle && !planned->chain.events) obstacle = "host-memory";
  if (!obstacle && staged_bytes + bytes > device_bytes / DEVICE_MEMORY_DIVISOR) obstacle = "device-memory";
  if (!obstacle && !reserve_for_data(planned->reserved_bytes)) obstacle = "too-large";
  if (!obstacle) {
    staged_bytes += bytes;
    return planned;
  }

  refuse(listed, size_class, obstacle, planned->reserved_bytes);
  free(planned->chain.events);
  free(planned->json.bytes);
  free(planned);
  return NULL;
}

static path file_of(const recording *of, const char *name) {
  return path_of("kernels/%016" PRIx64 "/launch-%d/%s", of->kernel->id, of->size_class, name);
}

/* Write a launch's files, with launch.json last. Memory that it left as it was has no second file.
 * Return the room that they take, or zero where they cannot be written. */
static uint64_t store_launch(const recording *of) {
  mkdir(launch_folder(of->kernel, of->size_class).text, 0700);
  uint64_t bytes = of->reserved_bytes;

  for (uint32_t i = 0; i < of->snapshot_count; i++) {
    const snapshot *each = &of->snapshots[i];
    char name[32];
    snprintf(name, sizeof name, "%u.before", i);
    if (!publish(file_of(of, name), each->copies[BEFORE], each->size)) return 0;

    snprintf(name, sizeof name, "%u.after", i);
    if (memcmp(each->copies[BEFORE], each->copies[AFTER], each->size) == 0) bytes -= each->size;
    else if (!publish(file_of(of, name), each->copies[AFTER], each->size)) return 0;
  }
  return !of->json.is_spoilt && publish(file_of(of, "launch.json"), of->json.bytes, of->json.size) ? bytes : 0;
}

/* Store a launch whose commands have ended with this status, or else give it up. Return the room that it takes. */
static uint64_t settle_claim(const recording *of, int32_t status) {
  /* Intel's runtime calls a command complete that was called off. Only a wait, which here takes no time, tells. */
  object last = last_event(&of->chain);
  if (status != CL_COMPLETE || driver.WaitForEvents(1, &last) != CL_SUCCESS) {
    withdraw_claim(of->kernel, of->size_class);
    return 0;
  }

  uint64_t bytes = store_launch(of);
  if (bytes) {
    note_stored(of->kernel, of->size_class, bytes);
  } else {
    remove_folder(launch_folder(of->kernel, of->size_class));
    refuse(of->kernel, of->size_class, "not-written", 0);
  }
  return bytes;
}

static void finish_recording(pending *work, int32_t status) {
  recording *done = (recording *)work;
  uint64_t stored_bytes = done->is_abandoned ? 0 : settle_claim(done, status);
  refund(done->reserved_bytes - stored_bytes);
  staged_bytes -= memory_bytes(done);

  /* Memory that a read may still be filling is better lost than freed. */
  bool is_idle = release_chain(&done->chain);
  for (uint32_t i = 0; is_idle && i < done->snapshot_count; i++) release_snapshot(&done->snapshots[i]);
  free(done->json.bytes);
  free(done);
}

/* Enqueue all the copies from BEFORE or AFTER the launch. Where the driver refuses one, abandon the recording. */
static void take_snapshots(recording *of, int when) {
  for (uint32_t i = 0; i < of->snapshot_count && !of->is_abandoned; i++) {
    int32_t status = take_snapshot(&of->snapshots[i], when, &of->chain);
    if (status != CL_SUCCESS) {
      refuse(of->kernel, of->size_class, "not-copied", status);
      of->is_abandoned = true;
    }
  }
}

/* Make a launch between its snapshots, and return its status. `own` gets its event.
 * Where the recording is still going on, `stand_in` gets the event that the program must have in its place. */
static int32_t record_launch(recording *of, const launch_call *call, object *own, object *stand_in) {
  command_chain *chain = &of->chain;

  take_snapshots(of, BEFORE);
  int32_t status = enqueue(call, CHAINED(chain));
  if (extend_chain(chain, status) == CL_SUCCESS) {
    *own = last_event(chain);
    driver.RetainEvent(*own);
    take_snapshots(of, AFTER);
  } else if (!of->is_abandoned) {
    withdraw_claim(of->kernel, of->size_class);
    of->is_abandoned = true;
  }

  int32_t chain_status = wait_briefly(chain);
  if (chain_status <= CL_COMPLETE) {
    finish_recording(&of->work, chain_status);
    return status;
  }

  if (status == CL_SUCCESS && last_event(chain) != *own) {
    *stand_in = last_event(chain);
    driver.RetainEvent(*stand_in);
  }
  of->work = (pending){last_event(chain), chain->queue, finish_recording, NULL};
  await(&of->work);
  return status;
}
