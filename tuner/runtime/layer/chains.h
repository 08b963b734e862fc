/* Chains of commands, which run one after another whatever their queue's order.
 *
 * Each waits for the program's own list and for all those before it, since Intel's runtime passes a failure on only to
 * the commands that wait for it directly. All events are held to the end, since PoCL aborts where a released one fails.
 */
#include <time.h>

typedef struct {
  object queue;
  object *events; /* The program's wait list, and then the chain's own. */
  uint32_t first_own, count;
} command_chain;

/* The last three arguments of a call that adds a command. Give its status to `extend_chain`. */
#define CHAINED(chain) (chain)->count, (chain)->count ? (chain)->events : NULL, &(chain)->events[(chain)->count]

/* Return a chain with room for so many commands. Its `events` are NULL where memory has run out. */
static command_chain new_chain(object queue, uint32_t wait_count, const object *wait_list, size_t most_commands) {
  object *events = calloc(wait_count + most_commands, sizeof *events);
  if (events && wait_count) memcpy(events, wait_list, wait_count * sizeof *events);
  return (command_chain){queue, events, wait_count, wait_count};
}

static int32_t extend_chain(command_chain *chain, int32_t status) {
  if (status == CL_SUCCESS) chain->count++;
  return status;
}

/* Return the event of the latest command, or NULL where there is none. */
static object last_event(const command_chain *chain) {
  return chain->count > chain->first_own ? chain->events[chain->count - 1] : NULL;
}

/* The longest that the layer keeps the program waiting for a chain, and how often it looks. */
enum { LONGEST_WAIT_US = 2000000, POLL_US = 200 };

/* Wait a short while for a chain, unless a user event may hold it up. Return its status, as `status_of` does. */
static int32_t wait_briefly(const command_chain *chain) {
  object last = last_event(chain);
  if (!last) return CL_COMPLETE;
  driver.Flush(chain->queue);

  int32_t status = status_of(last);
  for (int waited_us = 0; status > CL_COMPLETE && waited_us < LONGEST_WAIT_US; waited_us += POLL_US) {
    if (open_user_events) break;
    nanosleep(&(struct timespec){.tv_nsec = POLL_US * 1000}, NULL);
    status = status_of(last);
  }
  return status;
}

/* Free a chain whose last command has ended. Return whether all have, which a failure leaves in doubt. */
static bool release_chain(command_chain *chain) {
  bool have_all_ended = true;
  for (uint32_t i = chain->first_own; i < chain->count; i++) {
    if (status_of(chain->events[i]) > CL_COMPLETE) have_all_ended = false;
    driver.ReleaseEvent(chain->events[i]);
  }
  free(chain->events);
  return have_all_ended;
}
