/* An OpenCL loader layer that lists a program's kernels and records their launches, for `tuner capture`.
 *
 *   the program -> the loader -> on_EnqueueNDRangeKernel, ... -> driver.EnqueueNDRangeKernel, ...
 *
 * The loader finds it through OPENCL_LAYERS. It prints nothing, starts no thread, handles no signal and leaves no file
 * open. Whatever fails in it, the program's own call is still made. It is one translation unit, and each part uses only
 * those above it.
 */
#define _GNU_SOURCE

#include "opencl.h"  /* OpenCL's functions and numbers */
#include "text.h"    /* JSON and hashes */
#include "handles.h" /* tables of handles */
#include "folder.h"  /* the settings, the limit of size, and files */

#include "includes.h" /* a source's includes */
#include "programs.h" /* builds */
#include "memory.h"   /* buffers, images and samplers */
#include "tallies.h"  /* counts and times, and which launches to time and to record */
#include "kernels.h"  /* arguments */
#include "pending.h"  /* work that awaits an event */
#include "queues.h"   /* profiling */
#include "events.h"   /* user events and stand-ins */

#include "timing.h"    /* timing a launch */
#include "chains.h"    /* commands in a row */
#include "snapshots.h" /* copying memory */
#include "recording.h" /* recording a launch */
#include "launches.h"  /* what happens at each launch */

#define EXPORTED __attribute__((visibility("default")))

/* The loader fills in the entries that are left empty. */
static void *dispatch[DISPATCH_ENTRIES];

/* A replacement passes through a variable, so that the compiler checks its type. */
#define TAKE(place, result, name, ...) driver.name = (place) < count ? below[place] : NULL;
#define REPLACE(place, result, name, ...)                                                                              \
  {                                                                                                                    \
    result (*replacement)(__VA_ARGS__) = on_##name;                                                                    \
    dispatch[place] = driver.name ? (void *)replacement : NULL;                                                        \
  }

static void install(uint32_t count, void *const *below) {
  CALLED_FUNCTIONS(TAKE)
  REPLACED_FUNCTIONS(TAKE)
  REPLACED_FUNCTIONS(REPLACE)
  pthread_atfork(lock, unlock, forget_pending);
}

EXPORTED int32_t clGetLayerInfo(QUERY) {
  static const uint32_t version = CL_LAYER_API_VERSION_100;
  static const char name[] = "opencl-tuner capture";
  if (what == CL_LAYER_API_VERSION) return give_answer(&version, sizeof version, room, answer, answer_size);
  if (what == CL_LAYER_NAME) return give_answer(name, sizeof name, room, answer, answer_size);
  return CL_INVALID_VALUE;
}

/* A process may have two loaders, as with pyopencl's own and the system's. Each reaches a driver through the handle
 * that it is given, so the first one's table serves both. Without a folder, the layer replaces nothing. */
static int32_t start(uint32_t count, void *const *below, uint32_t *own_count, void ***own) {
  if (!below || !own_count || !own) return CL_INVALID_VALUE;

  lock();
  if (!totals && open_folder()) install(count, below);
  unlock();

  *own_count = count < DISPATCH_ENTRIES ? count : DISPATCH_ENTRIES;
  *own = dispatch;
  return CL_SUCCESS;
}

EXPORTED int32_t clInitLayer(uint32_t count, void *const *below, uint32_t *own_count, void ***own) {
  return start(count, below, own_count, own);
}

/* Newer loaders, such as ocl-icd 2.3.5, take only a layer that has this pair. There is nothing to save at the end. */
EXPORTED int32_t clInitLayerWithProperties(uint32_t count, void *const *below, uint32_t *own_count, void ***own,
                                           const void *properties) {
  (void)properties;
  return start(count, below, own_count, own);
}

EXPORTED int32_t clDeinitLayer(void) { return CL_SUCCESS; }
