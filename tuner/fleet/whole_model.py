"""Holding back the winners of a model's steps, until the whole model has passed its check with them.

    a step is tuned -> its finalists are held here -> a device settles, checks and times the model
                                                        right: the tunings are finished, and the table is written once
                                                        wrong: only the check is stored

Until then the tunings are unfinished in the store, as an interrupted one is. So a rerun resumes from their trials, and
neither a table that is remade from the store nor a merge takes a winner that no whole model has passed with.
"""

import dataclasses
from collections.abc import Iterable, Sequence

from tuner.core import Device
from tuner.fleet.scheduler import DeviceSlot, Task
from tuner.model.whole_campaign import WholeCampaign
from tuner.search.time_sharing import Prospect
from tuner.store.database import Store
from tuner.store.model_runs import ModelRun
from tuner.store.records import Tuning
from tuner.tuning.whole.durations import StepTimes, estimate_durations
from tuner.tuning.whole.finalists import Finalists, ModelEntrants, ModelVerdict
from tuner.tuning.winners.table_publisher import TablePublisher

# At least this part of a time budget is kept for settling the finalists.
_SETTLING_PART = 0.05
# The whole stage is never given more than this part in advance.
_MOST_PART = 0.4


class WholeModelStage:
    """The coordinator's side of a whole model's last stage.

    Attributes:
        runs: The check of each type of device that has made one.
    """

    def __init__(self, campaign: WholeCampaign, store: Store) -> None:
        self._campaign = campaign
        self._store = store
        self._held: dict[Task, Finalists] = {}
        self._times: dict[int, StepTimes] = {}  # The latest times of each problem that has any, by its place.
        self.runs: dict[str, ModelRun] = {}

    def reserve_s(self, devices: Iterable[Device]) -> float:
        """Return how much of a time budget the searches must leave for this stage, on a device of each type."""
        budget_s = self._campaign.settings.time or 0.0
        durations = [estimate_durations(self._campaign, device, self._times) for device in devices]

        checks_s = sum(each.checking_s for each in durations)
        finalists_s = max(sum(each.settling_s for each in durations), _SETTLING_PART * budget_s)
        return min(checks_s + finalists_s, _MOST_PART * budget_s)

    def take_survey(self, prospects: Sequence[Prospect]) -> None:
        """Learn how long the model runs before its steps are tuned."""
        self._times = {index: StepTimes(each.launch_s, each.prepare_s) for index, each in enumerate(prospects)}

    def hold(self, task: Task, tuning: Tuning, finalists: Finalists) -> Tuning:
        """Keep a step's finalists, and return its tuning as it would be if the fastest alone were to win."""
        self._held[task] = finalists
        if finalists.entry:
            self._times[task.problem] = StepTimes.of(finalists.entry)
        return dataclasses.replace(tuning, finished=True, entry=finalists.entry)

    def is_complete(self, device_type: str) -> bool:
        """Say whether a type of device has tuned every problem."""
        return all(task in self._held for task in self._tasks(device_type))

    def entrants(self, device_type: str, publisher: TablePublisher) -> ModelEntrants:
        return ModelEntrants([self._held[task] for task in self._tasks(device_type)], publisher.preview)

    def conclude(self, slot: DeviceSlot, verdict: ModelVerdict, publisher: TablePublisher) -> dict[Task, Tuning]:
        """Store a device's check. Where the model is right, publish its winners, and return their tunings."""
        self.runs[slot.device_type] = verdict.run
        passed = [] if verdict.run.fault else self._tasks(slot.device_type)

        entries = {self._held[task].tuning_id: verdict.entries.get(task.problem) for task in passed}
        self._store.add_model_run(self._campaign, slot.device, verdict.run, entries)

        tunings = {task: self._store.tuning(self._held[task].tuning_id) for task in passed}
        publisher.publish(*tunings.values())
        return tunings

    def _tasks(self, device_type: str) -> list[Task]:
        return [Task(device_type, index) for index in range(len(self._campaign.problems))]
