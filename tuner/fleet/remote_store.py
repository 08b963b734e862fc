"""The coordinator's store, as a worker on another host uses it.

worker                                    coordinator
RemoteStore.add_trial  --- Request --->   serve  ->  Store.add_trial
                       <-- result -----
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from tuner.core import Ceilings, Device, Plan, Trial
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError
from tuner.store.protocol import TuningStore
from tuner.store.records import Search, StageTime, Tuning


class Request(NamedTuple):
    """One call of a method of `TuningStore`."""

    method: str
    arguments: tuple[Any, ...]


class RemoteStore(TuningStore):
    """A store whose every call is made by the coordinator.

    `send` returns once the coordinator has answered, so no trial is held only by the worker.
    """

    def __init__(self, send: Callable[[Request], object]) -> None:
        self._send = send

    def ceilings(self, device: Device, timer: str) -> Ceilings | None:
        return cast(Ceilings | None, self._send(Request("ceilings", (device, timer))))

    def history(self, device: Device, problem: Mapping[str, Any], cache: str) -> list[Trial]:
        return cast(list[Trial], self._send(Request("history", (device, problem, cache))))

    def searches(self, op: str) -> list[Search]:
        return cast(list[Search], self._send(Request("searches", (op,))))

    def stage_times(self, identity: str, other_than: Mapping[str, Any]) -> list[StageTime]:
        return cast(list[StageTime], self._send(Request("stage_times", (identity, other_than))))

    def tuning(self, tuning_id: int) -> Tuning:
        return cast(Tuning, self._send(Request("tuning", (tuning_id,))))

    def begin_run(self, campaign: Campaign, device: Device, ceilings: Ceilings | None, timer: str) -> int:
        # A campaign's functions cannot be sent, and the coordinator has the original.
        return cast(int, self._send(Request("begin_run", (device, ceilings, timer))))

    def begin_tuning(
        self, run_id: int, problem: Mapping[str, Any], details: Mapping[str, Any], inherited: Sequence[Trial]
    ) -> int:
        return cast(int, self._send(Request("begin_tuning", (run_id, problem, details, inherited))))

    def add_trial(
        self, tuning_id: int, trial: Trial, plan: Plan, recording: Mapping[str, Any] | None, stages: Sequence[StageTime]
    ) -> None:
        self._send(Request("add_trial", (tuning_id, trial, plan, recording, stages)))

    def replace_measurements(self, by_trial: Mapping[int, Mapping[str, float]]) -> None:
        self._send(Request("replace_measurements", (by_trial,)))

    def finish_tuning(self, tuning_id: int, entry: Mapping[str, Any] | None) -> None:
        self._send(Request("finish_tuning", (tuning_id, entry)))


def serve(request: Request, store: TuningStore, campaign: Campaign, origin: Mapping[str, str]) -> object:
    """Make a worker's call on the real store, and return the result.

    `origin` says where the coordinator has the operation that is being tuned. The worker knows only its own copy.

    Raises:
        DeviceError: The request is none that a `RemoteStore` sends.
    """
    match request:
        case Request("ceilings", (device, timer)):
            return store.ceilings(device, timer)
        case Request("history", (device, problem, cache)):
            return store.history(device, problem, cache)
        case Request("searches", (op,)):
            return store.searches(op)
        case Request("stage_times", (identity, other_than)):
            return store.stage_times(identity, other_than)
        case Request("tuning", (tuning_id,)):
            return store.tuning(tuning_id)
        case Request("begin_run", (device, ceilings, timer)):
            return store.begin_run(campaign, device, ceilings, timer)
        case Request("begin_tuning", (run_id, problem, details, inherited)):
            return store.begin_tuning(run_id, problem, {**details, "origin": origin}, inherited)
        case Request("add_trial", (tuning_id, trial, plan, recording, stages)):
            store.add_trial(tuning_id, trial, plan, recording, stages)
        case Request("replace_measurements", (by_trial,)):
            store.replace_measurements(by_trial)
        case Request("finish_tuning", (tuning_id, entry)):
            store.finish_tuning(tuning_id, entry)
        case _:
            raise DeviceError(f"a worker asked the store for {request.method!r}, which workers may not")
    return None
