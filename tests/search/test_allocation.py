"""How trials are shared, on made-up times."""

import dataclasses
from collections import Counter

import tuner
from tests.helpers import PAPER_GPU, problem_of
from tuner.core.kernel import BoundKernel, Candidate
from tuner.core.trial import Outcome
from tuner.search.allocation import TrialAllocator

SPACE = tuner.Space({"P": range(1, 31)})
PIPELINE = tuner.Kernel(
    name="pipeline",
    space=lambda fields: tuner.Space({"TILE": [2, 4, 6]}),
    default=lambda fields, device: {"TILE": 4},
    stages=lambda fields, shared: [tuner.Stage("light", SPACE), tuner.Stage("heavy", SPACE)],
    plan=lambda fields, config: tuner.Plan([], [tuner.Launch("", "k", [], [1], stage=s) for s in ("light", "heavy")]),
)


def measure(config):
    if config["TILE"] == 6:
        return Outcome("wrong")
    scale = 1 if config["TILE"] == 4 else 4
    stages = {"light": scale * (100 + abs(config["light.P"] - 5)), "heavy": scale * (400 + abs(config["heavy.P"] - 20))}
    return Outcome("ok", (sum(stages.values()),), stages_ns=stages)


def play(trials, measure=measure, related=()):
    allocator, configs = TrialAllocator([BoundKernel(PIPELINE, None, PAPER_GPU)], "gp", 0, related), []
    while len(configs) < trials and (candidate := allocator.propose()):
        configs.append(candidate.config)
        allocator.record(candidate, measure(candidate.config))
    return allocator, configs


def test_defaults_come_first_then_the_costliest_stage_of_the_best_route():
    _, configs = play(40)
    assert [config["TILE"] for config in configs[:4]] == [4, 2, 6, 4]
    assert (configs[3]["light.P"], configs[3]["heavy.P"] != 1) == (1, True)
    shares = Counter(config["TILE"] for config in configs)
    assert shares[4] >= 34
    values = {stage: {c[f"{stage}.P"] for c in configs if c["TILE"] == 4} for stage in ("light", "heavy")}
    assert len(values["heavy"]) > 3 * len(values["light"]) > 3


def test_the_best_stages_are_assembled_and_the_search_ends():
    allocator, configs = play(10_000)
    assert len(configs) == 59 + 59 + 30
    best, time_ns = min(allocator.assembled().items(), key=lambda pair: pair[1])
    assert (best.config, time_ns) == ({"TILE": 4, "light.P": 5, "heavy.P": 20}, 500)


def test_the_gaps_between_launches_count_against_a_route():
    def with_gaps(config):
        outcome = measure(config)
        return dataclasses.replace(outcome, samples_ns=(9500,)) if config["TILE"] == 4 else outcome

    allocator, configs = play(40, with_gaps)
    assert Counter(config["TILE"] for config in configs)[2] >= 34
    assert min(allocator.assembled(), key=allocator.assembled().get).config["TILE"] == 2


def test_a_borrowed_stage_is_tried_here_before_it_leads_and_is_not_searched_again():
    kernel = BoundKernel(PIPELINE, None, PAPER_GPU)
    allocator = TrialAllocator([kernel], "gp", seed=0)
    for value in range(1, 31):
        allocator.share(kernel.routes[0], "heavy", {"P": value}, 400 + abs(value - 20))
    configs = []
    for _ in range(12):
        configs.append((candidate := allocator.propose()).config)
        allocator.record(candidate, measure(candidate.config))
    assert [config["heavy.P"] for config in configs if config["TILE"] == 4] == [1] + [20] * 8


def test_a_broken_default_stage_does_not_doom_its_route():
    allocator, _ = play(30, lambda config: Outcome("crashed") if config["light.P"] == 1 else measure(config))
    assert min(allocator.assembled().values()) < 540


def test_a_relative_guides_each_stage_of_the_same_route():
    _, configs = play(40)
    relative = {Candidate("pipeline", config): measure(config) for config in configs}
    _, guided = play(6, related=[relative])
    assert [config["heavy.P"] for config in guided if config["TILE"] == 4][:2] == [1, 20]


def test_only_the_default_sampler_passes_over_another_devices_designs():
    kernels = problem_of({"op": "gemm", "m": 64, "n": 64, "k": 64}).kernels(dataclasses.replace(PAPER_GPU, kind="cpu"))
    allocators = [TrialAllocator(kernels.values(), sampler, 0) for sampler in ("gp", "random")]
    assert [{allocator.propose().config["STAGED"] for _ in range(30)} for allocator in allocators] == [{0}, {0, 1, 2}]


def test_one_failed_default_does_not_end_a_route():
    def fails_at_first(config):
        is_default = (config["light.P"], config["heavy.P"]) == (1, 1)
        return Outcome("launch_failed") if config["TILE"] == 4 and is_default else measure(config)

    _, configs = play(20, fails_at_first)
    assert Counter(config["TILE"] for config in configs)[4] >= 12
