/* Runs one layer as its input says, a command on each line, and prints each one's error or "ok".
 *
 *   load PROBLEM, resize PROBLEM, run   as the runner's calls
 *   write NAME FILE, read NAME FILE     copy a buffer from a file, or to one
 *   bind NAME BYTES                     gives a buffer new memory of the program's own
 *   state                               prints the programs that were built, and whether the weights are prepared */
#include "tuned_runner.h"

static size_t bytes_of(const tuned_layer *layer, const char *name) {
  return layer->entry->buffers[tuned_named_place(layer->entry, name)].bytes;
}

static int copy(tuned_layer *layer, const char *name, const char *path, int is_write) {
  const size_t bytes = bytes_of(layer, name);
  void *data = malloc(bytes + 1);
  FILE *file = fopen(path, is_write ? "rb" : "wb");
  const int has_failed = is_write ? tuned_write(layer, name, data, fread(data, 1, bytes + 1, file))
                                  : tuned_read(layer, name, data, bytes) || !fwrite(data, bytes, 1, file);
  fclose(file);
  free(data);
  return has_failed;
}

static int bind_new(tuned_layer *layer, const char *name, size_t bytes) {
  const cl_mem memory = clCreateBuffer(layer->session->context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
  const int has_failed = tuned_bind(layer, name, memory);
  clReleaseMemObject(memory);
  return has_failed;
}

int main(void) {
  char line[1000], name[100], word[100];
  tuned_session session;
  tuned_layer layer;
  memset(&layer, 0, sizeof layer);
  if (tuned_open(&session, NULL)) return fputs(session.error, stderr), 1;

  while (fgets(line, sizeof line, stdin)) {
    int has_failed = 0;
    line[strcspn(line, "\n")] = 0;
    if (tuned_starts_with(line, "load ")) {
      tuned_unload(&layer);
      has_failed = tuned_load(&session, line + strlen("load "), &layer);
    }
    if (tuned_starts_with(line, "resize ")) has_failed = tuned_resize(&layer, line + strlen("resize "));
    if (!strcmp(line, "run")) has_failed = tuned_run(&layer);
    if (sscanf(line, "write %99s %99s", name, word) == 2) has_failed = copy(&layer, name, word, 1);
    if (sscanf(line, "read %99s %99s", name, word) == 2) has_failed = copy(&layer, name, word, 0);
    if (sscanf(line, "bind %99s %99s", name, word) == 2) has_failed = bind_new(&layer, name, (size_t)atol(word));

    if (!strcmp(line, "state")) printf("built=%u prepared=%d\n", session.built, layer.is_prepared);
    else puts(has_failed ? session.error : "ok");
  }
  tuned_unload(&layer);
  tuned_close(&session);
  return 0;
}
