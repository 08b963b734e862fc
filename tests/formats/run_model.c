/* Runs an exported model twice: run_model NAME WEIGHTS. Its buffer number n is read from, or written to, the file n.bin.
 * It prints the session's error; or else its warning, and then what it built and what it keeps on the device. */
#include "tuned_runner.h"

/* Copies one of the model's inputs from its file, or one of its outputs to its file. */
static int transfer(tuned_layer *model, size_t place) {
  const tuned_buffer *buffer = &model->entry->buffers[place];
  const int is_input = buffer->role == TUNED_INPUT;
  char path[32];
  snprintf(path, sizeof path, "%d.bin", (int)place);
  FILE *file = fopen(path, is_input ? "rb" : "wb");
  void *data = malloc(buffer->bytes);

  int has_failed;
  if (is_input) has_failed = !fread(data, buffer->bytes, 1, file) || tuned_write(model, buffer->name, data, buffer->bytes);
  else has_failed = tuned_read(model, buffer->name, data, buffer->bytes) || !fwrite(data, buffer->bytes, 1, file);
  free(data);
  fclose(file);
  return has_failed;
}

static int run(tuned_layer *model) {
  const size_t inputs = model->model->input_count, ends = inputs + model->model->output_count;
  for (size_t place = 0; place < inputs; place++)
    if (transfer(model, place)) return 1;
  if (tuned_run(model) || tuned_run(model)) return 1;
  for (size_t place = inputs; place < ends; place++)
    if (transfer(model, place)) return 1;
  return 0;
}

int main(int argc, char **argv) {
  tuned_session session;
  tuned_layer model;
  if (argc != 3 || tuned_open(&session, "cache")) return 2;

  if (tuned_load_model(&session, argv[1], argv[2], &model) || run(&model)) {
    puts(session.error);
  } else {
    unsigned long kept = 0;
    for (size_t place = 0; place < model.entry->buffer_count; place++)
      if (model.memory[place]) kept += model.entry->buffers[place].bytes;
    printf("%s\n%u built, %u cached\n%lu bytes\n", session.warning, session.built, session.cached, kept);
  }
  tuned_unload(&model);
  tuned_close(&session);
  return 0;
}
