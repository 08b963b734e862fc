/* Times an exported model for c_model.py: time_model NAME WEIGHTS.
 *
 * It reads input number n from n.bin, runs once, writes the first output to output.bin, and prints its device's name.
 * Then, for each number of seconds on its standard input, it runs for that long and prints each run's seconds on a line. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "tuned_runner.h"

static double now_s(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int write_inputs(tuned_layer *model) {
  for (size_t place = 0; place < model->model->input_count; place++) {
    const tuned_buffer *buffer = &model->entry->buffers[place];
    char path[32];
    snprintf(path, sizeof path, "%d.bin", (int)place);
    FILE *file = fopen(path, "rb");
    void *data = malloc(buffer->bytes);
    if (!file || !fread(data, buffer->bytes, 1, file) || tuned_write(model, buffer->name, data, buffer->bytes)) return 1;
    free(data);
    fclose(file);
  }
  return 0;
}

static int save_output(tuned_layer *model) {
  const tuned_buffer *buffer = &model->entry->buffers[model->model->input_count];
  FILE *file = fopen("output.bin", "wb");
  void *data = malloc(buffer->bytes);
  if (!file || tuned_read(model, buffer->name, data, buffer->bytes) || !fwrite(data, buffer->bytes, 1, file)) return 1;
  free(data);
  return fclose(file);
}

int main(int argc, char **argv) {
  tuned_session session;
  tuned_layer model;
  if (argc != 3) return 2;
  if (tuned_open(&session, "cache") || tuned_load_model(&session, argv[1], argv[2], &model) || write_inputs(&model) ||
      tuned_run(&model) || save_output(&model))
    return fprintf(stderr, "%s\n", session.error), 1;
  if (*session.warning) fprintf(stderr, "note: %s\n", session.warning);
  puts(session.device_name);
  fflush(stdout);

  for (double wanted_s; scanf("%lf", &wanted_s) == 1;) {
    for (double spent_s = 0; spent_s < wanted_s;) {
      const double start_s = now_s();
      if (tuned_run(&model) || clFinish(session.queue)) return fprintf(stderr, "%s\n", session.error), 1;
      const double run_s = now_s() - start_s;
      printf("%.9f ", run_s);
      spent_s += run_s;
    }
    puts("");
    fflush(stdout);
  }
  tuned_unload(&model);
  tuned_close(&session);
  return 0;
}
