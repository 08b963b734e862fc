"""What the end of a run says from the whole store, and not from the run alone: a model's totals, and the next step."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from tuner.api.requests import CampaignRequest
from tuner.fleet.coordinator import Tuned
from tuner.report import summary
from tuner.report.commands import Commands
from tuner.report.gains import Gain, rankings_of
from tuner.report.search_state import search_state
from tuner.report.workloads import Workload, workloads_of
from tuner.store.database import Store
from tuner.store.records import Tuning
from tuner.support.units import format_ns, format_percent


class Outlook:
    """The models and campaigns that a run has added to, with what earlier runs have stored of them."""

    def __init__(self, tuned: Sequence[Tuned], request: CampaignRequest) -> None:
        self._request = request
        self._started = {each.tuning.run.started for each in tuned}
        with Store(request.storage.folder.database, check=False) as store:
            latest = store.latest_tunings()
            self._model_runs = store.model_runs()

        # This run's trials are in memory already.
        trials = {each.tuning.id: each.tuning.trials for each in tuned}
        latest = [dataclasses.replace(tuning, trials=trials.get(tuning.id, tuning.trials)) for tuning in latest]
        self._has_several_devices = len({tuning.run.device for tuning in latest}) > 1

        self._workloads: dict[tuple[str, str], list[Workload]] = {}
        for section in dict.fromkeys(_section_of(each.tuning) for each in tuned):
            self._workloads[section] = workloads_of(tuning for tuning in latest if _section_of(tuning) == section)

    def totals(self, tunings: Sequence[Tuning]) -> list[str]:
        """Return the lines on the model that one device's tunings are layers of, if any."""
        workloads = filter(self._is_of_this_run, self._workloads[_section_of(tunings[0])])
        return [line for workload in workloads if workload.has_layers for line in summary.model_totals(workload)]

    def next_step(self) -> str:
        """Return the likely step that may save the most, with its command; or else the command that uses the tables."""
        placement = self._request.placement
        root = self._request.storage.folder.root
        addresses = {"--at": placement.remote.urls, "--scheduler": [placement.scheduler or ""]}
        commands = Commands(root, self._has_several_devices, addresses)

        steps: list[tuple[float, Gain]] = []  # Each after the part of its workload's time that it may save.
        for workloads in self._workloads.values():
            for ranking in rankings_of(workloads, self._model_runs, search_state, commands, self._is_of_this_run):
                likely = [item for item in ranking.items if item.gain_ns and item.command and not item.is_long_shot]
                if ranking.together and ranking.together.command and not ranking.together.is_long_shot:
                    likely.append(ranking.together)
                steps += [(item.gain_ns / ranking.total_ns, item) for item in likely]

        if not steps:
            where = [] if root == Path() else ["--dir", str(root)]
            return f"next:   {shlex.join(['tuner', 'export', 'c', '-o', 'build', *where])}"
        part, item = max(steps, key=lambda step: step[0])
        if item.is_gain_known:
            outlook = f"That saves at most {format_ns(item.gain_ns)} ({format_percent(part)})."
        else:
            outlook = "Configs are left to try. Without a count of FLOPs, the gain is not known."
        return f"next:   {item.command}\n        {item.step}. {outlook}"

    def _is_of_this_run(self, workload: Workload) -> bool:
        return any(run.started in self._started for run in workload.runs.values())


def _section_of(tuning: Tuning) -> tuple[str, str]:
    return tuning.run.device, tuning.run.cache
