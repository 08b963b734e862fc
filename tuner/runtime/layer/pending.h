/* Work that awaits an event: reading a launch's time, or storing its memory.
 *
 * The layer has no thread and sets no callback. It collects such work at the calls by which a program learns that its
 * commands have ended, since nothing that it reads can be ready any sooner. Collecting never waits.
 */

typedef struct pending {
  object event; /* With a reference of its own. */
  object queue;
  /* Do the work, and free it. The status is CL_COMPLETE, or the error with which the command ended. */
  void (*finish)(struct pending *, int32_t status);
  struct pending *next;
} pending;

/* Oldest first. */
static pending *first_pending, *last_pending;
static atomic_int pending_count;

static void await(pending *work) {
  work->next = NULL;
  lock();
  if (last_pending) last_pending->next = work;
  else first_pending = work;
  last_pending = work;
  pending_count++;
  unlock();
}

/* Return CL_COMPLETE, an error, or a positive number where the command has not ended. */
static int32_t status_of(object event) {
  int32_t status;
  int32_t error = ASK(GetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, status);
  return error == CL_SUCCESS ? status : error;
}

/* A queue mostly ends its commands in order, so after so many of its own that have not, the rest are not asked. */
enum { MOST_UNFINISHED_IN_A_ROW = 4 };

/* Finish the work whose events have ended. */
static void collect(void) {
  if (!pending_count) return;

  /* The list is taken out, so that the driver is called without the lock. */
  lock();
  pending *list = first_pending;
  first_pending = last_pending = NULL;
  unlock();

  pending *last_kept = NULL;
  int in_a_row = 0;
  for (pending **link = &list, *work; (work = *link);) {
    if (last_kept && last_kept->queue != work->queue) in_a_row = 0;
    int32_t status = in_a_row < MOST_UNFINISHED_IN_A_ROW ? status_of(work->event) : 1;
    if (status > CL_COMPLETE) {
      in_a_row++;
      last_kept = work;
      link = &work->next;
    } else {
      *link = work->next;
      pending_count--;
      work->finish(work, status);
    }
  }
  if (!last_kept) return;

  lock();
  last_kept->next = first_pending;
  if (!first_pending) last_pending = last_kept;
  first_pending = list;
  unlock();
}

/* In the child of a fork, forget the parent's events. It runs with the lock that was taken before the fork. */
static void forget_pending(void) {
  first_pending = last_pending = NULL;
  pending_count = 0;
  unlock();
}

/* Collect after a call that may have waited, and return its status. */
static int32_t collected(uint32_t has_waited, int32_t status) {
  if (has_waited) collect();
  return status;
}

static int32_t on_Finish(object queue) { return collected(true, driver.Finish(queue)); }

static int32_t on_WaitForEvents(uint32_t count, const object *events) {
  return collected(true, driver.WaitForEvents(count, events));
}

static int32_t on_EnqueueReadBuffer(object queue, object buffer, uint32_t blocks, size_t offset, size_t size,
                                    void *host, EVENTS) {
  return collected(blocks, driver.EnqueueReadBuffer(queue, buffer, blocks, offset, size, host, THE_EVENTS));
}

static int32_t on_EnqueueReadBufferRect(object queue, object buffer, uint32_t blocks, SIZES origin, SIZES host_origin,
                                        SIZES region, size_t row_pitch, size_t slice_pitch, size_t host_row_pitch,
                                        size_t host_slice_pitch, void *host, EVENTS) {
  int32_t status = driver.EnqueueReadBufferRect(queue, buffer, blocks, origin, host_origin, region, row_pitch,
                                                slice_pitch, host_row_pitch, host_slice_pitch, host, THE_EVENTS);
  return collected(blocks, status);
}

static int32_t on_EnqueueReadImage(object queue, object image, uint32_t blocks, SIZES origin, SIZES region,
                                   size_t row_pitch, size_t slice_pitch, void *host, EVENTS) {
  int32_t status =
      driver.EnqueueReadImage(queue, image, blocks, origin, region, row_pitch, slice_pitch, host, THE_EVENTS);
  return collected(blocks, status);
}

static void *on_EnqueueMapBuffer(object queue, object buffer, uint32_t blocks, uint64_t flags, size_t offset,
                                 size_t size, EVENTS, int32_t *status) {
  void *mapped = driver.EnqueueMapBuffer(queue, buffer, blocks, flags, offset, size, THE_EVENTS, status);
  if (blocks) collect();
  return mapped;
}

static void *on_EnqueueMapImage(object queue, object image, uint32_t blocks, uint64_t flags, SIZES origin, SIZES region,
                                size_t *row_pitch, size_t *slice_pitch, EVENTS, int32_t *status) {
  void *mapped =
      driver.EnqueueMapImage(queue, image, blocks, flags, origin, region, row_pitch, slice_pitch, THE_EVENTS, status);
  if (blocks) collect();
  return mapped;
}
