"""Which entry lends its config to a layer that a table lacks."""

import dataclasses

import pytest

from tests.helpers import PAPER_GPU, problem_of
from tuner.core import first_default
from tuner.lookup import Match, Table
from tuner.resolving import resolve


def layer(side, channels, out_channels, taps=1, **more):
    sizes = {"height": side, "width": side, "channels": channels, "out_channels": out_channels}
    return problem_of({"op": "conv2d", **sizes, "filter": taps, "pad": taps // 2, **more})


def entry(name, problem, kernel="direct", gain=1, **config):
    config = first_default([problem.kernels(PAPER_GPU)[kernel]], config).config
    times = {"median_ns": 1000, "default_ns": 1000 * gain}
    return {"name": name, "problem": problem.as_dict(), "kernel": kernel, "config": config, **times}


def matched(problem, *entries):
    table = Table({"format": "tuner-table", "version": 1, "device": {}, "entries": list(entries)})
    found = resolve(table, PAPER_GPU, problem)
    return found.entry and Match(found.candidate.kernel, dict(found.candidate.config), found.entry, found.how)


def lent(problem, *entries):
    match = matched(problem, *entries)
    assert match is None or problem.kernels(PAPER_GPU)[match.kernel].fits(match.config)
    return match and match.entry["name"]


def test_an_output_of_the_same_size_lends_across_filters():
    entries = entry("same filter", layer(56, 256, 256)), entry("same output", layer(14, 32, 256, taps=3))
    assert lent(layer(14, 256, 256), *entries) == "same output"


def test_an_illegal_config_is_adapted():
    split = entry("split", layer(14, 512, 64), STAGED=1, SPLIT=16, KB=128)
    assert not layer(14, 64, 64).kernels(PAPER_GPU)["direct"].fits(split["config"])
    assert lent(layer(14, 64, 64), split) == "split"


def test_a_far_entry_lends_only_where_it_beat_the_default_by_much():
    assert lent(layer(56, 64, 64), entry("far", layer(14, 64, 64))) is None
    assert lent(layer(56, 64, 64), entry("far", layer(14, 64, 64), gain=2)) == "far"


def test_nothing_less_accurate_or_of_another_design_lends():
    for other in (
        entry("math", layer(15, 64, 64, 5, math="tf32")),
        entry("limit", layer(15, 64, 64, 5, max_error=0.1)),
        entry("tile", layer(14, 64, 64, 3), kernel="winograd"),
        entry("depthwise", layer(14, 64, 64, 5, groups=64)),
        entry("layout", layer(14, 64, 64, 5, layout="nchw")),
    ):
        assert lent(layer(14, 64, 64, 5), other) is None, other["name"]


def test_a_default_that_won_stands_for_this_layers_own_default():
    problem, plain = layer(20, 256, 256), entry("plain", layer(14, 256, 256))
    own = first_default(problem.kernels(PAPER_GPU).values()).config
    assert own != plain["config"]
    assert matched(problem, plain).config == own
    assert matched(problem, entry("tuned", layer(14, 256, 256), MR=2)).config["MR"] == 2


def test_an_entry_that_could_not_try_a_winning_algorithm_does_not_lend():
    pointwise = entry("pointwise", layer(14, 576, 64), gain=1.5)
    winograd = entry("winograd", layer(20, 64, 64, 3), kernel="winograd", gain=1.5)
    assert lent(layer(14, 64, 64, 3), pointwise) == "pointwise"
    assert lent(layer(14, 64, 64, 3), pointwise, winograd) == "winograd"


def test_another_algorithm_is_lent_only_by_an_entry_that_gained_by_switching_to_it():
    problem = layer(28, 64, 64, 3)
    assert lent(problem, entry("gained", layer(20, 64, 64, 3), kernel="winograd", gain=1.5)) == "gained"
    assert lent(problem, entry("tied", layer(20, 64, 64, 3), kernel="winograd", gain=1.02)) is None
    assert lent(problem, entry("its default", layer(28, 128, 128, 3), kernel="winograd", gain=1.5)) is None


@pytest.mark.parametrize("queries", [64, 80])
@pytest.mark.parametrize(("platform", "kernel"), [("Portable Computing Language", "lanes"), ("rusticl", "tiled")])
def test_no_entry_chooses_a_kernel_that_objects_to_the_device(queries, platform, kernel):
    cpu = dataclasses.replace(PAPER_GPU, platform=platform, kind="cpu", features=("cpu",))
    tuned = {"op": "attention", "queries": 64, "keys": 64, "heads": 2, "head_size": 32}
    winner = {"kernel": "lanes", "config": {"VEC": 4, "NR": 1, "MR": 4, "KB": 16}, "median_ns": 1, "default_ns": 8}
    entries = [{"name": "tuned", "problem": problem_of(tuned).as_dict(), **winner}]
    table = Table({"format": "tuner-table", "version": 1, "device": {}, "entries": entries})

    assert resolve(table, cpu, problem_of({**tuned, "queries": queries})).candidate.kernel == kernel
