"""Sharing numpy's work between the host's cores. numpy releases the interpreter's lock while it computes."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tuner.support.host import available_cores

T = TypeVar("T")

# BLAS's thread count is the whole process's, so the tuners of several devices take turns.
_ALL_CORES = threading.Lock()


def on_all_cores(work: Callable[[T], None], items: Sequence[T]) -> None:
    """Call a function on each item, side by side, under the caller's `np.errstate`. Calls must not be nested.

    No thread is left running afterwards, since a CPU device is timed on the same cores.
    """
    if len(items) == 1:
        work(items[0])
        return

    import threadpoolctl  # Running operations needs none of this.

    with _ALL_CORES, threadpoolctl.threadpool_limits(1):
        pool = ThreadPoolExecutor(available_cores())
        try:
            futures = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
            for future in futures:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
