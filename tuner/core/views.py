"""Where a plan's views lie in their buffers. Pure logic.

    the buffer     |-------------------------------------------------------|
    its views      |--- a ---|         |------ b ------|--- d ---|
                                             |-- c --|
    its regions    |=========|         |===============|=========|

Views that share a byte form one *region*. A kernel can tell nothing of where one region lies from another.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.core.plan import Buffer, BufferView, Plan


class Region(NamedTuple):
    """A stretch of a buffer, from the byte `start` up to `stop`, and the views that cover it."""

    start: int
    stop: int
    views: tuple[BufferView, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.stop - self.start


def views_in(plan: Plan) -> list[BufferView]:
    """Return each view among a plan's arguments once."""
    arguments = (argument for launch in plan.launches for argument in launch.args)
    return list(dict.fromkeys(each for each in arguments if isinstance(each, BufferView)))


def all_seen_in(plan: Plan) -> list[Buffer]:
    """Return a plan's buffers and images as its kernels see them: each view stands in place of its buffer."""
    views = views_in(plan)
    hidden = {view.buffer for view in views} - _passed_whole(plan) if views else set()
    return [*(buffer for buffer in plan.buffers if buffer.name not in hidden), *(view.seen for view in views)]


def regions_by_buffer(plan: Plan) -> dict[str, list[Region]]:
    """Return the regions of each buffer that has views, in order. Passing such a buffer itself counts as a view."""
    views = views_in(plan)
    if not views:
        return {}
    passed_whole = _passed_whole(plan)

    regions = {}
    for buffer in plan.buffers:
        own = [view for view in views if view.buffer == buffer.name]
        if own and buffer.name in passed_whole:
            own.insert(0, BufferView(buffer.name, 0, buffer))
        if own:
            regions[buffer.name] = _joined(own)
    return regions


def gaps_between(regions: Sequence[Region], nbytes: int) -> Iterator[Region]:
    """Yield the stretches of a buffer of `nbytes` that none of its regions covers."""
    starts = [0, *(region.stop for region in regions)]
    stops = [*(region.start for region in regions), nbytes]
    for start, stop in zip(starts, stops, strict=True):
        if start < stop:
            yield Region(start, stop)


def _passed_whole(plan: Plan) -> set[str]:
    return {argument for launch in plan.launches for argument in launch.args if isinstance(argument, str)}


def _joined(views: Sequence[BufferView]) -> list[Region]:
    regions: list[Region] = []
    for view in sorted(views, key=lambda view: view.offset_bytes):
        if regions and view.offset_bytes < regions[-1].stop:
            last = regions.pop()
            regions.append(Region(last.start, max(last.stop, view.stop_bytes), (*last.views, view)))
        else:
            regions.append(Region(view.offset_bytes, view.stop_bytes, (view,)))
    return regions
