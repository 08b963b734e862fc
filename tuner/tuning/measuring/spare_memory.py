"""The host memory in which problems' data may wait for their next trials."""

import threading
import weakref

from tuner.support.host import available_host_bytes

# This holds the data of ResNet-50's layers, in halves, at a batch of 32.
_MOST_BYTES = 2 << 30
_SHARE_OF_FREE = 1 / 8


class SpareMemory:
    """A budget of bytes, first come, first served. A claim ends when its owner is freed."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._claims: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def claim(self, owner: object, nbytes: int) -> bool:
        """Take so many bytes for an owner, in place of its last claim, and say whether there was room."""
        budget = min(self._most_bytes, _SHARE_OF_FREE * available_host_bytes())
        with self._lock:
            self._claims.pop(owner, None)
            has_room = sum(self._claims.values()) + nbytes <= budget
            if has_room:
                self._claims[owner] = nbytes
        return has_room


# The devices that one process tunes share it.
SPARE_MEMORY = SpareMemory()
