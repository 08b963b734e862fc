"""What a device's tuner needs from a store. `Store` has these methods, and so has the stand-in on a fleet's worker."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tuner.core import Ceilings, Device, Plan, Trial
from tuner.core.campaign import Campaign
from tuner.store.records import Search, StageTime, Tuning


class TuningStore(Protocol):
    """The calls that tuning on one device makes. A fleet's coordinator serves these to its workers, and no others."""

    def ceilings(self, device: Device, timer: str) -> Ceilings | None:
        """Return the ceilings last measured on this device and driver."""

    def history(self, device: Device, problem: Mapping[str, Any], cache: str) -> list[Trial]:
        """Return every trial of a problem on this device and driver, oldest first."""

    def searches(self, op: str) -> list[Search]:
        """Return an operation's stored searches, which may guide a new one."""

    def stage_times(self, identity: str, other_than: Mapping[str, Any]) -> list[StageTime]:
        """Return what other problems measured of a stage."""

    def tuning(self, tuning_id: int) -> Tuning:
        """Return one tuning, with its trials."""

    def begin_run(self, campaign: Campaign, device: Device, ceilings: Ceilings | None, timer: str) -> int:
        """Store a run, and return its id."""

    def begin_tuning(
        self, run_id: int, problem: Mapping[str, Any], details: Mapping[str, Any], inherited: Sequence[Trial]
    ) -> int:
        """Store the start of a tuning, and return its id."""

    def add_trial(
        self, tuning_id: int, trial: Trial, plan: Plan, recording: Mapping[str, Any] | None, stages: Sequence[StageTime]
    ) -> object:
        """Store a trial. It is safe on disk when this returns."""

    def replace_measurements(self, by_trial: Mapping[int, Mapping[str, float]]) -> None:
        """Overwrite the measurements of trials, by their ids."""

    def finish_tuning(self, tuning_id: int, entry: Mapping[str, Any] | None) -> None:
        """Mark a tuning as finished, with its table entry, or None where nothing worked."""
