"""The numbers and layouts of the agent's protocol, as protocol.h defines and explains them."""

import enum
import struct

VERSION = 3
MAX_WORDS = 1 << 16
MAX_DATA = 1 << 26
MAX_SLOTS = 1 << 16
TICK_S = 0.25

# A command, its count of words, and its bytes of data.
REQUEST_HEADER = struct.Struct("<III")
# A kind, a status, and its bytes of data.
REPLY_HEADER = struct.Struct("<IiI")

Command = enum.IntEnum(
    "Command",
    "BEAT FLUSH DEVICES OPEN INFO BUFFER SUB_BUFFER IMAGE SAMPLER RELEASE WRITE READ FILL COPY COPY_IMAGE BUILD BINARY "
    "KERNEL ARGUMENT RUN THERMAL TAKE_TURN",
    start=0,
)


class Subject(enum.IntEnum):
    """What an INFO request asks about."""

    PLATFORM = 0
    DEVICE = 1
    PROGRAM = 2
    KERNEL = 3
    WORK_GROUP = 4
    ARGUMENT = 5
    IMAGE_FORMATS = 6


class Form(enum.IntEnum):
    """How an ARGUMENT request gives its argument."""

    BY_VALUE = 0
    BY_SLOT = 1
    LOCAL_MEMORY = 2
    NULL_POINTER = 3


class Kind(enum.IntEnum):
    """What a reply is."""

    ANSWER = 0x41414141
    ALIVE = 0x42424242
    ENDED = 0x43434343


class Status(enum.IntEnum):
    """The agent's own reasons for a failure. OpenCL's are negative."""

    BAD_REQUEST = 1
    SKIPPED = 2
    NO_LIBRARY = 3
    BUILD_FAILED = 4


def pack_request(command: int, words: tuple[int, ...] = (), data: bytes = b"") -> bytes:
    return REQUEST_HEADER.pack(command, len(words), len(data)) + struct.pack(f"<{len(words)}Q", *words) + data
