/* Timing a launch by its event. */

typedef struct {
  pending work;
  class_tally *tally;
  uint64_t weight;
} timing;

/* A program that queues far ahead of its device gets fewer timings, so that collecting stays quick. */
enum { MOST_PENDING_TIMINGS = 4096 };

static void finish_timing(pending *work, int32_t status) {
  timing *timed = (timing *)work;
  uint64_t start_ns = 0, end_ns = 0;
  bool is_known = status == CL_COMPLETE &&
                  ASK(GetEventProfilingInfo, work->event, CL_PROFILING_COMMAND_START, start_ns) == CL_SUCCESS &&
                  ASK(GetEventProfilingInfo, work->event, CL_PROFILING_COMMAND_END, end_ns) == CL_SUCCESS;

  if (is_known && end_ns >= start_ns) {
    timed->tally->weighted_ns += (end_ns - start_ns) * timed->weight;
    timed->tally->weight += timed->weight;
  }
  driver.ReleaseEvent(work->event);
  free(timed);
}

/* Add a launch's time to a tally once it has ended. It stands for `weight` launches. */
static void time_launch(object queue, object event, class_tally *tally, uint64_t weight) {
  timing *timed = pending_count < MOST_PENDING_TIMINGS ? malloc(sizeof *timed) : NULL;
  if (!timed) return;

  driver.RetainEvent(event);
  *timed = (timing){{event, queue, finish_timing, NULL}, tally, weight};
  await(&timed->work);
}
