/* Each kernel's count of launches and its device time, and the choice of the launches to time and to record.
 *
 * Here a *kernel* is a name in one build on one model of device, however many objects and processes launch it. Its
 * launches are tallied by *size class*: class n has those of 2^n up to 2^(n+1) - 1 work-items.
 */

enum { SIZE_CLASSES = 64 };

typedef struct {
  counter launches;
  counter weight;      /* How many launches the timed ones stand for. */
  counter weighted_ns; /* The sum of their times, each multiplied by the launches that it stands for. */
  counter last_timed, next_timed; /* Launches, by their number. */
  counter stored_bytes;           /* The size of its recorded launch. */
} class_tally;

/* A kernel's file `tally`. The three masks have a bit for each size class. */
typedef struct {
  counter tried;   /* Those that were ever recorded, or are being so. */
  counter claimed; /* Those that are stored, being recorded, or refused. */
  counter stored;
  class_tally classes[SIZE_CLASSES];
} kernel_tally;

typedef struct {
  uint64_t id; /* The hash of its description, and the name of its folder. */
  kernel_tally *tally; /* NULL where there was no room to list it. */
  bool is_wanted;
} listed_kernel;

/* Keyed by a hash of the build, the name and the device, in place of a handle. */
static handle_table listed_kernels;

static void append_answer(text *json, const char *key, int32_t (*query)(object, QUERY), object handle, uint32_t what) {
  char *answer = ask_text(query, handle, what);
  append(json, ", \"%s\": ", key);
  append_json_string(json, answer);
  free(answer);
}

/* Give a kernel its folder and its tally, or join those that another process has made. */
static void open_kernel_folder(listed_kernel *kernel, uint64_t program, const char *name, object device) {
  object platform = NULL;
  ASK(GetDeviceInfo, device, CL_DEVICE_PLATFORM, platform);

  text json = {0};
  append(&json, "{\"program\": \"%016" PRIx64 "\", \"name\": ", program);
  append_json_string(&json, name);
  append_answer(&json, "device", driver.GetDeviceInfo, device, CL_DEVICE_NAME);
  append_answer(&json, "platform", driver.GetPlatformInfo, platform, CL_PLATFORM_NAME);
  append(&json, "}\n");
  kernel->id = hash_of(NEW_HASH, json.bytes, json.size);

  /* The folder, its tally and a refusal take a block each. */
  path folder = path_of("kernels/%016" PRIx64, kernel->id);
  bool has_room = access(folder.text, F_OK) == 0 || reserve(3 * BLOCK_BYTES, settings.limit_bytes);
  bool has_folder = has_room && !json.is_spoilt && (mkdir(folder.text, 0700) == 0 || errno == EEXIST);
  if (has_folder && publish_once(path_of("kernels/%016" PRIx64 "/kernel.json", kernel->id), json.bytes, json.size)) {
    kernel->tally = map_counters(path_of("kernels/%016" PRIx64 "/tally", kernel->id), sizeof(kernel_tally));
  }
  free(json.bytes);
}

static listed_kernel *list_kernel(uint64_t program, const char *name, object device) {
  uint64_t hash = hash_of(hash_of(program, &device, sizeof device), name, strlen(name));
  object key = (object)(uintptr_t)hash;
  listed_kernel *kernel = look_up(&listed_kernels, key);
  if (kernel || !(kernel = calloc(1, sizeof *kernel))) return kernel;

  kernel->is_wanted = is_asked_for(name);
  open_kernel_folder(kernel, program, name, device);
  remember(&listed_kernels, key, kernel);
  return kernel;
}

static int size_class_of(uint32_t axes, const size_t *global_size) {
  uint64_t work_items = 1;
  for (uint32_t i = 0; i < axes; i++) work_items *= global_size[i];
  return 63 - __builtin_clzll(work_items | 1);
}

static uint64_t bit_of(int size_class) { return UINT64_C(1) << size_class; }

static double mean_ns(const class_tally *tally) {
  uint64_t weight = tally->weight;
  return weight ? (double)tally->weighted_ns / weight : 0;
}

static double total_ns(const class_tally *tally) { return mean_ns(tally) * tally->launches; }

static uint64_t launch_count(const kernel_tally *tally) {
  uint64_t count = 0;
  for (int i = 0; i < SIZE_CLASSES; i++) count += tally->classes[i].launches;
  return count;
}

/* Timing a launch costs the host some microseconds, which should be well under 1% of the time between two. */
enum { NS_BETWEEN_TIMINGS = 5000000, LONGEST_GAP = 2048 };

/* Decide whether to time a class's launch of this number. Return how many launches it then stands for, or else zero. */
static uint64_t timing_weight(class_tally *tally, uint64_t number) {
  uint64_t due = tally->next_timed;
  if (number < due) return 0;

  /* The gaps grow with the count, so that a slow first launch never stands for many. */
  double gap = NS_BETWEEN_TIMINGS / (mean_ns(tally) + 1);
  if (gap > LONGEST_GAP) gap = LONGEST_GAP;
  if (gap > number / 4) gap = number / 4;

  /* They vary from none to twice that, since a fixed one could fall in step with the program's loop. */
  uint64_t next = number + 1 + (hash_of(NEW_HASH, &number, sizeof number) >> 16) % (uint64_t)(2 * gap + 1);
  if (!atomic_compare_exchange_strong(&tally->next_timed, &due, next)) return 0;

  uint64_t last = atomic_exchange(&tally->last_timed, number);
  return number > last ? number - last : 1;
}

/* Return the size class with the most device time among those of a mask, or -1. */
static int costliest_class(const kernel_tally *tally, uint64_t mask) {
  int found = -1;
  for (int i = 0; i < SIZE_CLASSES; i++) {
    if (!(mask & bit_of(i))) continue;
    if (found < 0 || total_ns(&tally->classes[i]) >= total_ns(&tally->classes[found])) found = i;
  }
  return found;
}

/* Decide whether to record a launch, and claim its size class if so.
 *
 * Which size matters is known only at the end. So a launch is recorded where it is the largest yet, or where its class
 * has taken twice the time of any that is stored. Either can happen only a few times.
 */
static bool claim_recording(const listed_kernel *kernel, int size_class, bool is_timed) {
  kernel_tally *tally = kernel->tally;
  uint64_t bit = bit_of(size_class);
  if (!kernel->is_wanted || (tally->claimed & bit)) return false;

  bool is_largest = bit > tally->tried;
  if (!is_largest && !is_timed) return false; /* Comparing times at every launch would be slow. */
  if (settings.skipped_launches && launch_count(tally) <= settings.skipped_launches) return false;

  if (!is_largest) {
    int rival = costliest_class(tally, tally->stored);
    if (rival >= 0 && total_ns(&tally->classes[size_class]) <= 2 * total_ns(&tally->classes[rival])) return false;
  }

  if (atomic_fetch_or(&tally->claimed, bit) & bit) return false;
  tally->tried |= bit;
  return true;
}

/* Give up a claim, so that a later launch can be recorded. */
static void withdraw_claim(const listed_kernel *kernel, int size_class) {
  kernel->tally->tried &= ~bit_of(size_class);
  kernel->tally->claimed &= ~bit_of(size_class);
}

/* Say why a size class is not recorded. It stays claimed, so that it is not tried again. The first reason is kept. */
static void refuse(const listed_kernel *kernel, int size_class, const char *reason, int64_t number) {
  char json[128];
  snprintf(json, sizeof json, "{\"reason\": \"%s\", \"number\": %" PRId64 "}\n", reason, number);
  publish(path_of("kernels/%016" PRIx64 "/refusal.json", kernel->id), json, strlen(json));
  kernel->tally->tried &= ~bit_of(size_class);
}

static path launch_folder(const listed_kernel *kernel, int size_class) {
  return path_of("kernels/%016" PRIx64 "/launch-%d", kernel->id, size_class);
}

/* Note a newly stored launch. Of the kernel's others, keep only that of the costliest class. */
static void note_stored(const listed_kernel *kernel, int size_class, uint64_t bytes) {
  kernel_tally *tally = kernel->tally;
  tally->classes[size_class].stored_bytes = bytes;
  uint64_t others = atomic_fetch_or(&tally->stored, bit_of(size_class)) & ~bit_of(size_class);

  int kept = costliest_class(tally, others);
  for (int i = 0; i < SIZE_CLASSES; i++) {
    if (i == kept || !(others & bit_of(i))) continue;
    if (!(atomic_fetch_and(&tally->stored, ~bit_of(i)) & bit_of(i))) continue; /* Another thread was first. */
    remove_folder(launch_folder(kernel, i));
    refund(tally->classes[i].stored_bytes);
    tally->claimed &= ~bit_of(i);
  }
}
