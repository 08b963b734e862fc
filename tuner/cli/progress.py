"""Progress on standard error: a live line on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping

import rich.console
import rich.live
import rich.text

from tuner.cli.output import note, plain, say
from tuner.support.plurals import counted
from tuner.support.units import format_ns, format_seconds
from tuner.tuning.progress import Position, Progress

# Without a terminal, the time after which a line is printed although nothing new has begun.
_PLAIN_EVERY_S = 10.0
# Before this much time has passed, the pace gives no estimate.
_ESTIMATE_AFTER_S = 2
_BAR_WIDTH = 20


class TerminalProgress(Progress):
    """The command line's progress. It draws only between trials, since a thread would disturb a CPU device's times."""

    def __init__(self) -> None:
        console = rich.console.Console(stderr=True)
        is_live = sys.stderr.isatty() and not console.is_dumb_terminal
        self._live = rich.live.Live(console=console, auto_refresh=False, transient=True) if is_live else None
        self._devices = 0

        # With one device: its latest position, and how many problems' worth of work earlier runs had stored.
        self._last: Position | None = None
        self._inherited = 0.0
        # With several: the problem and the activity that were last printed for each, and when.
        self._lines: dict[str, tuple[object, float]] = {}

    def start(self, device: str) -> None:
        say(f"Tuning on {device}")
        self._devices += 1
        self._started = time.monotonic()
        self._printed_at = self._started
        if self._live:
            self._live.start()

    def update(self, finished: int, total: int, positions: Mapping[str, Position]) -> None:
        if self._devices > 1:
            self._show_several(finished, total, positions)
        elif positions:
            self._show_one(*positions.values())

    def _show_one(self, position: Position) -> None:
        is_new = self._last is None or self._last.number != position.number
        if is_new:
            self._inherited += position.done  # What a resumed problem already had says nothing of the pace.
        self._last = position

        share = (position.number - 1 + position.done) / position.problems
        title = _title(position)
        status = _status(position)
        if self._live:
            text = plain(f"{title}\n{_bar(share)}  {status}{self._estimate(position)}")
            self._live.update(rich.text.Text(text), refresh=True)
        elif is_new or position.activity == "confirming" or time.monotonic() - self._printed_at >= _PLAIN_EVERY_S:
            say(title if is_new else f"    {status}{self._estimate(position)}")
            self._printed_at = time.monotonic()

    def _show_several(self, finished: int, total: int, positions: Mapping[str, Position]) -> None:
        if self._live:
            share = (finished + sum(position.done for position in positions.values())) / max(1, total)
            lines = [f"{device}\n  {_title(at)}: {_status(at)}" for device, at in sorted(positions.items())]
            head = f"{_bar(min(1, share))}  {finished} of {counted(total, 'problem')} done"
            self._live.update(rich.text.Text(plain("\n".join([head, *lines]))), refresh=True)
            return

        for device, at in positions.items():
            step, printed_at = self._lines.get(device, (None, 0.0))
            if step != (at.number, at.activity) or time.monotonic() - printed_at >= _PLAIN_EVERY_S:
                say(f"{device}: {_title(at)}: {_status(at)}; {finished} of {total} done")
                self._lines[device] = (at.number, at.activity), time.monotonic()

    def say(self, message: str) -> None:
        say(message)

    def notify(self, message: str) -> None:
        note(message)

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _estimate(self, position: Position) -> str:
        """Return a phrase on the time that is left at this run's pace, or nothing where that is not known yet."""
        problems_done = position.number - 1 + position.done
        done_in_this_run = problems_done - self._inherited
        elapsed_s = time.monotonic() - self._started
        if done_in_this_run <= 0 or elapsed_s <= _ESTIMATE_AFTER_S:
            return ""

        left_s = elapsed_s / done_in_this_run * (position.problems - problems_done)
        left_s = min(left_s, self.deadline - time.monotonic())
        return f", about {format_seconds(left_s)} left" if left_s >= 1 else ""


def _title(position: Position) -> str:
    return f"[{position.number}/{position.problems}] {position.label}"


def _status(position: Position) -> str:
    if position.trials > 0 or position.activity == "searching":
        return f"{position.activity}, {counted(position.trials, 'trial')}, best {format_ns(position.best_ns)}"
    return position.activity


def _bar(share: float) -> str:
    filled = "━" * round(_BAR_WIDTH * share)
    return f"{filled.ljust(_BAR_WIDTH, '·')} {share:.0%}"
