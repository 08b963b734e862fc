/* The agent runs OpenCL calls for opencl-tuner on another machine. It is C99 and POSIX: cc agent.c -ldl.
 *
 *            standard input                 requests
 *   host  ------------------->  relay  ------------------->  child: serve() in commands.h, and the driver
 *         <-------------------         <-------------------
 *            standard output                answered, and a bell that says when to read it
 *
 * The child makes the calls, with a standard output that leads nowhere. The relay, in this file, loads no driver and
 * only passes bytes on. So it can say how the child died, show that the link is alive during a long launch, and end a
 * hung kernel when the host has gone.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "commands.h"

/* A link can be cut without a word. The host says something several times a second, so 20 s of silence ends it. */
enum { MOST_SILENT_TICKS = 20000 / TICK_MS };
enum { READ_END, WRITE_END };
enum { HOST_HAS_GONE = -1 };

static void greet(void) {
  char boot_id[64] = "-";
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "r");
  if (file) {
    if (fscanf(file, "%63s", boot_id) != 1) strcpy(boot_id, "-");
    fclose(file);
  }

  const uint16_t one = 1;
  const char *byte_order = *(const char *)&one ? "little" : "big";
  printf("\nopencl-tuner agent %d %s %ld %s\n", VERSION, byte_order, sysconf(_SC_NPROCESSORS_ONLN), boot_id);
  fflush(stdout);
}

/* Returns 0 where the host has gone. */
static int send_reply(enum kind kind, int32_t status) {
  const reply_header header = {kind, status, 0};
  return write_all(STDOUT_FILENO, &header, sizeof header);
}

/* Passes on each whole answer that waits. Returns their count, or HOST_HAS_GONE. */
static int pass_answers(int from) {
  struct pollfd waiting = {from, POLLIN, 0};
  reply_header header;
  int count = 0;
  while (poll(&waiting, 1, 0) > 0 && read_all(from, &header, sizeof header) && header.bytes <= MAX_DATA) {
    char *reply = malloc(sizeof header + header.bytes);
    if (!reply) return HOST_HAS_GONE;
    memcpy(reply, &header, sizeof header);

    /* Half an answer, from a child that died in writing it, is dropped. */
    const int is_whole = read_all(from, reply + sizeof header, header.bytes);
    const int is_sent = is_whole && write_all(STDOUT_FILENO, reply, sizeof header + header.bytes);
    free(reply);
    if (!is_whole) break;
    if (!is_sent) return HOST_HAS_GONE;
    count++;
  }
  return count;
}

/* A child that was stopped would look like a hung kernel. Once it is killed, the host starts another agent. */
static void kill_if_stopped(pid_t child) {
  siginfo_t news = {0};
  if (!waitid(P_PID, (id_t)child, &news, WSTOPPED | WNOHANG) && news.si_pid) kill(child, SIGKILL);
}

static uint64_t next_tick_ns(void) { return now_ns() + TICK_MS * UINT64_C(1000000); }

static int milliseconds_until(uint64_t then_ns) {
  const uint64_t now = now_ns();
  return now < then_ns ? (int)((then_ns - now) / 1000000 + 1) : 0;
}

/* Passes requests in and answers out. Returns 1 once the child has ended, and 0 once the host has gone. */
static int relay(pid_t child, int requests, int answered, int bell) {
  /* held[first..end) has come from the host, and the child has yet to take it. No more is read until it has. */
  static char held[1 << 16];
  size_t first = 0, end = 0;
  int is_heard = 0, silent_ticks = 0;
  uint64_t tick_ns = next_tick_ns();
  fcntl(requests, F_SETFL, O_NONBLOCK);

  for (;;) {
    const int is_holding = first < end;
    enum { FROM_HOST, TO_CHILD, BELL, WATCHED };
    struct pollfd watched[WATCHED] = {
        [FROM_HOST] = {STDIN_FILENO, is_holding ? 0 : POLLIN, 0},
        [TO_CHILD] = {is_holding ? requests : -1, POLLOUT, 0},
        [BELL] = {bell, POLLIN, 0},
    };
    if (poll(watched, WATCHED, milliseconds_until(tick_ns)) < 0 && errno != EINTR) return 0;

    /* Answers go out when the child rings, and at each tick. The bell's pipe closes when the child ends. */
    const int is_tick = now_ns() >= tick_ns;
    int passed = 0;
    if (watched[BELL].revents || is_tick) {
      char rings[256];
      const int has_ended = watched[BELL].revents && read(bell, rings, sizeof rings) == 0;
      passed = pass_answers(answered);
      if (passed == HOST_HAS_GONE) return 0;
      if (has_ended) return 1;
    }

    /* A tick without an answer is reported, unless the host was silent in it. */
    if (is_tick) {
      kill_if_stopped(child);
      silent_ticks = is_heard || is_holding ? 0 : silent_ticks + 1;
      if (silent_ticks > MOST_SILENT_TICKS) return 0;
      if (!passed && !silent_ticks && !send_reply(ALIVE, 0)) return 0;
      is_heard = 0;
      tick_ns = next_tick_ns();
    }

    /* While bytes are held, the only event on the host's pipe is its closing. */
    if (watched[FROM_HOST].revents) {
      const ssize_t count = is_holding ? 0 : read(STDIN_FILENO, held, sizeof held);
      if (count <= 0) return 0;
      first = 0;
      end = (size_t)count;
      is_heard = 1;
    }

    if (first < end) {
      const ssize_t written = write(requests, held + first, end - first);
      if (written > 0) first += (size_t)written;
    }
  }
}

/* Serves requests in a process group of its own, which dies with the relay. It does not return. */
static void become_child(const int *requests, const int *answered, const int *bell) {
  setpgid(0, 0);
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* Crashes are routine, and each dump is large. */

  /* A kernel's printf must not reach the link. */
  const int nowhere = open("/dev/null", O_RDWR);
  if (nowhere < 0 || dup2(nowhere, STDIN_FILENO) < 0 || dup2(nowhere, STDOUT_FILENO) < 0) _exit(1);

  close(requests[WRITE_END]);
  close(answered[READ_END]);
  close(bell[READ_END]);
  answers = answered[WRITE_END];
  doorbell = bell[WRITE_END];
  _exit(serve(requests[READ_END])); /* Drivers are known to crash or hang in an orderly teardown. */
}

/* Returns 0 where it fails. A driver may start a compiler, which must not hold the pipe open. */
static int make_pipe(int *ends) {
  return !pipe(ends) && !fcntl(ends[READ_END], F_SETFD, FD_CLOEXEC) && !fcntl(ends[WRITE_END], F_SETFD, FD_CLOEXEC);
}

int main(int argument_count, char **arguments) {
  if (argument_count > 1 || isatty(STDIN_FILENO)) {
    fprintf(stderr, "This is opencl-tuner's agent, version %d. Start it through: tuner devices --at exec:%s\n", VERSION,
            arguments[0]);
    return 2;
  }
  signal(SIGPIPE, SIG_IGN);
  signal(SIGCHLD, SIG_DFL);
  greet();

  int requests[2], answered[2], bell[2];
  const pid_t child = make_pipe(requests) && make_pipe(answered) && make_pipe(bell) ? fork() : -1;
  if (child < 0) {
    perror("opencl-tuner agent");
    return 1;
  }
  if (child == 0) become_child(requests, answered, bell);

  close(requests[READ_END]);
  close(answered[WRITE_END]);
  close(bell[WRITE_END]);
  const int has_ended = relay(child, requests[WRITE_END], answered[READ_END], bell[READ_END]);

  /* End the child and whatever its driver started. A host that is still there learns how the child ended. */
  int status = 0;
  if (!has_ended) kill(child, SIGKILL);
  waitpid(child, &status, 0);
  kill(-child, SIGKILL);
  if (has_ended) send_reply(ENDED, WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status));
  return WIFEXITED(status) ? WEXITSTATUS(status) : has_ended;
}
