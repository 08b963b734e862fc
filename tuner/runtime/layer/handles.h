/* Tables from OpenCL's handles to what the layer knows of them.
 *
 * Every launch and every argument looks a handle up, so looking up takes no lock. That is safe because entries are
 * never freed, only vacated and used again, and because a program asks only about handles that it holds.
 */
#include <pthread.h>
#include <stdatomic.h>

/* The layer's one lock. It is never held during a call to the driver, whose callbacks may enter the layer again. */
static pthread_mutex_t layer_lock = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&layer_lock); }
static void unlock(void) { pthread_mutex_unlock(&layer_lock); }

typedef struct entry {
  _Atomic(object) handle; /* NULL where the entry is vacant. */
  atomic_long references; /* The program's own, not the driver's. */
  void *value;
  struct entry *next;
} entry;

enum { BUCKET_BITS = 12 };
typedef struct {
  _Atomic(entry *) buckets[1 << BUCKET_BITS];
} handle_table;

static _Atomic(entry *) *bucket_of(handle_table *table, object handle) {
  /* Fibonacci hashing, since the low bits of addresses are alike. */
  return &table->buckets[(uint64_t)(uintptr_t)handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

static entry *find_entry(handle_table *table, object handle) {
  entry *each = handle ? *bucket_of(table, handle) : NULL;
  while (each && each->handle != handle) each = each->next;
  return each;
}

/* Return a handle's value, or NULL where it is unknown. */
static void *look_up(handle_table *table, object handle) {
  entry *found = find_entry(table, handle);
  return found ? found->value : NULL;
}

/* Enter a new handle, with one reference, and return it. It replaces a dead one that had the same address. */
static object remember(handle_table *table, object handle, void *value) {
  if (!handle) return NULL;
  _Atomic(entry *) *bucket = bucket_of(table, handle);

  lock();
  entry *place = find_entry(table, handle);
  for (entry *each = *bucket; each && !place; each = each->next) {
    if (!each->handle) place = each;
  }
  if (!place && (place = calloc(1, sizeof *place))) {
    place->next = *bucket;
    *bucket = place;
  }
  if (place) {
    place->value = value;
    place->references = 1;
    place->handle = handle;
  }
  unlock();
  return handle;
}

static void add_reference(handle_table *table, object handle) {
  entry *found = find_entry(table, handle);
  if (found) found->references++;
}

/* Drop a reference. With the last one, forget the handle and return its value for the caller to free.
 * Call it before the driver's release, after which another thread may be given the same address. */
static void *drop_reference(handle_table *table, object handle) {
  entry *found = find_entry(table, handle);
  if (!found || --found->references > 0) return NULL;

  void *value = found->value;
  found->handle = NULL;
  return value;
}
