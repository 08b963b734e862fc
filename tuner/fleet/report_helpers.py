"""Making a run's report on idle cores, beside a GPU. The helpers run `report/helper.py`."""

import contextlib
import queue
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tuner.runtime.processes.child import Child
from tuner.store.folder import Folder
from tuner.support.host import available_cores
from tuner.support.interpreter import python_command

# The host has a helper for so many cores, and none where it has fewer. The builders keep most of them busy.
_CORES_BY_HELPER = 4


def affordable_helpers() -> int:
    """Return how many helpers this host's cores allow beside a GPU."""
    return available_cores() // _CORES_BY_HELPER


class ReportHelpers:
    """Processes that draw each problem's figures once it is tuned, and in the end write the page.

    They only fill the report's caches. So what a helper fails at is left to `write_report`, which says what is wrong.
    """

    def __init__(self, folder: Folder, count: int) -> None:
        self.count = count
        paths = str(folder.database.absolute()), str(folder.report.absolute())
        command = python_command("tuner.report.helper", *paths)
        self._children = [Child(command, {"OPENBLAS_NUM_THREADS": "1"}) for _ in range(count)]

        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        for child in self._children:
            self._idle.put(child)
        self._threads = ThreadPoolExecutor(count)
        self._drafts: list[Future[bool]] = []

    def draft(self, tuning_id: int) -> None:
        """Start on a finished tuning's part of the report."""
        self._drafts.append(self._threads.submit(self._have_done, str(tuning_id)))

    def write_page(self) -> bool:
        """Wait for the drafts, have the report written, and say whether that worked."""
        wait(self._drafts)
        return self._have_done("page")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.output.close()

    def _have_done(self, task: str) -> bool:
        child = self._idle.get()
        try:
            with contextlib.suppress(OSError, ValueError):  # The helper has ended, or was closed.
                child.input.write(f"{task}\n".encode())
                child.input.flush()
                return child.output.readline().strip() == b"done"
            return False
        finally:
            self._idle.put(child)
