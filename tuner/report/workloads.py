"""Which problems add up to one total: those of a model at one size, of a campaign, or of a script.

The store shows each problem's latest tuning, whose run may have chosen only some of its nodes, or been for another
model. So a workload is put together from every run that has had a problem: from its `uses`.
"""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.lookup import MODEL_IDENTITY, is_range
from tuner.store.records import Run, Tuning, Use


@dataclass(frozen=True)
class Workload:
    """The problems of one model, campaign or script, on one device and in one cache mode.

    Attributes:
        title: Its name, with whatever tells it from another of that name.
        model: Its file, input shapes and options; empty where it is no model.
        members: Each problem's latest tuning. Its `nodes` are those that it stands for here.
        runs: For each member by its id, the last of this workload's runs that had it.
        widest_run: The run that had the most of it, and of those the latest.
    """

    title: str
    model: Mapping[str, Any]
    members: Sequence[Tuning]
    runs: Mapping[int, Run]
    widest_run: Run

    @property
    def is_whole_model(self) -> bool:
        return bool(self.model.get("whole"))

    @property
    def has_layers(self) -> bool:
        """Whether its time is the sum of a model's layers. A whole model has a latency instead."""
        return not self.is_whole_model and any(member.details["nodes"] for member in self.members)

    @property
    def node_count(self) -> int:
        return sum(len(member.details["nodes"]) for member in self.members)

    @property
    def options(self) -> Mapping[str, str]:
        """The `--dtype`, `--math` and so on that its problems were made with, by their names."""
        return _options(self.model, self.widest_run)


def workloads_of(tunings: Iterable[Tuning]) -> list[Workload]:
    """Group the latest tunings of one device and cache mode. A problem can be in several workloads."""
    pairs = [(tuning, use) for tuning in tunings for use in _uses_of(tuning)]
    pairs.sort(key=lambda pair: pair[1].run.started)

    # A file that has changed is another model, and only the newest has a total.
    digests = {use.model["path"]: use.model["digest"] for _, use in pairs if use.model}
    groups = defaultdict(list)
    for tuning, use in pairs:
        if not use.model or digests[use.model["path"]] == use.model["digest"]:
            groups[_identity(use)].append((tuning, use))
    return _told_apart([_workload(group) for group in groups.values()])


def with_all_nodes(tunings: Sequence[Tuning]) -> list[Tuning]:
    """Give each tuning the nodes that it has had in any run, and not only those of its own."""
    completed = []
    for tuning in tunings:
        nodes = dict.fromkeys(node for use in _uses_of(tuning) for node in use.nodes)
        completed.append(_with_nodes(tuning, nodes))
    return completed


def shape_text(sizes: Sequence[Any]) -> str:
    """Return an input's shape as `--shape` takes it."""
    return "x".join(f"{size['low']}..{size['high']}" if is_range(size) else str(size) for size in sizes)


def _uses_of(tuning: Tuning) -> Sequence[Use]:
    return tuning.uses or [Use(tuning.run, tuning.details.get("model", {}), tuning.details["nodes"])]


def _with_nodes(tuning: Tuning, nodes: Iterable[str]) -> Tuning:
    return dataclasses.replace(tuning, details={**tuning.details, "nodes": list(nodes)})


def _identity(use: Use) -> str:
    """Return what the uses of one workload have in common."""
    objective = use.run.objectives[0].key
    if use.model:
        return json.dumps([objective, *(use.model.get(part) for part in (*MODEL_IDENTITY, "whole"))], sort_keys=True)
    return json.dumps([objective, _source(use.run), _options(use.model, use.run)])


def _source(run: Run) -> str:
    """Return the script or the campaign that a run's problems came from."""
    script = [word for word in run.invocation.script if word != "-m"]
    return script[0] if script else run.invocation.value_of("") or run.campaign


def _options(model: Mapping[str, Any], run: Run) -> Mapping[str, str]:
    if model:
        return dict(model["options"])
    math = run.invocation.value_of("--math")
    return {"math": math} if math else {}


def _workload(pairs: Sequence[tuple[Tuning, Use]]) -> Workload:
    """Make a workload of its uses, which come oldest first."""
    last_use = pairs[-1][1]
    tunings = {tuning.id: tuning for tuning, _ in pairs}
    runs = {tuning.id: use.run for tuning, use in pairs}

    # A node counts once: for the problem that it had last, as where a run with --fuse follows one without.
    owners = {node: tuning.id for tuning, use in pairs for node in use.nodes}
    nodes = defaultdict(list)
    for node, tuning_id in owners.items():
        nodes[tuning_id].append(node)

    members = [_with_nodes(tuning, nodes[tuning.id]) for tuning in tunings.values() if nodes[tuning.id] or not owners]
    if labels := last_use.run.invocation.labels:  # The campaign's file may have lost problems since.
        members = [member for member in members if member.plain_label in labels]

    problem_counts = Counter(use.run.started for _, use in pairs)
    newest_first = [use.run for _, use in reversed(pairs)]
    widest_run = max(newest_first, key=lambda run: (run.layers, problem_counts[run.started]))
    title = _source(last_use.run) if last_use.run.invocation.script and not last_use.model else last_use.run.campaign
    return Workload(title, last_use.model, members, runs, widest_run)


def _told_apart(workloads: Sequence[Workload]) -> list[Workload]:
    """Add to each title the traits in which the workloads of that title differ."""
    titled = []
    for workload in workloads:
        namesakes = [_traits(other) for other in workloads if other.title == workload.title]
        traits = _traits(workload)
        differing = [text for name, text in traits.items() if any(other.get(name) != text for other in namesakes)]
        titled.append(dataclasses.replace(workload, title=" ".join([workload.title, *differing])))
    return titled


def _traits(workload: Workload) -> dict[str, str]:
    model = workload.model
    traits = {"source": f"({model['path'] if model else _source(workload.widest_run)})"}
    traits |= {f"shape {name}": f"{name}={shape_text(sizes)}" for name, sizes in model.get("shapes", {}).items()}
    traits |= {name: f"--{name} {value}" for name, value in workload.options.items()}
    if workload.is_whole_model:
        traits["whole"] = "--whole"
    if objective := workload.widest_run.objectives[0].key:
        traits["objective"] = f"({objective})"
    return traits
