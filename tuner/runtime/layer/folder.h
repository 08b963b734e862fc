/* The recording's folder: its settings, its limit of size, and writing into it. docs/formats.md describes its files.
 *
 * All of a program's processes share the folder. What they count is in files that each of them maps, so that the counts
 * need no saving, and outlive a crash. A failure to write never reaches the program.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

typedef _Atomic uint64_t counter;

/* The file `totals`. That it exists shows that a loader has loaded the layer. */
typedef struct {
  counter used_bytes;
  counter unlisted_launches; /* Those of kernels for whose description there was no room. */
} recording_totals;

static struct {
  char *folder;
  char *patterns; /* The names of the kernels to record, as globs, one on each line. NULL for all. */
  uint64_t limit_bytes;
  uint64_t skipped_launches; /* How many of each kernel's launches pass before one is recorded. */
} settings;

static recording_totals *totals;

/* What a small file takes on a usual file system. */
enum { BLOCK_BYTES = 4096 };

typedef struct {
  char text[PATH_MAX];
} path;

/* Return a path in the recording's folder, whose end is formatted as by printf. */
__attribute__((format(printf, 1, 2))) static path path_of(const char *format, ...) {
  path made;
  int start = snprintf(made.text, sizeof made.text, "%s/", settings.folder);
  va_list values;
  va_start(values, format);
  vsnprintf(made.text + start, sizeof made.text - start, format, values);
  va_end(values);
  return made;
}

/* Take room in the recording, unless that would fill it past `most_bytes`. */
static bool reserve(uint64_t bytes, uint64_t most_bytes) {
  uint64_t used = totals->used_bytes;
  do {
    if (used + bytes > most_bytes) return false;
  } while (!atomic_compare_exchange_weak(&totals->used_bytes, &used, used + bytes));
  return true;
}

/* Take room for a launch's memory. A sixteenth is kept for descriptions, so that kernels are still listed. */
static bool reserve_for_data(uint64_t bytes) {
  return reserve(bytes, settings.limit_bytes - settings.limit_bytes / 16);
}

static void refund(uint64_t bytes) { totals->used_bytes -= bytes; }

static bool write_all(int file, const char *bytes, size_t size) {
  /* Writing past this limit would end the program with a signal. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && size > limit.rlim_cur) return false;

  while (size) {
    ssize_t written = write(file, bytes, size);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes += written;
    size -= written;
  }
  return true;
}

/* Make a private file, which appears whole or not at all. Where another process was first, its file stays. */
static bool publish(path name, const void *bytes, size_t size) {
  path draft = path_of("draft-XXXXXX");
  int file = mkostemp(draft.text, O_CLOEXEC);
  if (file < 0) return false;

  bool is_whole = write_all(file, bytes, size);
  is_whole = close(file) == 0 && is_whole;

  /* link refuses to replace a file, and rename serves where a file system has no links. */
  bool is_there = is_whole && (link(draft.text, name.text) == 0 || errno == EEXIST || !rename(draft.text, name.text));
  unlink(draft.text);
  return is_there;
}

/* Publish a small file whose name follows from its content, unless it is there already or there is no room. */
static bool publish_once(path name, const void *bytes, size_t size) {
  if (access(name.text, F_OK) == 0) return true;
  return reserve(size + BLOCK_BYTES, settings.limit_bytes) && publish(name, bytes, size);
}

/* Map a file of counters, which start at zero. Return NULL where that fails. */
static void *map_counters(path name, size_t size) {
  static const char zeros[BLOCK_BYTES];
  if (access(name.text, F_OK) != 0 && !publish(name, zeros, size)) return NULL;

  int file = open(name.text, O_RDWR | O_CLOEXEC);
  if (file < 0) return NULL;
  void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return mapped == MAP_FAILED ? NULL : mapped;
}

/* Remove a folder of files. */
static void remove_folder(path name) {
  DIR *folder = opendir(name.text);
  if (!folder) return;

  for (struct dirent *each; (each = readdir(folder));) unlinkat(dirfd(folder), each->d_name, 0);
  closedir(folder);
  rmdir(name.text);
}

/* Say whether the user asked for a kernel of this name. */
static bool is_asked_for(const char *name) {
  if (!settings.patterns) return true;

  bool matches = false;
  for (const char *line = settings.patterns; *line && !matches;) {
    size_t length = strcspn(line, "\n");
    char *pattern = strndup(line, length);
    matches = pattern && fnmatch(pattern, name, FNM_NOESCAPE) == 0;
    free(pattern);
    line += line[length] ? length + 1 : length;
  }
  return matches;
}

/* Read the settings that `launching.py` puts in the environment, and open the folder. Return whether that worked. */
static bool open_folder(void) {
  const char *folder = getenv("TUNER_CAPTURE_FOLDER");
  const char *limit = getenv("TUNER_CAPTURE_BYTES");
  const char *skipped = getenv("TUNER_CAPTURE_SKIP");
  const char *patterns = getenv("TUNER_CAPTURE_KERNELS");
  if (!folder || !limit || !skipped || strlen(folder) > PATH_MAX - 256) return false;

  settings.folder = strdup(folder);
  settings.patterns = patterns && *patterns ? strdup(patterns) : NULL;
  settings.limit_bytes = strtoull(limit, NULL, 10);
  settings.skipped_launches = strtoull(skipped, NULL, 10);

  if (settings.folder) totals = map_counters(path_of("totals"), sizeof *totals);
  return totals != NULL;
}
