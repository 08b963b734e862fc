/* Reads problems, one on a line, and prints the config and all the numbers of each one's entry. */
#include "tuned_tables.h"

static void print_launch(const tuned_launch *launch) {
  for (unsigned axis = 0; axis < launch->dimensions; axis++)
    printf(" %zu/%zu", launch->global_size[axis], launch->local_size[axis]);
  for (const tuned_argument *each = launch->arguments; each < launch->arguments + launch->argument_count; each++) {
    if (each->kind == TUNED_ARGUMENT_LOCAL) printf(" local:%zu", each->bytes);
    if (each->kind != TUNED_ARGUMENT_VALUE || !each->value) continue;
    printf(" value:");
    for (size_t i = 0; i < each->bytes; i++) printf("%02x", (unsigned char)each->value[i]);
  }
}

int main(void) {
  char problem[1000];
  while (fgets(problem, sizeof problem, stdin)) {
    problem[strcspn(problem, "\n")] = 0;
    const tuned_entry *entry = tuned_find(NULL, NULL, problem);
    if (!entry) {
      puts("none");
      continue;
    }
    if (tuned_find(NULL, NULL, entry->problem) != entry) return 1;

    printf("%s %s", entry->kernel, entry->config);
    for (const tuned_buffer *buffer = entry->buffers; buffer < entry->buffers + entry->buffer_count; buffer++) {
      for (size_t axis = 0; axis < buffer->rank; axis++) printf(" %zu", buffer->shape[axis]);
      printf(" bytes:%zu", buffer->bytes);
    }
    for (size_t i = 0; i < entry->launch_count; i++) print_launch(&entry->launches[i]);
    puts("");
  }
  tuned_forget_sizes();
  return 0;
}
