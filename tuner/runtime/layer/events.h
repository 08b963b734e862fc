/* The program's events: its user events, and the stand-ins that it gets for launches that are still being recorded. */

/* While one is open, a command may wait for something that the program does only after its next calls. */
static atomic_int open_user_events;

static object on_CreateUserEvent(object context, int32_t *status) {
  object event = driver.CreateUserEvent(context, status);
  if (event) open_user_events++;
  return event;
}

static int32_t on_SetUserEventStatus(object event, int32_t new_status) {
  int32_t status = driver.SetUserEventStatus(event, new_status);
  if (status == CL_SUCCESS) open_user_events--;
  return status;
}

/* A stand-in is the event of a recording's last command. What waits for it cannot change memory that is still to be
 * copied. Its value here is the launch's own event, which answers for its type and its times. */
static handle_table stand_ins;

static object own_event_of(object event) {
  object own = look_up(&stand_ins, event);
  return own ? own : event;
}

static int32_t on_GetEventInfo(object event, QUERY) {
  int32_t status = driver.GetEventInfo(what == CL_EVENT_COMMAND_TYPE ? own_event_of(event) : event, THE_QUERY);
  bool tells_status = status == CL_SUCCESS && what == CL_EVENT_COMMAND_EXECUTION_STATUS && answer;
  return collected(tells_status && *(int32_t *)answer == CL_COMPLETE, status);
}

static int32_t on_GetEventProfilingInfo(object event, QUERY) {
  object queue = NULL;
  if (event) ASK(GetEventInfo, event, CL_EVENT_COMMAND_QUEUE, queue);
  if (hides_profiling(queue)) return CL_PROFILING_INFO_NOT_AVAILABLE;
  return driver.GetEventProfilingInfo(own_event_of(event), THE_QUERY);
}

static int32_t on_RetainEvent(object event) {
  add_reference(&stand_ins, event);
  return driver.RetainEvent(event);
}

static int32_t on_ReleaseEvent(object event) {
  object own = drop_reference(&stand_ins, event);
  if (own) driver.ReleaseEvent(own);
  return driver.ReleaseEvent(event);
}
