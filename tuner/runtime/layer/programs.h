/* Following programs. Each build is described in a file, whose hash is its *id*. Only that id stays in memory. */

typedef struct build {
  object device; /* NULL for all of the program's devices. */
  uint64_t id;   /* Zero where it could not be described. */
  struct build *earlier;
} build;

typedef struct {
  bool has_source;
  _Atomic(build *) latest;
} program_facts;

/* A program's kernels may outlive its last release, so it stays here until its address is used again. */
static handle_table programs;

/* Write a program's description, free it, and return its id; or zero. */
static uint64_t describe_program(text *json) {
  uint64_t id = hash_of(NEW_HASH, json->bytes, json->size);
  path name = path_of("programs/%016" PRIx64 ".json", id);
  bool is_stored = !json->is_spoilt && publish_once(name, json->bytes, json->size);
  free(json->bytes);
  return is_stored ? id : 0;
}

/* Describe a program that has no source, by where it came from. */
static uint64_t describe_origin(const char *origin, const void *content, size_t size) {
  text json = {0};
  append(&json, "{\"origin\": \"%s\", \"hash\": \"%016" PRIx64 "\"}\n", origin, hash_of(NEW_HASH, content, size));
  return describe_program(&json);
}

static void add_build(program_facts *program, DEVICES, uint64_t id) {
  for (uint32_t i = 0; i < (devices ? device_count : 1); i++) {
    build *added = malloc(sizeof *added);
    if (!added) return;
    *added = (build){devices ? devices[i] : NULL, id, program->latest};
    program->latest = added;
  }
}

/* Return the id of a program as it was last built for a device, or else for any, as a sub-device needs. */
static uint64_t program_id(object handle, object device) {
  program_facts *program = look_up(&programs, handle);
  build *latest = program ? program->latest : NULL;
  for (build *each = latest; each; each = each->earlier) {
    if (!each->device || each->device == device) return each->id;
  }
  return latest ? latest->id : 0;
}

/* Enter a new program, and return it. One that has no source has its id from the start. */
static object new_program(object handle, bool has_source, uint64_t id) {
  program_facts *dead = look_up(&programs, handle);
  program_facts *program = calloc(1, sizeof *program);
  if (program) {
    program->has_source = has_source;
    if (!has_source) add_build(program, 0, NULL, id);
  }
  remember(&programs, handle, program);

  for (build *each = dead ? dead->latest : NULL, *earlier; each; each = earlier) {
    earlier = each->earlier;
    free(each);
  }
  free(dead);
  return handle;
}

/* Describe a build that is about to start, since its callback may already launch kernels.
 * Return the program's latest build before this one, for `end_build`. */
static build *begin_build(object handle, DEVICES, const char *options, uint32_t header_count, const object *headers,
                          const char **header_names) {
  program_facts *program = look_up(&programs, handle);
  if (!program) return NULL;
  build *before = program->latest;
  if (!program->has_source) return before;

  text json = {0};
  append(&json, "{\"origin\": \"source\", \"options\": ");
  append_json_string(&json, options);
  append(&json, ", \"files\": ");
  append_sources(&json, handle, options, header_count, headers, header_names);
  append(&json, "}\n");
  add_build(program, device_count, devices, describe_program(&json));
  return before;
}

/* Take back a build that failed, since kernels of the one before may still be launched. Return its status. */
static int32_t end_build(object handle, build *before, int32_t status) {
  program_facts *program = look_up(&programs, handle);
  if (program && status != CL_SUCCESS) program->latest = before;
  return status;
}

static int32_t on_BuildProgram(object program, DEVICES, const char *options, CALLBACK) {
  build *before = begin_build(program, device_count, devices, options, 0, NULL, NULL);
  return end_build(program, before, driver.BuildProgram(program, device_count, devices, options, notify, user_data));
}

static int32_t on_CompileProgram(object program, DEVICES, const char *options, uint32_t header_count,
                                 const object *headers, const char **names, CALLBACK) {
  build *before = begin_build(program, device_count, devices, options, header_count, headers, names);
  int32_t status =
      driver.CompileProgram(program, device_count, devices, options, header_count, headers, names, notify, user_data);
  return end_build(program, before, status);
}

static object on_LinkProgram(object context, DEVICES, const char *options, uint32_t part_count, const object *parts,
                             CALLBACK, int32_t *status) {
  object program =
      driver.LinkProgram(context, device_count, devices, options, part_count, parts, notify, user_data, status);
  if (!program) return NULL;

  text json = {0};
  append(&json, "{\"origin\": \"link\", \"options\": ");
  append_json_string(&json, options);
  append(&json, ", \"parts\": [");
  for (uint32_t i = 0; i < part_count; i++) {
    append(&json, "%s\"%016" PRIx64 "\"", i ? ", " : "", program_id(parts[i], devices ? devices[0] : NULL));
  }
  append(&json, "]}\n");
  return new_program(program, false, describe_program(&json));
}

static object on_CreateProgramWithSource(object context, uint32_t count, const char **strings, SIZES lengths,
                                         int32_t *status) {
  object program = driver.CreateProgramWithSource(context, count, strings, lengths, status);
  return program ? new_program(program, true, 0) : NULL;
}

static object on_CreateProgramWithIL(object context, const void *code, size_t size, int32_t *status) {
  object program = driver.CreateProgramWithIL(context, code, size, status);
  return program ? new_program(program, false, describe_origin("il", code, size)) : NULL;
}

static object on_CreateProgramWithBuiltInKernels(object context, DEVICES, const char *names, int32_t *status) {
  object program = driver.CreateProgramWithBuiltInKernels(context, device_count, devices, names, status);
  return program ? new_program(program, false, describe_origin("built-in", names, strlen(names))) : NULL;
}

/* A cache that is filled during the recording hides no source: each binary that the program asks for leaves a file,
 * named by its hash, which holds the id of the build that it came from. */
static path binary_path(const char *binary, size_t size) {
  return path_of("binaries/%016" PRIx64, hash_of(NEW_HASH, binary, size));
}

static int32_t on_GetProgramInfo(object program, QUERY) {
  int32_t status = driver.GetProgramInfo(program, THE_QUERY);
  if (status != CL_SUCCESS || what != CL_PROGRAM_BINARIES || !answer) return status;

  uint64_t id = program_id(program, NULL);
  size_t sizes_bytes = 0;
  driver.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, 0, NULL, &sizes_bytes);
  size_t *sizes = id ? calloc(1, sizes_bytes) : NULL;
  if (sizes && driver.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizes_bytes, sizes, NULL) == CL_SUCCESS) {
    char **binaries = answer;
    for (size_t i = 0; i < sizes_bytes / sizeof *sizes && i < room / sizeof *binaries; i++) {
      if (binaries[i] && sizes[i]) publish_once(binary_path(binaries[i], sizes[i]), &id, sizeof id);
    }
  }
  free(sizes);
  return status;
}

static object on_CreateProgramWithBinary(object context, DEVICES, SIZES sizes, const char **binaries,
                                         int32_t *statuses, int32_t *status) {
  object program = driver.CreateProgramWithBinary(context, device_count, devices, sizes, binaries, statuses, status);
  if (!program) return NULL;

  uint64_t id = 0;
  FILE *known = fopen(binary_path(binaries[0], sizes[0]).text, "rbe");
  if (!known || fread(&id, sizeof id, 1, known) != 1) id = describe_origin("binary", binaries[0], sizes[0]);
  if (known) fclose(known);
  return new_program(program, false, id);
}
