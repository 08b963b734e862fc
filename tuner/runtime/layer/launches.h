/* What happens at each launch. Most are only counted; some are timed; and a few are recorded. */

/* Make a launch that is timed, recorded or both. Either needs its event, whether or not the program wants that. */
static int32_t observed_launch(const launch_call *call, object *event, recording *planned, class_tally *tally,
                               uint64_t weight) {
  object own = NULL;
  object stand_in = NULL;
  int32_t status =
      planned ? record_launch(planned, call, &own, &stand_in) : enqueue(call, call->wait_count, call->wait_list, &own);
  if (status != CL_SUCCESS) return status;

  if (weight) time_launch(call->queue, own, tally, weight);
  if (planned) collect();

  if (event) {
    *event = stand_in ? remember(&stand_ins, stand_in, own) : own;
  } else {
    driver.ReleaseEvent(own);
    if (stand_in) driver.ReleaseEvent(stand_in);
  }
  return status;
}

/* Say whether a call has work-items, and lists that can be read. Any other is left to the driver. */
static bool is_well_formed(const launch_call *call) {
  if (!call->wait_count != !call->wait_list) return false;
  if (!call->global_size || call->axes < 1 || call->axes > 3) return false;
  for (uint32_t i = 0; i < call->axes; i++) {
    if (!call->global_size[i]) return false;
  }
  return true;
}

static int32_t launch(const launch_call *call, object *event) {
  kernel_facts *kernel = is_well_formed(call) ? look_up(&kernels, call->kernel) : NULL;
  object device = kernel ? device_of(call->queue) : NULL;
  listed_kernel *listed = device ? listing_of(kernel, device) : NULL;
  if (!listed || !listed->tally) {
    if (listed) totals->unlisted_launches++;
    return enqueue(call, call->wait_count, call->wait_list, event);
  }

  int size_class = size_class_of(call->axes, call->global_size);
  class_tally *tally = &listed->tally->classes[size_class];
  uint64_t weight = timing_weight(tally, ++tally->launches);
  if (weight) collect();

  recording *planned = NULL;
  if (claim_recording(listed, size_class, weight > 0)) planned = plan_recording(call, kernel, listed, size_class);

  int32_t status;
  if (planned || weight) status = observed_launch(call, event, planned, tally, weight);
  else status = enqueue(call, call->wait_count, call->wait_list, event);

  if (status != CL_SUCCESS) {
    tally->launches--;
    if (weight) tally->next_timed = 0;
  }
  return status;
}

static int32_t on_EnqueueNDRangeKernel(object queue, object kernel, uint32_t axes, SIZES offset, SIZES global_size,
                                       SIZES local_size, EVENTS) {
  launch_call call = {queue, kernel, axes, offset, global_size, local_size, false, wait_count, wait_list};
  return launch(&call, event);
}

static int32_t on_EnqueueTask(object queue, object kernel, EVENTS) {
  static const size_t one = 1;
  launch_call call = {queue, kernel, 1, NULL, &one, &one, true, wait_count, wait_list};
  return launch(&call, event);
}
