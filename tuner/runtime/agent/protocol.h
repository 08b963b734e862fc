/* What the host and the agent say to each other, on the agent's standard input and output. wire.py has the same numbers
 * for the host.
 *
 * The agent begins with a line: "opencl-tuner agent VERSION BYTE_ORDER CORES BOOT_ID". All later numbers are little-endian.
 *
 *   request   u32 command, u32 count of words, u32 bytes of data; the words, of 64 bits; the data
 *   reply     u32 kind, i32 status, u32 bytes of data; the data
 *
 * The host sends many requests before it waits. Each but BEAT and FLUSH has one ANSWER, in order, whose status is
 * OpenCL's or one of those below. A failure's data is text. After a failure, each RUN is SKIPPED until the next FLUSH.
 * Objects are named by slots, which the host chooses.
 */
#include <errno.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

enum { VERSION = 3, MAX_WORDS = 1 << 16, MAX_DATA = 1 << 26, MAX_SLOTS = 1 << 16 };

enum command {  /* words; data -> the answer's data */
  BEAT,         /* says that the host is still there */
  FLUSH,        /* asks for the answers so far */
  DEVICES,      /* -> for each device, the number of its platform, in a byte */
  OPEN,         /* device */
  INFO,         /* subject, device or slot, parameter, argument's index -> the value */
  BUFFER,       /* slot, bytes */
  SUB_BUFFER,   /* slot, buffer, offset, bytes */
  IMAGE,        /* slot, image type, channel order, channel type, a region's three sizes, and the buffer under an image
                   of the type that has one */
  SAMPLER,      /* slot, is normalized, addressing mode, filter mode */
  RELEASE,      /* slot */
  WRITE,        /* buffer, offset; the bytes */
  READ,         /* buffer, offset, bytes -> the bytes */
  FILL,         /* buffer, offset, bytes; the pattern */
  COPY,         /* source, target, source's offset, target's offset, bytes */
  COPY_IMAGE,   /* buffer, image, a region's three sizes, is to the image */
  BUILD,        /* slot, is a binary; options, a NUL, and the source or binary */
  BINARY,       /* program -> its binary */
  KERNEL,       /* slot, program; its name */
  ARGUMENT,     /* kernel, index, form, slot or bytes of local memory; a value's bytes */
  RUN,          /* repeats, answers also when it has begun, and for each launch: kernel, dimensions, and three each of
                   global sizes, local sizes and global offsets -> the wall time and each launch's start and end, in
                   nanoseconds of 64 bits */
  THERMAL,      /* zones -> a line for each that can be read: its number, reading and type */
  TAKE_TURN,    /* the name of some hardware -> a byte: 1 where this agent now holds it, which it does until it ends */
  COMMAND_COUNT
};
enum subject { OF_PLATFORM, OF_DEVICE, OF_PROGRAM, OF_KERNEL, OF_WORK_GROUP, OF_ARGUMENT, OF_IMAGE_FORMATS };
enum form { BY_VALUE, BY_SLOT, LOCAL_MEMORY, NULL_POINTER };

/* ALIVE says that the oldest request has had another TICK_MS. ENDED is the last reply: its status is the signal that
 * ended the work, or else minus its exit status. */
enum kind { ANSWER = 0x41414141, ALIVE = 0x42424242, ENDED = 0x43434343 };
enum status { BAD_REQUEST = 1, SKIPPED, NO_LIBRARY, BUILD_FAILED };
enum { TICK_MS = 250 };

typedef struct { uint32_t command, words, bytes; } request_header;
typedef struct { uint32_t kind; int32_t status; uint32_t bytes; } reply_header;

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Reads all the bytes. Returns 0 where the other end has closed. */
static int read_all(int from, void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = read(from, (char *)data + done, bytes - done);
    if (count > 0) done += (size_t)count;
    else if (count == 0 || errno != EINTR) return 0;
  }
  return 1;
}

/* Writes all the bytes. Returns 0 where the other end has closed. */
static int write_all(int to, const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = write(to, (const char *)data + done, bytes - done);
    if (count > 0) done += (size_t)count;
    else if (count == 0 || errno != EINTR) return 0;
  }
  return 1;
}
