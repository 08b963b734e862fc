"""Run a command behind a slow pipe: python shaper.py ONE_WAY_SECONDS BYTES_PER_SECOND COMMAND..."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import time


def carry(source: int, target: int, delay_s: float, rate: float) -> None:
    in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with contextlib.suppress(OSError), os.fdopen(target, "wb") as pipe:
            for due, chunk in iter(in_flight.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                pipe.write(chunk)
                pipe.flush()

    (delivery := threading.Thread(target=deliver, daemon=True)).start()
    free_at = 0.0
    while chunk := os.read(source, 1 << 16):
        free_at = max(free_at, time.monotonic()) + len(chunk) / rate
        in_flight.put((free_at + delay_s, chunk))
    in_flight.put((0, b""))
    delivery.join()


def main() -> None:
    shape = tuple(map(float, sys.argv[1:3]))
    (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
    process = subprocess.Popen(sys.argv[3:], stdin=its_input, stdout=its_output)
    os.close(its_input)
    os.close(its_output)
    threading.Thread(target=carry, args=(0, to_it, *shape), daemon=True).start()
    carry(from_it, 1, *shape)
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
