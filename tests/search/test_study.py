"""The contract of every sampler."""

import math

import pytest

import tuner
from tests.helpers import BOWL, PAPER_GPU, bowl
from tuner import Space
from tuner.core.occupancy import occupancy
from tuner.search.study import SAMPLERS, Study

SPACE = Space({"A": [1, 2, 4, 8, 16], "B": [1, 2, 3, 4], "MODE": ["x", "y"], "ONE": [True]}, ["A * B <= 32"])


def cost(config):
    return math.inf if config["B"] == 3 else abs(math.log2(config["A"]) - 2) + config["B"] + (config["MODE"] == "x")


def drain(study, limit=100, measure=cost):
    asked = []
    while len(asked) < limit and (config := study.ask()) is not None:
        asked.append(config)
        study.tell(config, measure(config))
    return asked


def as_set(configs):
    return {frozenset(config.items()) for config in configs}


@pytest.mark.parametrize("sampler", SAMPLERS)
class TestEverySampler:
    def test_each_legal_config_comes_once_and_then_none(self, sampler):
        asked = drain(Study(SPACE, sampler, seed=0))
        assert len(asked) == 36
        assert as_set(asked) == as_set(SPACE)

    def test_told_reserved_pending_and_refused_configs_never_come(self, sampler):
        told, reserved, *rest = SPACE
        study = Study(SPACE, sampler, seed=0, admit=lambda config: config["A"] != 16)
        study.tell(told, 1.0)
        study.reserve(reserved)
        asked = [study.ask() for _ in range(3)] + drain(study)
        assert len(asked) == 30
        assert as_set(asked) == as_set(config for config in rest if config["A"] != 16)

    def test_a_seed_repeats(self, sampler):
        first, again, other = (drain(Study(SPACE, sampler, seed), 15) for seed in (1, 1, 2))
        assert first == again
        assert (first == other) is (sampler == "exhaustive")

    def test_it_goes_on_when_everything_fails(self, sampler):
        assert len(drain(Study(SPACE, sampler, seed=0), 20, lambda config: math.inf)) == 20

    @pytest.mark.parametrize("parameters", [{}, {"A": [1]}])
    def test_a_space_of_one_config(self, sampler, parameters):
        assert len(drain(Study(Space(parameters), sampler, seed=0), measure=lambda config: 1.0)) == 1

    @pytest.mark.full_only(sampler=["tpe"])
    def test_a_space_too_large_to_list(self, sampler):
        space = Space({f"P{i}": range(1, 11) for i in range(9)}, ["(P0 + P1) % 10 == 0", "(P2 + P8) % 10 == 0"])
        asked = drain(Study(space, sampler, seed=0), 14, lambda config: sum(config.values()))
        assert len(as_set(asked)) == 14
        assert all(config in space for config in asked)


def test_the_default_sampler_learns():
    assert [min(map(bowl, drain(Study(BOWL, "gp", seed), 60, bowl))) for seed in range(3)] == [1, 1, 1]


def test_a_sparse_space_that_is_not_listed_does_not_run_dry():
    space = Space({f"P{i}": range(10) for i in range(9)}, [lambda config: hash(tuple(config.values())) % 150 == 0])
    assert len(as_set(drain(Study(space, "random", seed=0), 450, lambda config: 1.0))) == 450


def test_a_cold_search_starts_with_plans_that_fill_the_device():
    def promised(config):
        launch = tuner.Launch("", "k", [], [(1 << 16) // config["RUN"]], [config["WG"]])
        return occupancy(tuner.Plan([], [launch]), PAPER_GPU)

    assert promised({"WG": 128, "RUN": 1}) == 1
    assert promised({"WG": 1, "RUN": 1}) < 0.05 > promised({"WG": 4, "RUN": 4096})
    space = tuner.Space({"WG": [1, 2, 4, 8, 32, 128], "RUN": [1, 4, 64, 512]})
    led, blind = (
        sum(promised(Study(space, "gp", seed, occupancy=p).ask()) for seed in range(20)) for p in (promised, None)
    )
    assert led > 2 * blind
